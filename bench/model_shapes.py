"""The models that the benchmarks run: each family's layers, and sizes with names."""

import math
import random
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Family:
    """How its layers differ from Llama's, as far as their weights and their time go."""

    norms: Literal["before", "after", "both"] = "before"  # where they stand around a sublayer
    qk_norm: Literal["each head", "all heads"] | None = None
    qkv_bias: bool = False
    gelu: bool = False
    is_gpt: bool = False  # LayerNorm, learned positions, biases, and an MLP with no gate
    logit_cap: float = 0
    config: dict[str, Any] = field(default_factory=dict)  # its own keys of config.json


FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "ministral": Family(),
    "ministral3": Family(),
    "qwen2": Family(qkv_bias=True),
    "qwen3": Family(qk_norm="each head"),
    "gemma2": Family("both", gelu=True, logit_cap=30),
    "gemma3_text": Family("both", "each head", gelu=True, config={"sliding_window": 1024}),
    "hunyuan_v1_dense": Family(qk_norm="each head"),
    "phi3": Family(),
    "olmo2": Family("after", "all heads"),
    "smollm3": Family(),
    "granite": Family(
        config={
            "attention_multiplier": 1 / 64,
            "embedding_multiplier": 12.0,
            "residual_multiplier": 0.22,
            "logits_scaling": 8.0,
        }
    ),
    "gpt2": Family(qkv_bias=True, gelu=True, is_gpt=True, config={"max_position_embeddings": 1024}),
}


@dataclass(frozen=True)
class Shape:
    model_type: str
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_size: int
    mlp: int
    vocabulary: int
    tied: bool = False

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def matrices(self) -> dict[str, tuple[list[int], int]]:
        """Of one layer: the outputs of each of a matrix's fused parts, and its inputs."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "qkv": ([queries, keys, keys], self.hidden_size),
            "out": ([self.hidden_size], queries),
            "up": ([self.mlp] * (1 if self.family.is_gpt else 2), self.hidden_size),
            "down": ([self.hidden_size], self.mlp),
        }

    @property
    def norms(self) -> dict[str, int]:
        """The size of each of a layer's."""
        places = ["before", "after"] if self.family.norms == "both" else [self.family.norms]
        sizes = {f"{place} {part}": self.hidden_size for place in places for part in ("attention", "mlp")}
        if self.family.qk_norm == "all heads":
            return sizes | {"queries": self.heads * self.head_size, "keys": self.kv_heads * self.head_size}
        return sizes | dict.fromkeys(["queries", "keys"] if self.family.qk_norm else [], self.head_size)

    @property
    def layer_weights(self) -> int:
        """In the matrices of all layers."""
        return self.layers * self.weights_in(*self.matrices)

    @property
    def used_weights(self) -> int:
        """Those of `layer_weights` that each token meets."""
        return self.layer_weights

    @property
    def attention_layers(self) -> int:
        return self.layers

    @property
    def state_bytes(self) -> int:
        """Of a sequence's recurrent states."""
        return 0

    def weights_in(self, *matrices: str) -> int:
        return sum(sum(self.matrices[name][0]) * self.matrices[name][1] for name in matrices)

    @property
    def head_weights(self) -> int:
        return self.hidden_size * self.vocabulary

    @property
    def weights(self) -> int:
        return self.layer_weights + self.head_weights * (1 if self.tied else 2)

    def config(self) -> dict[str, Any]:
        return {
            "model_type": self.model_type,
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden_size,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "n_inner" if self.family.is_gpt else "intermediate_size": self.mlp,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "max_position_embeddings": 32768,
            "rope_theta": 500_000,
            "torch_dtype": "bfloat16",
            "pad_token_id": None,
        } | self.family.config

    def cut(self, layers: int) -> Self:
        """With fewer layers. The vocabulary shrinks alike, so the head keeps its share of the time and its oddness."""
        tiles = math.ceil(self.vocabulary // 128 * layers / self.layers)
        return replace(self, layers=layers, vocabulary=128 * tiles + self.vocabulary % 128)

    def shrunk(self) -> Self:
        """The same kind of model, small enough for a CPU."""
        return replace(self, layers=2, hidden_size=128, heads=2, kv_heads=2, head_size=64, mlp=192, vocabulary=512)


@dataclass(frozen=True, kw_only=True)
class MixtureShape(Shape):
    """Qwen3's layers with experts. `mlp` is the size of one."""

    experts: int
    choices: int

    @property
    def family(self) -> Family:
        sizes = {"num_experts": self.experts, "num_experts_per_tok": self.choices, "moe_intermediate_size": self.mlp}
        return replace(FAMILIES["qwen3"], config=sizes | {"norm_topk_prob": True})

    def weights_with(self, experts: int) -> int:
        shared = self.weights_in("qkv", "out") + self.experts * self.hidden_size
        return self.layers * (shared + experts * self.weights_in("up", "down"))

    @property
    def layer_weights(self) -> int:
        return self.weights_with(self.experts)

    @property
    def used_weights(self) -> int:
        return self.weights_with(self.choices)

    def shrunk(self) -> Self:
        return replace(super().shrunk(), experts=4, choices=2)


@dataclass(frozen=True, kw_only=True)
class HybridShape(Shape):
    """Qwen3.5's layers: in every fourth a gated attention, and in the others a delta-net with heads of 128."""

    delta_key_heads: int
    delta_value_heads: int

    @property
    def family(self) -> Family:
        heads = {"linear_num_key_heads": self.delta_key_heads, "linear_num_value_heads": self.delta_value_heads}
        return replace(FAMILIES["qwen3"], config=heads | {"full_attention_interval": 4})

    @property
    def matrices(self) -> dict[str, tuple[list[int], int]]:
        (queries, *others), inputs = (matrices := super().matrices)["qkv"]
        return matrices | {"qkv": ([2 * queries, *others], inputs)}

    @property
    def delta_matrices(self) -> dict[str, list[int]]:
        values, size = 128 * self.delta_value_heads, self.hidden_size
        outputs = {"qkv": 256 * self.delta_key_heads + values, "z": values} | dict.fromkeys("ab", values // 128)
        return {f"in_proj_{name}": [count, size] for name, count in outputs.items()} | {"out_proj": [size, values]}

    @property
    def attention_layers(self) -> int:
        return self.layers // 4

    @property
    def layer_weights(self) -> int:
        more = sum(map(math.prod, self.delta_matrices.values())) - self.weights_in("qkv", "out")
        return super().layer_weights + (self.layers - self.attention_layers) * more

    @property
    def state_bytes(self) -> int:
        return 4 * 128 * 128 * self.delta_value_heads * (self.layers - self.attention_layers)

    def shrunk(self) -> Self:
        return replace(super().shrunk(), layers=4, delta_key_heads=1, delta_value_heads=2)


SHAPES = {
    "tiny": Shape("llama", 2, 128, 4, 4, 32, 384, 8192),
    "small": Shape("llama", 8, 512, 8, 8, 64, 1536, 8192),
    "minigpt": Shape("gpt2", 4, 768, 12, 12, 64, 3072, 96),
    "llama-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128_256, tied=True),
    "llama-8b-quarter": Shape("llama", 8, 4096, 32, 8, 128, 14_336, 32_768),
    "llama-8b": Shape("llama", 32, 4096, 32, 8, 128, 14_336, 128_256),
    "smollm2-135m": Shape("llama", 30, 576, 9, 3, 64, 1536, 49_152, tied=True),
    "smollm2-360m": Shape("llama", 32, 960, 15, 5, 64, 2560, 49_152, tied=True),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151_936, tied=True),
    "qwen3-1.7b": Shape("qwen3", 28, 2048, 16, 8, 128, 6144, 151_936, tied=True),
    # A model of each other family, at the sizes of one of its published ones.
    "mistral": Shape("mistral", 32, 4096, 32, 8, 128, 14_336, 32_768).cut(4),
    "ministral": Shape("ministral", 36, 4096, 32, 8, 128, 12_288, 131_072).cut(4),
    "ministral3": Shape("ministral3", 26, 3072, 32, 8, 128, 9216, 131_072, tied=True).cut(6),
    "qwen2": Shape("qwen2", 28, 1536, 12, 2, 128, 8960, 151_936, tied=True).cut(6),
    "gemma2": Shape("gemma2", 26, 2304, 8, 4, 256, 9216, 256_000, tied=True).cut(6),
    "gemma3_text": Shape("gemma3_text", 34, 2560, 8, 4, 256, 10_240, 262_208, tied=True).cut(6),
    "hunyuan_v1_dense": Shape("hunyuan_v1_dense", 32, 2048, 16, 4, 128, 6144, 120_818, tied=True).cut(6),
    "phi3": Shape("phi3", 32, 3072, 32, 32, 96, 8192, 32_064).cut(6),
    "olmo2": Shape("olmo2", 16, 2048, 16, 16, 128, 8192, 100_352).cut(6),
    "smollm3": Shape("smollm3", 36, 2048, 16, 4, 128, 11_008, 128_256, tied=True).cut(8),
    "granite": Shape("granite", 40, 2048, 32, 8, 64, 8192, 49_159, tied=True).cut(6),
    "gpt2": Shape("gpt2", 24, 1024, 16, 16, 64, 4096, 50_257, tied=True).cut(6),
    "qwen3_moe": MixtureShape("qwen3_moe", 48, 2048, 32, 4, 128, 768, 151_936, experts=128, choices=8).cut(2),
    "qwen3_5_text": HybridShape(
        "qwen3_5_text", 32, 4096, 16, 4, 256, 12_288, 248_320, delta_key_heads=16, delta_value_heads=32
    ).cut(4),
}


def random_shape(rng: random.Random) -> Shape:
    """Sizes that someone might publish, with about 400 million weights in the layers."""
    model_type = rng.choice(list(FAMILIES))
    head_size, group = rng.choice([64, 96, 128, 128]), rng.choice([1, 2, 3, 4, 6, 7, 8])
    group = 1 if FAMILIES[model_type].is_gpt else group
    kv_heads = math.ceil(rng.uniform(1024, 4608) / (group * head_size))
    hidden_size = kv_heads * group * head_size
    mlp = 64 * round(hidden_size * rng.uniform(2.5, 5.5) / 64)
    shape = Shape(model_type, 1, hidden_size, kv_heads * group, kv_heads, head_size, mlp, 0, rng.random() < 0.5)
    return replace(shape, layers=max(2, round(4e8 / shape.layer_weights)), vocabulary=rng.randrange(8000, 40_000))
