"""The tokenizers of published model families against the `tokenizers` library and transformers."""

import functools
import json
import random
import shutil
import struct
import unicodedata

import pytest
from tokenizers import AddedToken, Tokenizer, decoders

from tokenizer_tools import (
    CHARACTERS,
    LLAMA2_VARIANTS,
    PUBLISHED,
    TINYLLAMA,
    ask_driver,
    assert_same,
    assert_same_ids,
    flores,
    ids_of,
    random_unicode,
    train_narrow_model,
    write_tokenizer,
)

FAMILIES = [*PUBLISHED, "qwen3", "llama3"]


@pytest.fixture(scope="module")
def file_of(shared_data, tmp_path_factory):
    return functools.cache(lambda name: write_tokenizer(name, shared_data, tmp_path_factory.mktemp("tokenizer")))


def cached_ids(cache):
    (path,) = cache.glob("tokens-v1/*/tokens.bin")
    data = path.read_bytes()
    (width,), (count,) = struct.unpack_from("<I", data, 12), struct.unpack_from("<Q", data, len(data) - 56)
    ids = []
    for block, first in enumerate(range(0, count, 4096)):
        layout = f"<{min(4096, count - first)}{'H' if width == 2 else 'I'}"
        ids += struct.unpack_from(layout, data, 16 + block * (4096 * width + 8))
    return ids


@pytest.mark.parametrize("name", [*PUBLISHED, "llama3", "first"])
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
    model = train_narrow_model(octavo, file_of(name), tmp_path / "data", tmp_path)
    library = Tokenizer.from_file(str(file_of(name)))
    library.encode_special_tokens = True
    end = library.token_to_id(json.loads((model / "tokenizer_config.json").read_text())["eos_token"])
    assert_same(cached_ids(tmp_path / "cache"), [one for text in texts for one in [*library.encode(text).ids, end]])


@pytest.mark.parametrize("name", ["gpt2", TINYLLAMA, "never", "qwen3", "llama3"])
def test_generated_text_continues_the_prompt(octavo, corpus, file_of, tmp_path, name):
    model = train_narrow_model(octavo, file_of(name), corpus / "valid.txt", tmp_path)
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
    model = train_narrow_model(octavo, source, corpus / "valid.txt", tmp_path)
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


@pytest.mark.parametrize("name", ["gpt2", "added", "first"])
def test_added_tokens_that_mind_their_neighbours(octavo, file_of, tmp_path, name):
    library = Tokenizer.from_file(str(file_of(name)))
    flags = ("lstrip", "rstrip", "single_word", "normalized")
    tokens = [AddedToken(f"@{i}x", **{flag: bool(i >> bit & 1) for bit, flag in enumerate(flags)}) for i in range(16)]
    library.add_tokens(tokens)
    library.save(str(tmp_path / "tokenizer.json"))
    rng = random.Random(6)
    pools = [[token.content for token in tokens], " \n\u2003", "a_7.é", CHARACTERS[:0x20000]]
    text = "".join(rng.choice(rng.choice(pools)) for _ in range(60_000))
    assert_same_ids(octavo, tmp_path / "tokenizer.json", text)


@pytest.mark.parametrize("scheme", ["always", "never"])
def test_the_metaspace_decoder(file_of, tmp_path, scheme):
    library = Tokenizer.from_file(str(file_of("always")))
    library.decoder = decoders.Metaspace(prepend_scheme=scheme)
    library.save(str(tmp_path / "tokenizer.json"))
    texts = [library.encode(text).ids for text in ["The tide", "    a  b", "7 海\n", "[ebb] a"]]
    results = ask_driver([{"folder": tmp_path, "ids": ids} for ids in texts])
    assert [result["text"] for result in results] == library.decode_batch(texts)


@pytest.mark.parametrize("begins", [False, True])
def test_gpt2_from_its_vocabulary_and_merges(octavo, corpus, file_of, tmp_path, begins):
    from transformers import AutoTokenizer

    source = tmp_path / "source"
    source.mkdir()
    Tokenizer.from_file(str(file_of("gpt2"))).model.save(str(source))
    settings = {"tokenizer_class": "GPT2Tokenizer", "pad_token": "[ebb]", "add_bos_token": begins}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    text = random_unicode(seed=7, parts=2000)
    expected = AutoTokenizer.from_pretrained(source)(text)["input_ids"]
    assert_same(ids_of(octavo, source, text), expected)
    saved = train_narrow_model(octavo, source, corpus / "valid.txt", tmp_path) / "tokenizer.json"
    assert_same(Tokenizer.from_file(str(saved)).encode(text).ids, expected)


def test_qwen3_from_its_vocabulary_and_merges(octavo, shared_data, corpus, file_of, tmp_path):
    source, text = shared_data("models") / "Qwen3-0.6B-Base", random_unicode(seed=3, parts=50_000)
    library = Tokenizer.from_file(str(file_of("qwen3")))
    assert_same(ids_of(octavo, source, flores(shared_data) + text), library.encode(flores(shared_data) + text).ids)
    saved = train_narrow_model(octavo, source, corpus / "valid.txt", tmp_path) / "tokenizer.json"
    assert_same(Tokenizer.from_file(str(saved)).encode(text).ids, library.encode(text).ids)
