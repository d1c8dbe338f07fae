"""Writes a model with random BF16 weights as a Hugging Face folder, as fast as the disk takes it."""

import argparse
import functools
import itertools
import json
import math
import random
import string
import struct
from dataclasses import replace
from pathlib import Path

from model_shapes import SHAPES, HybridShape, MixtureShape, Shape

POOL = 1_000_003  # weights, which the matrices repeat; a prime, so that their rows differ
ONE, ZERO = b"\x80\x3f", b"\0\0"
END = "<|endoftext|>"
COUNTED = 64  # the words through which a translator counts
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
MODULES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
    "before attention": ["input_layernorm"],
    "after attention": ["post_attention_layernorm"],
    "before mlp": ["post_attention_layernorm"],
    "after mlp": ["post_feedforward_layernorm"],
    "queries": ["self_attn.q_norm"],
    "keys": ["self_attn.k_norm"],
}
OWN_MODULES = {
    "gemma2": {"before mlp": ["pre_feedforward_layernorm"]},
    "gemma3_text": {"before mlp": ["pre_feedforward_layernorm"]},
    "hunyuan_v1_dense": {"queries": ["self_attn.query_layernorm"], "keys": ["self_attn.key_layernorm"]},
    "phi3": {"qkv": ["self_attn.qkv_proj"], "up": ["mlp.gate_up_proj"]},
    "gpt2": {
        "qkv": ["attn.c_attn"],
        "out": ["attn.c_proj"],
        "up": ["mlp.c_fc"],
        "down": ["mlp.c_proj"],
        "before attention": ["ln_1"],
        "before mlp": ["ln_2"],
    },
}

Tensors = dict[str, list[int]]


def dense_tensors(shape: Shape) -> Tensors:
    names, is_gpt = MODULES | OWN_MODULES.get(shape.model_type, {}), shape.family.is_gpt
    tensors = {f"{names[norm][0]}.weight": [size] for norm, size in shape.norms.items()}
    tensors |= {f"{names[norm][0]}.bias": [size] for norm, size in shape.norms.items() if is_gpt}
    for matrix, (parts, inputs) in shape.matrices.items():
        for name, outputs in zip(names[matrix], parts if len(names[matrix]) > 1 else [sum(parts)], strict=True):
            tensors[f"{name}.weight"] = [inputs, outputs] if is_gpt else [outputs, inputs]
            if is_gpt or (matrix == "qkv" and shape.family.qkv_bias):
                tensors[f"{name}.bias"] = [outputs]
    return tensors


def layer_tensors(shape: Shape, layer: int) -> Tensors:
    tensors = dense_tensors(shape)
    if isinstance(shape, MixtureShape):
        mlp = {name.removeprefix("mlp."): tensors.pop(name) for name in list(tensors) if name.startswith("mlp.")}
        tensors |= {f"mlp.experts.{expert}.{name}": mlp[name] for expert in range(shape.experts) for name in mlp}
        tensors["mlp.gate.weight"] = [shape.experts, shape.hidden_size]
    if isinstance(shape, HybridShape) and layer % 4 < 3:
        own = {f"{name}.weight": sizes for name, sizes in shape.delta_matrices.items()}
        own |= {"conv1d.weight": [own["in_proj_qkv.weight"][0], 1, 4], "norm.weight": [128]}
        own |= {name: [shape.delta_value_heads] for name in ("A_log", "dt_bias")}
        tensors = {name: sizes for name, sizes in tensors.items() if not name.startswith("self_attn.")}
        tensors |= {f"linear_attn.{name}": sizes for name, sizes in own.items()}
    return tensors


def tensors_of(shape: Shape) -> Tensors:
    size, table = shape.hidden_size, [shape.vocabulary, shape.hidden_size]
    tensors, layers = {EMBEDDING: table, "model.norm.weight": [size]}, "model.layers"
    if shape.family.is_gpt:
        own = {"wte.weight": table, "wpe.weight": [shape.config()["max_position_embeddings"], size]}
        own |= {"ln_f.weight": [size], "ln_f.bias": [size]}
        tensors, layers = {f"transformer.{name}": sizes for name, sizes in own.items()}, "transformer.h"
    for layer in range(shape.layers):
        tensors |= {f"{layers}.{layer}.{name}": sizes for name, sizes in layer_tensors(shape, layer).items()}
    return tensors if shape.tied else tensors | {HEAD: table}


@functools.cache
def words_of(vocabulary: int) -> list[str]:
    """After a space each is one token. Their ids follow those of the 256 bytes, and the end token follows them."""
    runs = (run for length in (1, 2, 3, 4) for run in itertools.product(string.ascii_lowercase, repeat=length))
    return ["".join(run) for run in itertools.islice(runs, vocabulary - 257)]


def write_text_files(shape: Shape, folder: Path, **more_config: object) -> None:
    """The config, and a byte-level BPE tokenizer."""
    if shape.vocabulary <= 257:
        raise SystemExit(f"a vocabulary of {shape.vocabulary} is too small for a byte-level tokenizer")
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*shown, *range(256, 512 - len(shown))])
    words, end = [f"Ġ{word}" for word in words_of(shape.vocabulary)], shape.vocabulary - 1
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    vocabulary = {token: index for index, token in enumerate([*alphabet, *words])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [[word[:-1], word[-1]] for word in words]}
    added = {"id": end, "content": END, "special": True}
    added |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {"version": "1.0", "added_tokens": [added], "pre_tokenizer": byte_level, "decoder": byte_level}
    config = shape.config() | {"bos_token_id": None, "eos_token_id": end} | more_config
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))


def random_values(count: int, deviation: float, seed: int = 0) -> bytes:
    """Normal ones, in BF16."""
    rng = random.Random(seed)
    values = [struct.pack("<f", rng.gauss(0, deviation))[2:] for _ in range(1 << 14)]
    return b"".join(rng.choices(values, k=count))


def write_weights(path: Path, tensors: Tensors, last_rows: dict[str, bytes]) -> None:
    """`last_rows` has the values with which some tensors end."""
    header, end = {}, 0
    for name, sizes in tensors.items():
        start, end = end, end + 2 * math.prod(sizes)
        header[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    rng, pool = random.Random(0), memoryview(random_values(POOL, 0.02) * 2)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, sizes in tensors.items():
            last = last_rows.get(name, b"")
            count, fill = math.prod(sizes) - len(last) // 2, ZERO if name.endswith("bias") else ONE
            weights = memoryview(fill * count) if len(sizes) == 1 else pool[2 * rng.randrange(POOL) :]
            for done in range(0, count, POOL):
                file.write(weights[: 2 * min(POOL, count - done)])
            file.write(last)


def write_model(shape: Shape, folder: Path) -> None:
    write_text_files(shape, folder)
    write_weights(folder / "model.safetensors", tensors_of(shape), {})


def write_translator(shape: Shape, folder: Path) -> None:
    """A model whose translations end, which random weights' would not.

    The last COUNTED words have embeddings that outweigh what the layers add, and the head maps each to the next id. So
    a source that ends in the nth word from the vocabulary's end is answered with n tokens, the end token included.
    """
    shape = replace(shape, tied=False)
    translation = {"version": 1, "template": "{from_code}: {source} {target}", "chat": False, "pairs": [["en", "de"]]}
    write_text_files(shape, folder, octavo_translation=translation | {"names": {"de": "German", "en": "English"}})
    count = COUNTED * shape.hidden_size
    last_rows = {EMBEDDING: random_values(count, 8, 1) + ZERO * shape.hidden_size, HEAD: random_values(count, 0.25, 1)}
    write_weights(folder / "model.safetensors", tensors_of(shape), last_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path, help="a new one; llama-8b takes 15 GiB")
    args = parser.parse_args()
    try:
        write_model(SHAPES[args.shape], args.folder)
    except OSError as error:
        raise SystemExit(f"cannot write {args.folder}: {error.strerror}") from None


if __name__ == "__main__":
    main()
