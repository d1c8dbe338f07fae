"""The JAX front gives the PyTorch front's outputs and gradients, step after step."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

import octavo.pytorch as torch_te
from jax_tools import GPT, RECIPES, SCALES, assert_close, flat, jax, normal, step_of, te, under, variables_of
from octavo.common import recipe
from octavo.pytorch.attention import RotaryPositionEmbedding

BF16 = jax.numpy.bfloat16
SHAPE = (2, 9, 40)  # no size is a multiple of 16
TORCH_GPT = {"hidden_dropout": 0, "attention_dropout": 0, "attn_input_format": "bshd", "layernorm_epsilon": 1e-6}
TORCH_GPT |= {"fuse_qkv_params": True, "qkv_weight_interleaved": False}


class Pair(NamedTuple):
    flax: object
    torch: object  # makes the module, from its device and dtype
    names: dict  # each of its parameters, and those of Flax that are joined in it
    options: dict = {}  # noqa: RUF012


def names_of_transformer(qkv, has_biases):
    names = {
        "self_attention.layernorm_qkv.layer_norm_weight": f"attention/{qkv[0]}/scale",
        "self_attention.layernorm_qkv.weight": " ".join(f"attention/{part}/kernel" for part in qkv),
        "self_attention.proj.weight": "attention/out/kernel",
        "layernorm_mlp.layer_norm_weight": "mlp/scale",
        "layernorm_mlp.fc1_weight": "mlp/wi_kernel",
        "layernorm_mlp.fc2_weight": "mlp/wo_kernel",
    }
    biases = {
        name.replace("weight", "bias"): parts.replace("kernel", "bias").replace("scale", "ln_bias")
        for name, parts in names.items()
    }
    return names | (biases if has_biases else {})


def pair_of(name, dtype):
    if name == "dense":
        return Pair(
            te.flax.DenseGeneral(150, dtype=dtype),
            lambda **place: torch_te.Linear(40, 150, **place),
            {"weight": "kernel", "bias": "bias"},
        )
    if name == "norm and dense":
        return Pair(
            te.flax.LayerNormDenseGeneral(24, zero_centered_gamma=True, dtype=dtype),
            lambda **place: torch_te.LayerNormLinear(40, 24, 1e-6, bias=False, zero_centered_gamma=True, **place),
            {"layer_norm_weight": "scale", "layer_norm_bias": "ln_bias", "weight": "kernel"},
        )
    if name == "mlp":
        return Pair(
            te.flax.LayerNormMLP(56, layernorm_type="rmsnorm", activations=("silu", "linear"), dtype=dtype),
            lambda **place: torch_te.LayerNormMLP(
                40, 56, 1e-6, bias=False, normalization="RMSNorm", activation="swiglu", **place
            ),
            {"layer_norm_weight": "scale", "fc1_weight": "wi_kernel", "fc2_weight": "wo_kernel"},
        )
    if name == "gpt":
        return Pair(
            te.flax.TransformerLayer(40, 72, 4, use_bias=True, dtype=dtype, **GPT),
            lambda **place: torch_te.TransformerLayer(40, 72, 4, **TORCH_GPT, **place),
            names_of_transformer(["qkv"], has_biases=True),
        )
    rotary = {"enable_rotary_pos_emb": True, "rotary_pos_emb_group_method": "alternate", "window_size": (4, 0)}
    llama = {"bias": False, "normalization": "RMSNorm", "activation": "swiglu", "window_size": (4, 0)}
    return Pair(
        te.flax.TransformerLayer(40, 72, 4, 2, "rmsnorm", mlp_activations=("silu", "linear"), **rotary, **GPT),
        lambda **place: torch_te.TransformerLayer(40, 72, 4, 2, **llama, **TORCH_GPT, **place),
        names_of_transformer(["query", "kv"], has_biases=False),
        {"rotary_pos_emb": RotaryPositionEmbedding(10)(SHAPE[1]).cpu()},
    )


def tensor(array):
    return torch.tensor(np.asarray(array, np.float32)).to(torch.bfloat16 if array.dtype == BF16 else torch.float32)


def as_in_torch(params, names):
    def part(name):
        array = np.asarray(flat(params)[name])
        return array.reshape(len(array), -1).T if name.endswith("kernel") else array.reshape(-1)

    return {name: np.concatenate([part(one) for one in parts.split()]) for name, parts in names.items()}


def compare(name, chosen, dtype=np.float32, params_dtype=np.float32, tolerance=0):
    pair = pair_of(name, params_dtype)
    with under(chosen):
        variables = variables_of(pair.flax, normal(*SHAPE, dtype=dtype))
    layer = pair.torch(device="cpu", params_dtype=tensor(np.zeros(1, params_dtype)).dtype)
    assert set(dict(layer.named_parameters())) == set(pair.names)
    layer.load_state_dict(jax.tree.map(tensor, as_in_torch(variables["params"], pair.names)), strict=False)
    step = step_of(pair.flax.apply)

    # Delayed scales calibrate, are too large and then too small for what comes, and forget the largest amax.
    for seed, size in enumerate([1, 6, 0.5, 0.25, 1] if chosen and chosen.delayed() else [1]):
        x, torch_options = (size * normal(*SHAPE, seed=seed)).astype(dtype), pair.options
        torch_x = tensor(x).requires_grad_()
        mixed = torch.autocast("cpu", enabled=dtype != params_dtype)
        with torch_te.autocast(enabled=chosen is not None, recipe=chosen), mixed:
            torch_y = layer(torch_x, **torch_options)
        y_grad = (1e-6 * size * normal(*torch_y.shape, seed=10 + seed)).astype(dtype)
        layer.zero_grad()
        torch_y.backward(tensor(y_grad))
        expected = {"y": torch_y, "x": torch_x.grad} | {name: one.grad for name, one in layer.named_parameters()}

        with under(chosen):
            y, grads, x_grad = step(variables, x, y_grad)
        assert (y.dtype, x_grad.dtype) == (dtype, dtype)
        ours = {"y": y, "x": x_grad} | as_in_torch(grads.pop("params"), pair.names)
        assert_close(ours, {name: one.detach().float().numpy() for name, one in expected.items()}, tolerance)
        assert list(grads) == [SCALES] * bool(chosen and chosen.delayed())
        variables = te.update_collections(grads, variables)


@pytest.mark.parametrize("chosen", RECIPES)
@pytest.mark.parametrize("name", ["dense", "norm and dense", "mlp", "gpt"])
def test_every_bit_is_the_same(name, chosen):
    compare(name, RECIPES[chosen])


@pytest.mark.parametrize("chosen", RECIPES)
def test_a_llama_layer_differs_only_by_its_sines(chosen):
    compare("llama", RECIPES[chosen], tolerance=2e-5)


@pytest.mark.parametrize(
    ("chosen", "params_dtype"), [("off", np.float32), ("delayed", BF16), ("current", np.float32), ("block", BF16)]
)
def test_in_bf16(chosen, params_dtype):
    compare("gpt", RECIPES[chosen], BF16, params_dtype)


def test_the_options_of_delayed_scaling():
    compare("dense", recipe.DelayedScaling(0, recipe.Format.E4M3, 3, "most_recent"))
