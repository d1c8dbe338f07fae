"""Octavo's tokenizers against the `tokenizers` library and transformers."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tokenizer_tools import CHARACTERS, assert_same_ids, ids_of, random_unicode, save_small_tokenizer

VOCABULARY = 2000


def train(octavo, folder, text):
    """The model folder of a run that trained its tokenizer on `text`."""
    data = folder / "text.txt"
    data.write_bytes(text.encode())
    shape = ["--model", "tiny", "--vocab", str(VOCABULARY), "--steps", "1", "--batch", "1", "--seq", "16"]
    octavo("train", *shape, "--data", str(data), "--out", str(folder / "run"))
    return folder / "run/model"


def books(shared_data, part, count):
    return "".join(
        path.read_text(encoding="utf-8") for path in sorted((shared_data("books-en") / part).iterdir())[:count]
    )


@pytest.fixture
def trained(octavo, tmp_path):
    return train(octavo, tmp_path, random_unicode(seed=0).replace("\0", ""))


@pytest.fixture(params=["gpt2", "SmolLM2-135M", "trained"])
def tokenizer_file(request):
    if request.param == "trained":
        return request.getfixturevalue("trained") / "tokenizer.json"
    return request.getfixturevalue("shared_data")("models") / request.param / "tokenizer.json"


def test_ids_on_books(octavo, shared_data, tokenizer_file):
    assert_same_ids(octavo, tokenizer_file, books(shared_data, "valid", 2))


def test_ids_on_random_unicode(octavo, tokenizer_file):
    assert_same_ids(octavo, tokenizer_file, random_unicode(seed=1, parts=100_000))


def test_ids_on_long_runs(octavo, tokenizer_file):
    assert_same_ids(octavo, tokenizer_file, "".join(run * 20_001 for run in ["a", " ", "7", "the", "\n", "-", "海"]))


def test_every_character_is_classed_alike(octavo, tmp_path):
    """A probe merges with the byte after it only if both are in one word, so the ids show every split."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(probe, byte) for probe in ("a", "!", "ĉ") for byte in alphabet]  # "ĉ" spells a tab
    vocabulary = {token: i for i, token in enumerate(alphabet + [left + right for left, right in merges])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=False), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    text = "".join(f"a{character}!{character}\t{character}" for character in CHARACTERS[:0x1F800])
    assert_same_ids(octavo, tmp_path / "tokenizer.json", text)


def test_training_learns_the_vocabulary_of_the_library(octavo, shared_data, tmp_path):
    text, unseen = books(shared_data, "train", 2), books(shared_data, "valid", 1)
    ours = Tokenizer.from_file(str(train(octavo, tmp_path, text) / "tokenizer.json"))
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    theirs.train_from_iterator([text], trainer)
    assert ours.get_vocab().keys() == theirs.get_vocab().keys()
    assert len(ours.encode(unseen)) == len(theirs.encode(unseen))


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_transformers_takes_a_saved_tokenizer_as_it_is(octavo, trained, tmp_path, model_type):
    from transformers import AutoTokenizer

    folder = shutil.copytree(trained, tmp_path / "copy")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = random_unicode(seed=2, parts=1000)
    ids = ids_of(octavo, trained / "tokenizer.json", text)
    assert tokenizer(text)["input_ids"] == ids
    assert tokenizer.decode(ids) == text
    assert (len(tokenizer), tokenizer.eos_token) == (VOCABULARY, "<|endoftext|>")

    tokenizer.save_pretrained(tmp_path / "saved-again")
    assert ids_of(octavo, tmp_path / "saved-again/tokenizer.json", text) == ids


def test_a_tokenizer_of_another_kind_is_refused(octavo, tmp_path):
    path = tmp_path / "tokenizer.json"
    Tokenizer(models.WordPiece({"[UNK]": 0})).save(str(path))
    result = octavo("tokenize", "--model", str(path), input="text", check=False)
    assert result.returncode == 2
    assert "WordPiece is not supported" in result.stderr


def test_invalid_utf8_is_refused(octavo, trained):
    result = octavo("tokenize", "--model", str(trained / "tokenizer.json"), input=b"tea\ncaf\xe9\n", check=False)
    assert result.returncode == 2
    assert "UTF-8" in result.stderr


def test_truncation_and_padding_of_a_saved_tokenizer_are_ignored(octavo, tmp_path):
    from transformers import AutoTokenizer

    used = AutoTokenizer.from_pretrained(save_small_tokenizer(tmp_path / "new", None, pad_token="</s>"))
    used("Low water", truncation=True, padding="max_length", max_length=4)
    used.save_pretrained(tmp_path)
    assert all(json.loads((tmp_path / "tokenizer.json").read_text())[key] for key in ("truncation", "padding"))
    for text in ("a", "High water at noon"):
        assert ids_of(octavo, tmp_path, text) == AutoTokenizer.from_pretrained(tmp_path)(text).input_ids
