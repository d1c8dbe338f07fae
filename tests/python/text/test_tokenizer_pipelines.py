"""Tokenizers of many components, trained here, against the `tokenizers` library and transformers."""

import json
import random
import struct
import unicodedata
from dataclasses import dataclass, field

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splits

from tokenizer_tools import (
    CHARACTERS,
    LLAMA3_PATTERN,
    QWEN_PATTERN,
    ask_driver,
    assert_encodes_alike,
    assert_same,
    boundary_tokenizer,
    flores,
    ids_of,
    random_unicode,
    split_then_bytes,
    then_bytes,
    train_narrow_model,
)

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|\p{{N}}{{1,3}}|"
    rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
QWEN35 = QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    r" ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]

BEGIN = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
MARK_SPACES = normalizers.Replace(" ", "▁")
UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]


@dataclass
class Pipeline:
    normalizer: object = None
    pre_tokenizer: object = None
    post_processor: object = field(default_factory=processors.ByteLevel)
    decoder: object = field(default_factory=decoders.ByteLevel)
    model: dict = field(default_factory=dict)
    added: list = field(default_factory=list)
    names: tuple = ()  # its model_type and tokenizer_class


def isolating(patterns):
    return then_bytes(*(splits.Split(Regex(pattern), "isolated") for pattern in patterns))


def keeping(pattern):
    return then_bytes(splits.Split(Regex(pattern), "removed", invert=True))


def gemma(pre_tokenizer, model_type):
    texts = [f"<unused{i}>" for i in range(6000)] + [run * count for run in "\n▁\t" for count in range(1, 32)]
    added = [AddedToken(text, normalized=False) for text in texts if text not in "▁\t"]
    decoder = decoders.Sequence(UNMARK)
    return Pipeline(MARK_SPACES, pre_tokenizer, BEGIN, decoder, FALLBACK, added, (model_type, "GemmaTokenizer"))


def sentence_piece(names, added=()):
    normalizer = normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES])
    decoder = decoders.Sequence([*UNMARK, decoders.Strip(" ", 1, 0)])
    return Pipeline(normalizer, None, BEGIN, decoder, FALLBACK, list(added), names)


AS_IT_IS, WHOLE = "PreTrainedTokenizerFast", {"ignore_merges": True}
STRIPPING = [AddedToken("<|im_start|>", rstrip=True, normalized=False, special=True)]
FAMILIES = {
    "gemma2": gemma(None, "gemma2"),
    "gemma3": gemma(splits.Split(" ", "merged_with_previous"), "gemma3_text"),
    "hunyuan": Pipeline(normalizers.Sequence([]), isolating(DEEPSEEK), names=("hunyuan_v1_dense", AS_IT_IS)),
    "deepseek": Pipeline(None, isolating(DEEPSEEK), BEGIN, names=("deepseek_v3", "LlamaTokenizerFast")),
    "tekken": Pipeline(None, isolating([TEKKEN]), BEGIN, model=WHOLE, names=("ministral3", "LlamaTokenizerFast")),
    "qwen3.5": Pipeline(normalizers.NFC(), isolating([QWEN35]), names=("qwen3_5", "Qwen3_5Tokenizer")),
    "phi3": sentence_piece(("phi3", "LlamaTokenizer"), STRIPPING),
    "phi4": Pipeline(None, keeping(LLAMA3_PATTERN), added=STRIPPING, names=("phi3", "GPT2Tokenizer")),
    "phi4-mini": Pipeline(None, keeping(O200K), added=STRIPPING, names=("phi3", "GPT2Tokenizer")),
    "olmo2": Pipeline(None, keeping(LLAMA3_PATTERN), None, names=("olmo2", "GPT2Tokenizer")),
    "smollm3": Pipeline(None, split_then_bytes(LLAMA3_PATTERN), model=WHOLE, names=("smollm3", AS_IT_IS)),
    "granite": Pipeline(None, splits.ByteLevel(add_prefix_space=False), names=("granite", "GPT2Tokenizer")),
    "eurollm": sentence_piece(("llama", "LlamaTokenizer")),
}


def precompiled(replacements):
    """SentencePiece's trie, in which each node's children get a block of 256 units to themselves."""
    units, texts, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for key, replacement in replacements.items():
        data = key.encode()
        for length, byte in enumerate(data, 1):
            index = blocks[data[: length - 1]] ^ byte
            if data[:length] not in blocks:
                blocks[data[:length]] = len(units)
                units[index] = (index ^ len(units)) << 10 | byte
                units += [0] * 256
        units[index] |= 1 << 8
        units[blocks[data]] = 1 << 31 | len(texts)
        texts += replacement.encode() + b"\0"
    return normalizers.Precompiled(struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts)


MAPPED = precompiled({"e\u0301": "é", "b\u0301": "1", "½": "1/2", "\n": " ", "\r": " ", "\u200b": "", "A": "aa"})
SUFFIX, PREFIX = {"end_of_word_suffix": "</w>"}, {"continuing_subword_prefix": "##"}
UNKNOWN = {"unk_token": "<unk>"}
AROUND = processors.TemplateProcessing(single="<s> $A </s> </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
OTHERS = {
    "roberta": Pipeline(None, splits.ByteLevel(), processors.RobertaProcessing(("</s>", 1), ("<s>", 0))),
    "falcon": Pipeline(
        None, splits.Sequence([splits.Punctuation("contiguous"), splits.ByteLevel(False), splits.Digits()]), AROUND
    ),
    "clip": Pipeline(
        normalizers.Sequence([normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()]),
        keeping(r"'s|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"),
        model=SUFFIX | UNKNOWN,
    ),
    "gpt": Pipeline(normalizers.BertNormalizer(), splits.BertPreTokenizer(), None, decoders.BPEDecoder(), SUFFIX),
    "prefixed": Pipeline(
        normalizers.NFKC(),
        splits.Whitespace(),
        processors.BertProcessing(("</s>", 1), ("<s>", 0)),
        decoders.WordPiece(),
        PREFIX | UNKNOWN | WHOLE,
    ),
    "mapped": Pipeline(MAPPED, splits.Metaspace(), AROUND, decoders.Metaspace(), UNKNOWN | {"fuse_unk": True}),
    "unsplit": Pipeline(normalizers.NFKD(), splits.ByteLevel(use_regex=False)),
    "spelled-first": Pipeline(normalizers.ByteLevel(), splits.FixedLength(7)),
    "undecoded": Pipeline(normalizers.Nmt(), splits.CharDelimiterSplit(" "), None, None, UNKNOWN),
}

NORMALIZERS = [
    *(kind() for kind in (normalizers.NFC, normalizers.NFKD, normalizers.Lowercase, normalizers.StripAccents)),
    *(normalizers.Strip(left, right) for left, right in [(True, True), (True, False), (False, True)]),
    *(normalizers.Replace(*case) for case in [(" ", "▁"), ("ab", "b"), ("a", ""), (Regex(" {2,}"), " ")]),
    *(normalizers.Replace(Regex(pattern), "_") for pattern in ["^a", r"\s+\z", "(?<=a)b", "[.1]"]),
    *(normalizers.Prepend("▁"), MAPPED),
]
PRE_TOKENIZERS = [
    *(splits.Metaspace("▁", scheme, split) for scheme in ("always", "first", "never") for split in (False, True)),
    *(splits.ByteLevel(prefix, use_regex=regex) for prefix in (False, True) for regex in (False, True)),
    *(splits.Split(Regex("b+|[.1]"), how, invert) for how in ("removed", "contiguous") for invert in (False, True)),
    *(splits.Split(" ", how) for how in ("isolated", "merged_with_previous", "merged_with_next")),
    *(splits.Digits(), splits.Punctuation(), splits.Whitespace(), splits.WhitespaceSplit()),
]
DECODERS = [
    *(
        decoders.Fuse(),
        decoders.ByteFallback(),
        decoders.ByteLevel(),
        decoders.BPEDecoder("b"),
        decoders.WordPiece("b"),
    ),
    *(decoders.Metaspace("▁", scheme) for scheme in ("always", "never")),
    *(decoders.Replace(pattern, "_") for pattern in ["▁", "ab", Regex("a+"), Regex("^ "), Regex(r"b\z"), Regex("b*")]),
    *(decoders.Strip(*case) for case in [(" ", 1, 0), ("▁", 2, 0), ("a", 0, 1), ("▁", 0, 1)]),
]


def train(pipeline, text, size=1500):
    tokenizer = Tokenizer(models.BPE(**pipeline.model))
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(tokenizer, part, getattr(pipeline, part))
    falls_back = pipeline.model.get("byte_fallback")
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "</s>", "<unk>"],
        initial_alphabet=splits.ByteLevel.alphabet() if isinstance(pipeline.decoder, decoders.ByteLevel) else [],
        limit_alphabet=400,
        show_progress=False,
        **{key: value for key, value in pipeline.model.items() if key in SUFFIX | PREFIX},
    )
    tokenizer.train_from_iterator([text[at : at + 100] for at in range(0, len(text), 100)], trainer)
    file = json.loads(tokenizer.to_str())
    for byte in range(256 if falls_back else 0):
        file["model"]["vocab"].setdefault(f"<0x{byte:02X}>", len(file["model"]["vocab"]))
    if pipeline.model.get("ignore_merges"):
        del file["model"]["merges"][::5]  # leaves tokens that only `ignore_merges` reaches
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(pipeline.added)
    return tokenizer


def assert_alike(tokenizer, text):
    ids = tokenizer.encode(text).ids
    (result,) = ask_driver([{"file": tokenizer.to_str(), "text": text, "ids": ids}])
    assert_encodes_alike(result, ids)
    assert_same(result["text"], tokenizer.decode(ids))
    return result


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_on_flores(shared_data, name):
    text = flores(shared_data)
    result = assert_alike(train(FAMILIES[name], "\n".join(text.split("\n")[::16])), text)
    assert result["pieces"] > len(text) / 20, "a long text can be cut about as often as it has words"
    assert result["held_bytes"] == 0, "a stream shows each token at once"


@pytest.mark.parametrize("name", FAMILIES | OTHERS)
def test_a_pipeline_on_random_unicode(name):
    text = random_unicode(seed=8, parts=10_000).replace("<0x41>", "<unused41><unused5999><unused6000>")
    runs = "".join(run * 2001 for run in ["a", " ", "A", "7", "\n", "-", "海", " \n", "\u0301\u0323"])
    assert_alike(train((FAMILIES | OTHERS)[name], text[:8000]), text + runs)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_folder_gives_the_ids_of_transformers(octavo, tmp_path, name):
    from transformers import AutoTokenizer

    text = "The " + random_unicode(seed=9, parts=2000)
    if name == "eurollm":  # LlamaTokenizer puts no second mark before a space, where tokenizer.json says to
        text = text.replace("s>", "")
    train(FAMILIES[name], text, size=800).save(str(tmp_path / "tokenizer.json"))
    model_type, tokenizer_class = FAMILIES[name].names
    settings = {"tokenizer_class": tokenizer_class, "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    settings |= {"pad_token": "</s>", "mask_token": "</s>", "add_bos_token": True, "add_eos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_same(ids_of(octavo, tmp_path, text), AutoTokenizer.from_pretrained(tmp_path)(text).input_ids)


def test_the_program_adds_the_tokens_after_a_text(octavo, tmp_path):
    tokenizer = train(OTHERS["roberta"], "High water at noon")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert ids_of(octavo, tmp_path, "Low water") == tokenizer.encode("Low water").ids


@pytest.mark.parametrize(
    "decoder",
    [decoders.BPEDecoder(), decoders.Sequence([decoders.Fuse(), decoders.Replace(Regex("[^⌘]+⌘"), "")])],
    ids=["a space waits for the next word", "all text waits for the end"],
)
def test_generated_text_is_whole_where_the_decoder_holds_some_back(octavo, corpus, tmp_path, decoder):
    tokenizer = train(
        Pipeline(None, splits.Whitespace(), None, decoder, SUFFIX), f"High water {random_unicode(12, 2000)}"
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = train_narrow_model(octavo, tmp_path / "tokenizer.json", corpus / "valid.txt", tmp_path)
    flags = ["--prompt", "High water", "--max-tokens", 20, "--temperature", 100, "--seed", 1, "--device", "cpu"]
    result = octavo.json("generate", "--model", model, *flags)
    assert result["text"]
    prompt = result["prompt_ids"]
    assert tokenizer.decode(prompt) + result["text"] == tokenizer.decode(prompt + result["ids"])


@pytest.mark.parametrize(
    "normalizer",
    [normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD(), normalizers.Lowercase(), normalizers.BertNormalizer()],
    ids=lambda normalizer: type(normalizer).__name__,
)
def test_every_character_is_normalized_alike(normalizer):
    """Ideographs, Hangul's syllables and private characters are many and alike, so a sample stands for them."""
    tokenizer = boundary_tokenizer()
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, then_bytes()
    bulk = ("CJK UNIFIED", "HANGUL SYLLABLE")
    rare = [one for one in CHARACTERS[:0x1F800] if not unicodedata.name(one, "").startswith(bulk)]
    text = "".join(rare + CHARACTERS[::97] + CHARACTERS[0x2F000:0x2F220])
    (result,) = ask_driver([{"file": tokenizer.to_str(), "text": text}])
    assert_encodes_alike(result, tokenizer.encode(text).ids)


def test_random_sequences_of_steps():
    rng = random.Random(10)
    parts = [*"aaabbb   \n.1A海é\u0301▁", "<s>", "ab", "a.b"]
    requests, expected = [], []
    for _ in range(200):
        pipeline = Pipeline(
            normalizers.Sequence(rng.sample(NORMALIZERS, rng.randrange(4))),
            splits.Sequence(rng.sample(PRE_TOKENIZERS, rng.randrange(4))),
            decoder=None,
            model=rng.choice([{}, {}, UNKNOWN, FALLBACK, WHOLE, SUFFIX, PREFIX]),
            added=[AddedToken("海.", normalized=rng.random() < 0.5, lstrip=rng.random() < 0.3)],
        )
        tokenizer = train(pipeline, "".join(rng.choices(parts, k=300)), size=80)
        for length in (2, 3, 5, 200):
            text = "".join(rng.choices([*parts, "ß"], k=length))
            requests.append({"file": tokenizer.to_str(), "text": text})
            expected.append(tokenizer.encode(text).ids)
    for request, result, ids in zip(requests, ask_driver(requests), expected, strict=True):
        assert (result.get("ids"), result.get("ids_of_pieces")) == (ids, ids), request


def test_random_sequences_of_decoders():
    rng = random.Random(11)
    words = [
        ["a"],
        ["b"],
        ["▁"],
        ["▁a"],
        ["ab"],
        ["b▁"],
        ["Ġa"],
        [" "],
        ["."],
        ["<0x61>"],
        ["<0xE2>", "<0x96>", "<0x81>"],
    ]
    vocabulary = {token: i for i, token in enumerate(token for word in words for token in word)}
    requests, expected = [], []
    for _ in range(500):
        steps = rng.sample(DECODERS, rng.randint(1, 4))
        # The library fails where it strips the end of an empty token.
        steps.sort(key=lambda step: not (isinstance(step, decoders.Strip) and step.stop > 0))
        if isinstance(steps[0], decoders.Strip) and steps[0].stop > 0:
            steps = [decoders.ByteFallback(), decoders.Fuse(), steps[0]][rng.randrange(3) :]
        tokenizer = Tokenizer(models.BPE(vocabulary, []))
        tokenizer.decoder = decoders.Sequence(steps)
        ids = [vocabulary[token] for word in rng.choices(words, k=rng.randint(1, 12)) for token in word]
        requests.append({"file": tokenizer.to_str(), "ids": ids})
        expected.append(tokenizer.decode(ids))
    for request, result, text in zip(requests, ask_driver(requests), expected, strict=True):
        assert result["text"] == text, request
