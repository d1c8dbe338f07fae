"""Texts and tokenizers for comparing Octavo with the `tokenizers` library."""

import json
import random
import shutil
import subprocess

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from conftest import BUILD

SPACES = " \t\n\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
FRAGMENTS = ["'s", "'LL", "'re", "'", " ", " ", "  ", "\r\n", "the", " tide", "2024", "½", "٣", "e\u0301", "👩‍🚀", "\0"]
FRAGMENTS += ["'\u017f", ".\n", "\u2581", "\u1112\u1161", "\u11a7", "\u11ab", "\u0323", "\u212b", "<0x41>"]
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|endoftext", "<|", "|>", "<s>", "</s>", "<think>", "[ebb]", "[flow]"]
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
TINYLLAMA = "TinyLlama-1.1B-Chat-v1.0"
PUBLISHED = ["gpt2", "SmolLM2-135M", TINYLLAMA]
LLAMA2_VARIANTS = ["added", "first", "always", "never", "split", "fused-unknown", "unknown", "dropped"]


def random_unicode(seed, parts=20_000):
    rng = random.Random(seed)
    pools = [FRAGMENTS, SPACES, MARKERS, CHARACTERS[:0x250], CHARACTERS[:0x20000], CHARACTERS]
    return "".join(rng.choice(pool) for pool in rng.choices(pools, weights=[8, 3, 1, 4, 3, 1], k=parts))


def flores(shared_data):
    return "".join(path.read_text(encoding="utf-8") for path in sorted(shared_data("flores200").glob("devtest.*")))


def ids_of(octavo, path, text):
    return octavo.json("tokenize", "--model", str(path), input=text.encode())["ids"]


def assert_same(ours, theirs):
    # pytest would take minutes to show the difference between two lists this long.
    at = next((i for i, (our, their) in enumerate(zip(ours, theirs, strict=False)) if our != their), 0)
    assert (len(ours), ours[at : at + 8]) == (len(theirs), theirs[at : at + 8]), f"at token {at}"


def assert_same_ids(octavo, path, text):
    assert_same(ids_of(octavo, path, text), Tokenizer.from_file(str(path)).encode(text).ids)


def split_then_bytes(pattern):
    return then_bytes(pre_tokenizers.Split(Regex(pattern), "isolated"))


def qwen3(source):
    tokenizer = Tokenizer(models.BPE.from_file(str(source / "vocab.json"), str(source / "merges.txt")))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = split_then_bytes(QWEN_PATTERN)
    tokenizer.decoder = decoders.ByteLevel()
    added = json.loads((source / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    tokenizer.add_tokens([AddedToken(**added[key]) for key in sorted(added, key=int)])
    return tokenizer


def llama3(text):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = split_then_bytes(LLAMA3_PATTERN)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4000,
        special_tokens=["<|begin_of_text|>", "<|end_of_text|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    begin = processors.TemplateProcessing(single="<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), begin])
    file = json.loads(tokenizer.to_str())
    del file["model"]["merges"][::5]  # leaves tokens that only `ignore_merges` reaches
    return Tokenizer.from_str(json.dumps(file))


def llama2(source, variant):
    """TinyLlama's, with an added token of each kind, in the other forms that the family's files take."""
    file = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    if variant in ("first", "always", "never", "split"):
        file["normalizer"] = None
        file["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": "\u2581",
            "prepend_scheme": "always" if variant == "split" else variant,
            "split": variant == "split",
        }
    elif variant == "fused-unknown":  # some characters still fall back
        file["model"]["vocab"]["<none>"] = file["model"]["vocab"].pop("<0xF0>")
    elif variant == "unknown":
        file["model"] |= {"byte_fallback": False, "fuse_unk": False}
    elif variant == "dropped":
        file["model"] |= {"byte_fallback": False, "unk_token": None}
    if variant == "never":
        file["decoder"]["decoders"].pop()  # there is no space to strip
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens([AddedToken("[ebb]", normalized=True), AddedToken("[flow]", normalized=False)])
    return tokenizer


def write_tokenizer(name, shared_data, folder):
    """Returns the tokenizer.json of a name in PUBLISHED or LLAMA2_VARIANTS, "qwen3" or "llama3"."""
    published, path = shared_data("models"), folder / "tokenizer.json"
    if name in PUBLISHED:
        shutil.copytree(published / name, folder, dirs_exist_ok=True)
    elif name == "qwen3":
        qwen3(published / "Qwen3-0.6B-Base").save(str(path))
        shutil.copy(published / "Qwen3-0.6B-Base/tokenizer_config.json", folder)
    elif name == "llama3":
        llama3(flores(shared_data) + random_unicode(seed=0)).save(str(path))
    else:
        llama2(published / TINYLLAMA, name).save(str(path))
    return path


def train_narrow_model(octavo, tokenizer, data, folder):
    """The model folder of one step of a very narrow model."""
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 1, "vocab_size": 300, "max_position_embeddings": 512}
    (folder / "config.json").write_text(json.dumps(config))
    inputs = ["--model", folder / "config.json", "--tokenizer", tokenizer, "--data", data, "--cache", folder / "cache"]
    octavo("train", *inputs, "--steps", 1, "--batch", 1, "--seq", 16, "--device", "cpu", "--out", folder / "run")
    return folder / "run/model"


def save_small_tokenizer(folder, template, **settings):
    """A folder with a token for each byte, a BOS, ChatML's special tokens, and perhaps a chat_template.jinja."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if template is not None:
        (folder / "chat_template.jinja").write_bytes(template.encode())
    return folder


def boundary_tokenizer():
    """It has no merges, and another id for a byte that ends a word, so its ids show every split."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(alphabet + [byte + "</w>" for byte in alphabet])}
    return Tokenizer(models.BPE(vocabulary, [], end_of_word_suffix="</w>"))


def then_bytes(*steps):
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def assert_encodes_alike(result, ids):
    """The driver's ids for a text, both whole and cut at every place that Octavo allows."""
    assert "error" not in result, result["error"]
    assert_same(result["ids"], ids)
    assert_same(result["ids_of_pieces"], ids)


def ask_driver(requests):
    """The results of tests/driver_text."""
    data = json.dumps(requests, default=str).encode()
    return json.loads(
        subprocess.run(BUILD / "tests/test_driver_text", input=data, capture_output=True, check=True).stdout
    )
