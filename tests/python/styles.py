"""Small random models of every family. Those named odd have no size that is a multiple of 16."""

import torch
from transformers import (
    AutoModelForCausalLM,
    Gemma2Config,
    Gemma3TextConfig,
    GPT2Config,
    GraniteConfig,
    HunYuanDenseV1Config,
    LlamaConfig,
    Ministral3Config,
    MinistralConfig,
    MistralConfig,
    Olmo2Config,
    Phi3Config,
    Qwen2Config,
    Qwen3_5TextConfig,
    Qwen3Config,
    SmolLM3Config,
)


def llama(hidden_size, heads, key_heads, mlp, vocabulary, family=LlamaConfig, **more):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": key_heads, "intermediate_size": mlp}
    return family(hidden_size=hidden_size, num_hidden_layers=2, vocab_size=vocabulary, **sizes, **more)


def gpt2(hidden_size, heads, mlp, vocabulary, **more):
    plain = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    return GPT2Config(
        n_embd=hidden_size, n_head=heads, n_inner=mlp, n_layer=2, n_positions=70, vocab_size=vocabulary, **plain, **more
    )


STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
NO_TOKENS = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}
MULTIPLIERS = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2}
STYLES = {
    "llama": llama(64, 4, 2, 96, 128, rope_parameters=STRETCHED),
    "llama-odd-tied": llama(30, 3, 1, 37, 101, tie_word_embeddings=True, attention_bias=True, mlp_bias=True),
    "mistral": llama(64, 4, 1, 80, 90, MistralConfig, sliding_window=5),
    "qwen2": llama(48, 3, 3, 56, 77, Qwen2Config, tie_word_embeddings=True),
    "qwen3": llama(40, 4, 2, 72, 99, Qwen3Config, head_dim=32),
    "smollm3": llama(48, 4, 2, 64, 91, SmolLM3Config, no_rope_layers=[0, 1], **NO_TOKENS),
    "granite": llama(64, 4, 2, 80, 97, GraniteConfig, tie_word_embeddings=True, mlp_bias=True, **MULTIPLIERS),
    "gpt2-tied": gpt2(64, 2, 128, 96),
    "gpt2-odd": gpt2(27, 3, 50, 83, tie_word_embeddings=False),
}
# Several blocks of 128 in every direction, with parts that start on one and parts that do not.
WIDE = {"llama-wide": llama(144, 4, 2, 128, 160, head_dim=32)}
# Sizes that Hopper's own kernels take.
WIDE["llama-tiled"] = llama(128, 2, 1, 256, 300)
WIDE["gemma3-tiled"] = llama(128, 2, 1, 256, 300, Gemma3TextConfig, sliding_window=40, **ALTERNATING, **NO_TOKENS)


def splittable(family, **more):
    return llama(64, 4, 2, 96, 128, family, **NO_TOKENS, **more)


def scaled(kind, original=None, **more):
    context = {"original_max_position_embeddings": original} if original else {}
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **context, **more}}


def hybrid(layers, family=Qwen3_5TextConfig, delta=(2, 4, 12, 10), **more):
    """`layers` has a d for each delta-net and an a for each attention. `delta` is the heads and then their sizes."""
    names = ("linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim")
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 128}
    if family is Qwen3_5TextConfig:
        sizes["intermediate_size"] = 96
    kinds = ["linear_attention" if kind == "d" else "full_attention" for kind in layers]
    return family(
        num_hidden_layers=len(kinds), layer_types=kinds, **sizes | dict(zip(names, delta, strict=True)) | more
    )


QWEN_WINDOWS = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
LONG_FACTORS = {"short_factor": [1 + i / 20 for i in range(36)], "long_factor": [1 + i / 2 for i in range(36)]}
# One row for each family and each RoPE scaling. Every window and original context is under 25 tokens.
FAMILIES = {name: STYLES[name] for name in ("llama", "mistral", "qwen3", "smollm3", "granite", "gpt2-tied")} | {
    "qwen2-windows": splittable(Qwen2Config, **QWEN_WINDOWS),
    "gemma2": splittable(
        Gemma2Config,
        sliding_window=7,
        query_pre_attn_scalar=144,
        attn_logit_softcapping=2.0,
        final_logit_softcapping=3.0,
    ),
    "gemma3": splittable(Gemma3TextConfig, sliding_window=7, rope_parameters=GEMMA3_ROPE, **ALTERNATING),
    "hunyuan": splittable(HunYuanDenseV1Config, head_dim=32, **scaled("dynamic", factor=1.0, alpha=50.0)),
    "phi3": llama(192, 2, 2, 96, 128, Phi3Config, sliding_window=11, **NO_TOKENS),
    "phi4-longrope": llama(
        192,
        2,
        2,
        96,
        128,
        Phi3Config,
        original_max_position_embeddings=24,
        max_position_embeddings=256,
        **scaled("longrope", partial_rotary_factor=0.75, **LONG_FACTORS),
        **NO_TOKENS,
    ),
    "ministral": splittable(MinistralConfig, head_dim=16, sliding_window=7, **ALTERNATING),
    "ministral3": splittable(
        Ministral3Config,
        head_dim=64,
        max_position_embeddings=256,
        **scaled("yarn", 16, factor=16.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5),
    ),
    "olmo2": splittable(Olmo2Config),
    "qwen3.5": hybrid("da"),
    "llama-yarn": splittable(LlamaConfig, max_position_embeddings=256, **scaled("yarn", 16, factor=16.0)),
    "llama-linear": splittable(LlamaConfig, **scaled("linear", factor=4.0)),
    "llama-dynamic": splittable(LlamaConfig, max_position_embeddings=24, **scaled("dynamic", factor=12.0)),
}


def new_model(config, deviation):
    """BF16 holds its weights exactly. Gains and biases are random too, so that no mistake hides behind a 1 or a 0."""
    options = {"attn_implementation": "eager"} if config.model_type == "gemma2" else {}  # the others skip its soft cap
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, **options).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_centred_on_one = weight.dim() == 1 and name.endswith("weight") and "gemma" not in config.model_type
            if config.model_type.startswith("qwen3_5"):
                is_centred_on_one = name.endswith("linear_attn.norm.weight")
            # Some heads of a delta-net then remember for hundreds of tokens.
            own = {"A_log": (-2.0, 1.5), "dt_bias": (-1.0, 1.0), "conv1d.weight": (0.0, 0.5)}
            spread = own.get(name.partition("linear_attn.")[2], (float(is_centred_on_one), deviation))
            weight.copy_(torch.normal(*spread, weight.shape).bfloat16())
    return model


def random_model(style, seed=0):
    torch.manual_seed(seed)
    return new_model((FAMILIES | STYLES | WIDE)[style], 0.12)
