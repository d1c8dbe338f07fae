"""The tokenizers of published model families against the `tokenizers` library and transformers."""

import functools
import json
import shutil
import struct
import unicodedata

import pytest
from tokenizers import Tokenizer

from tokenizer_tools import (
    CHARACTERS,
    LLAMA2_VARIANTS,
    PUBLISHED,
    TINYLLAMA,
    assert_same,
    assert_same_ids,
    flores,
    ids_of,
    random_unicode,
    write_tokenizer,
)

FAMILIES = [*PUBLISHED, "qwen3", "llama3"]


@pytest.fixture(scope="module")
def file_of(shared_data, tmp_path_factory):
    return functools.cache(lambda name: write_tokenizer(name, shared_data, tmp_path_factory.mktemp("tokenizer")))


def train(octavo, tokenizer, data, folder):
    """The model folder of one step of a very narrow model."""
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 1, "vocab_size": 300, "max_position_embeddings": 512}
    (folder / "config.json").write_text(json.dumps(config))
    inputs = ["--model", folder / "config.json", "--tokenizer", tokenizer, "--data", data, "--cache", folder / "cache"]
    octavo("train", *inputs, "--steps", 1, "--batch", 1, "--seq", 16, "--device", "cpu", "--out", folder / "run")
    return folder / "run/model"


def cached_ids(cache):
    (path,) = cache.glob("tokens-v1/*/tokens.bin")
    data = path.read_bytes()
    (width,), (count,) = struct.unpack_from("<I", data, 12), struct.unpack_from("<Q", data, len(data) - 56)
    ids = []
    for block, first in enumerate(range(0, count, 4096)):
        layout = f"<{min(4096, count - first)}{'H' if width == 2 else 'I'}"
        ids += struct.unpack_from(layout, data, 16 + block * (4096 * width + 8))
    return ids


@pytest.mark.parametrize("name", [*FAMILIES, "first"])
def test_ids_on_flores(octavo, shared_data, file_of, name):
    assert_same_ids(octavo, file_of(name), flores(shared_data))


@pytest.mark.parametrize("name", FAMILIES + LLAMA2_VARIANTS)
def test_ids_on_random_unicode(octavo, file_of, name):
    assert_same_ids(octavo, file_of(name), random_unicode(seed=3, parts=50_000))


@pytest.mark.parametrize("name", [TINYLLAMA, "qwen3", "llama3"])
def test_ids_on_long_runs(octavo, file_of, name):
    runs = ["a", " ", "7", "the", "\n", "-", "海", " \n", "\u0301\u0323"]
    assert_same_ids(octavo, file_of(name), "".join(run * 20_001 for run in runs))


@pytest.mark.parametrize("name", ["added", "first", "always", "never"])
def test_the_start_of_a_text(octavo, file_of, name):
    for text in ["", " ", " a", "\u2581a", "<s>a", "[ebb]a [ebb] b"]:
        assert_same_ids(octavo, file_of(name), text)


def test_every_character_is_normalized_alike(octavo, file_of, tmp_path):
    """Each stands decomposed, and between two marks that it would reorder with if it were one."""
    file = json.loads(file_of("llama3").read_text(encoding="utf-8"))
    file["normalizer"] = {"type": "NFC"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    characters = CHARACTERS[:0x1F800] + [chr(code) for code in range(0x2F800, 0x2FA20)]
    text = "".join(f"a\u0345{one}\u0334{unicodedata.normalize('NFD', one)}" for one in characters)
    assert_same_ids(octavo, tmp_path / "tokenizer.json", text)


@pytest.mark.parametrize("name", ["qwen3", "llama3", "added", "first", "always", "fused-unknown"])
def test_a_streamed_corpus_has_the_ids_of_its_whole_files(octavo, shared_data, file_of, tmp_path, name):
    texts = [flores(shared_data)[-50_000:], " a", random_unicode(seed=4, parts=80_000)]
    texts = [text.replace("\0", "").replace("\r", "") for text in texts]
    (tmp_path / "data").mkdir()
    for index, text in enumerate(texts):
        (tmp_path / f"data/{index}.txt").write_bytes(text.encode())
    model = train(octavo, file_of(name), tmp_path / "data", tmp_path)
    library = Tokenizer.from_file(str(file_of(name)))
    library.encode_special_tokens = True
    end = library.token_to_id(json.loads((model / "tokenizer_config.json").read_text())["eos_token"])
    assert_same(cached_ids(tmp_path / "cache"), [one for text in texts for one in [*library.encode(text).ids, end]])


@pytest.mark.parametrize("name", ["gpt2", TINYLLAMA, "never", "qwen3", "llama3"])
def test_generated_text_continues_the_prompt(octavo, corpus, file_of, tmp_path, name):
    model = train(octavo, file_of(name), corpus / "valid.txt", tmp_path)
    library = Tokenizer.from_file(str(file_of(name)))
    for seed, prompt in enumerate(["", "The tide", " 海"]):
        flags = ["--prompt", prompt, "--max-tokens", 30, "--temperature", 100, "--top-k", 0, "--top-p", 1]
        result = octavo.json("generate", "--model", model, *flags, "--seed", seed, "--device", "cpu")
        assert prompt + result["text"] == library.decode(result["prompt_ids"] + result["ids"])


@pytest.mark.parametrize(("name", "model_type"), [(TINYLLAMA, "llama"), ("qwen3", "qwen2"), ("qwen3", "qwen3")])
def test_training_keeps_the_settings_of_a_folder(octavo, corpus, file_of, tmp_path, name, model_type):
    from transformers import AutoTokenizer

    source = shutil.copytree(file_of(name).parent, tmp_path / "source")
    settings = json.loads((source / "tokenizer_config.json").read_text())
    settings.setdefault("chat_template", "{{ messages[0].content }}?")
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    copied = {
        "chat_template.jinja": "{{ messages[0].content }}!",
        "special_tokens_map.json": json.dumps({"pad_token": settings["pad_token"]}),
    }
    for file, text in copied.items():
        (source / file).write_text(text)
    model = train(octavo, source, corpus / "valid.txt", tmp_path)
    assert {file: (model / file).read_text() for file in copied} == copied
    saved = json.loads((model / "tokenizer_config.json").read_text())
    for key in ("bos_token", "eos_token", "pad_token", "chat_template", "model_max_length"):
        assert saved[key] == settings[key]

    (model / "config.json").write_text(json.dumps({"model_type": model_type}))
    tokenizer = AutoTokenizer.from_pretrained(model)
    text = " " + random_unicode(seed=5, parts=2000)
    assert_same(ids_of(octavo, model, text), tokenizer(text)["input_ids"])
    assert (tokenizer.bos_token, tokenizer.pad_token) == (settings["bos_token"], settings["pad_token"])
    assert tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False) == "Hi!"
