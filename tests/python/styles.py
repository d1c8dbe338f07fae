"""Small random models of every family. Those named odd have no size that is a multiple of 16."""

import torch
from transformers import (
    AutoModelForCausalLM,
    GPT2Config,
    GraniteConfig,
    LlamaConfig,
    MistralConfig,
    Qwen2Config,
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


def random_model(style, seed=0):
    """Gains and biases are random too, so that no mistake hides behind a one or a zero."""
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config((STYLES | WIDE)[style], dtype=torch.float32).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_gain = weight.dim() == 1 and name.endswith("weight")
            weight.copy_(torch.normal(float(is_gain), 0.12, weight.shape).bfloat16())
    return model
