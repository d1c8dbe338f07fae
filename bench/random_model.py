"""Writes a Llama model with random BF16 weights as a Hugging Face folder, as fast as the disk takes it."""

import argparse
import itertools
import json
import math
import random
import string
import struct
from pathlib import Path
from typing import Any, NamedTuple

POOL = 1_000_003  # weights, which the matrices repeat; a prime, so that their rows differ
ONE = b"\x80\x3f"


class Shape(NamedTuple):
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int
    tied: bool = False


SHAPES = {
    "tiny": Shape(2, 128, 4, 4, 384, 8192),
    "llama-1b": Shape(16, 2048, 32, 8, 8192, 128_256, tied=True),
    "llama-8b": Shape(32, 4096, 32, 8, 14_336, 128_256),
}


def config_of(shape: Shape) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden_size,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "intermediate_size": shape.mlp,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": 8192,
        "rope_theta": 500_000,
        "torch_dtype": "bfloat16",
    }


def tensors_of(shape: Shape) -> dict[str, list[int]]:
    hidden_size, kv_width = shape.hidden_size, shape.hidden_size // shape.heads * shape.kv_heads
    block = {
        "input_layernorm": [hidden_size],
        "self_attn.q_proj": [hidden_size, hidden_size],
        "self_attn.k_proj": [kv_width, hidden_size],
        "self_attn.v_proj": [kv_width, hidden_size],
        "self_attn.o_proj": [hidden_size, hidden_size],
        "post_attention_layernorm": [hidden_size],
        "mlp.gate_proj": [shape.mlp, hidden_size],
        "mlp.up_proj": [shape.mlp, hidden_size],
        "mlp.down_proj": [hidden_size, shape.mlp],
    }
    tensors = {"model.embed_tokens": [shape.vocabulary, hidden_size], "model.norm": [hidden_size]}
    tensors |= {f"model.layers.{layer}.{name}": block[name] for layer in range(shape.layers) for name in block}
    return tensors if shape.tied else tensors | {"lm_head": [shape.vocabulary, hidden_size]}


def tokenizer_of(shape: Shape) -> dict[str, Any]:
    """Byte-level BPE. Past the bytes its tokens are runs of letters, so that each has text to stream."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*shown, *range(256, 512 - len(shown))])
    runs = (run for length in (2, 3, 4) for run in itertools.product(string.ascii_lowercase, repeat=length))
    words = ["".join(run) for run in itertools.islice(runs, shape.vocabulary - 256)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    vocabulary = {token: index for index, token in enumerate([*alphabet, *words])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [[word[:-1], word[-1]] for word in words]}
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def write_weights(path: Path, tensors: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, sizes in tensors.items():
        start, end = end, end + 2 * math.prod(sizes)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    rng = random.Random(0)
    pool = memoryview(b"".join(struct.pack("<f", rng.gauss(0, 0.02))[2:] for _ in range(POOL)) * 2)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for sizes in tensors.values():
            count = math.prod(sizes)
            weights = memoryview(ONE * count) if len(sizes) == 1 else pool[2 * rng.randrange(POOL) :]
            for done in range(0, count, POOL):
                file.write(weights[: 2 * min(POOL, count - done)])


def write_model(shape: Shape, folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config_of(shape), indent=2))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_of(shape)))
    write_weights(folder / "model.safetensors", tensors_of(shape))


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
