"""JAX on four CPU devices, and what its tests share."""

import numpy as np
import pytest

from octavo.common import recipe

jax = pytest.importorskip("jax", reason="JAX is not installed on this machine")
nn = pytest.importorskip("flax.linen", reason="Flax is not installed on this machine")
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

import octavo.jax as te  # noqa: E402

SCALES = te.NVTE_FP8_COLLECTION_NAME
DELAYED = recipe.DelayedScaling(amax_history_len=2, margin=1)
RECIPES = {
    "off": None,
    "delayed": DELAYED,
    "current": recipe.Float8CurrentScaling(),
    "block": recipe.Float8BlockScaling(),
}
GPT = {"hidden_dropout": 0, "attention_dropout": 0, "enable_relative_embedding": False, "scale_attn_logits": True}


def under(chosen):
    return te.autocast(enabled=chosen is not None, recipe=chosen)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def flat(tree):
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def variables_of(module, *inputs, **options):
    """Random parameters, among which no gain is one and no bias is zero. Only the shapes are traced."""
    shapes = nn.unbox(jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs, **options)))
    random = np.random.default_rng(1)

    def start(path, leaf):
        name = path[-1].key
        if path[0].key != "params":
            return np.zeros(leaf.shape, leaf.dtype)
        return (random.normal(size=leaf.shape) * 0.2 + (name == "scale")).astype(leaf.dtype)

    return jax.tree.map_with_path(start, shapes)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def step_of(apply):
    """Gives y, and the gradients of the variables and of x."""

    def step(variables, x, y_grad):
        y, pull_back = jax.vjp(lambda *both: first(apply(*both)), variables, x)
        return y, *pull_back(y_grad)

    return jax.jit(step)


def distance(ours, expected):
    ours, expected = np.asarray(ours, np.float64), np.asarray(expected, np.float64)
    assert ours.shape == expected.shape
    return np.linalg.norm(ours - expected) / max(np.linalg.norm(expected), 1e-30)


def assert_close(ours, expected, tolerance=2e-5):
    ours, expected = flat(ours), flat(expected)
    assert ours.keys() == expected.keys()
    far = {name: gap for name in ours if not (gap := distance(ours[name], expected[name])) <= tolerance}
    assert not far, far
