"""JAX's transformations give what plain calls of the layers give, delayed scales included."""

import functools
import re

import numpy as np
import pytest

from jax_tools import (
    DELAYED,
    GPT,
    RECIPES,
    SCALES,
    assert_close,
    distance,
    flat,
    jax,
    nn,
    normal,
    step_of,
    te,
    under,
    variables_of,
)

P, AxisType = jax.P, jax.sharding.AxisType
OPTIONS = {"hidden_size": 32, "mlp_hidden_size": 48, "num_attention_heads": 2, "enable_rotary_pos_emb": True} | GPT
LAYER = te.flax.TransformerLayer(**OPTIONS)
STEP = step_of(LAYER.apply)
# Sequences differ in size, so that each device or example has amaxes of its own.
X, Y_GRAD = (normal(4, 6, 32, seed=seed) * np.float32([1, 9, 3, 2])[:, None, None] for seed in (0, 1))


@functools.cache
def plain(name="delayed"):
    """Variables that have calibrated their scales, and the results of their next step."""
    with under(RECIPES[name]):
        variables = variables_of(LAYER, X)
        variables = STEP(variables, 2 * X, 2 * Y_GRAD)[1] | {"params": variables["params"]}
        return variables, STEP(variables, X, Y_GRAD)


def kernel_rows(step, *arguments):
    """The shapes of the rows that the kernels are given on one device."""
    calls = re.findall(r".*custom_call_target=\"octavo\".*", step.lower(*arguments).compile().as_text())
    return set(re.findall(r"f32\[(\d+,\d+,32)\]", "".join(calls)))


def test_without_jit():
    variables, expected = plain()
    with under(DELAYED):
        assert_close(STEP.__wrapped__(variables, X, Y_GRAD), expected)
        assert_close(LAYER.apply(variables, X), expected[0])


def test_a_traced_function_follows_the_autocast_that_it_is_called_in():
    dense = te.flax.DenseGeneral(16)
    variables, apply = variables_of(dense, X), jax.jit(dense.apply)
    exact = X @ variables["params"]["kernel"] + variables["params"]["bias"]
    assert distance(apply(variables, X), exact) < 1e-6
    with te.fp8_autocast(fp8_recipe=RECIPES["current"]):
        assert 0.01 < distance(apply(variables, X), exact) < 0.06
        with te.autocast(enabled=False):
            assert distance(apply(variables, X), exact) < 1e-6


@pytest.mark.parametrize("name", RECIPES)
def test_checkpoint(name):
    variables, expected = plain(name)
    with under(RECIPES[name]):
        assert_close(step_of(jax.checkpoint(LAYER.apply))(variables, X, Y_GRAD), expected, 0)


def test_scan_over_rematerialized_layers():
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _=None):
            return nn.remat(te.flax.TransformerLayer)(**OPTIONS, name="layer")(x), None

    lifted = {"variable_axes": {"params": 0, SCALES: 0}, "metadata_params": {nn.PARTITION_NAME: "layers"}}
    stack = nn.scan(Block, split_rngs={"params": True}, length=2, **lifted)()

    def loop(variables, x):
        for index in range(2):
            x = LAYER.apply(
                {name: jax.tree.map(lambda a, i=index: a[i], of["layer"]) for name, of in variables.items()}, x
            )
        return x

    with under(DELAYED):
        variables, scanned, looped = variables_of(stack, X), step_of(stack.apply), step_of(loop)
        for size in (1, 3):
            ours = scanned(variables, size * X, Y_GRAD)
            assert_close(ours, looped(variables, size * X, Y_GRAD))
            variables = variables | {SCALES: ours[1][SCALES]}


def test_a_layer_that_runs_several_times_keeps_its_history_and_saturates_nothing():
    dense, sizes = te.flax.DenseGeneral(32), np.float32([1, 5, 2])

    def thrice(variables, x):
        return jax.lax.scan(lambda total, size: (total + dense.apply(variables, size * x), None), 0 * x, sizes)[0]

    with under(DELAYED):
        variables, step = variables_of(dense, X), step_of(thrice)
        exact = sum(size * X @ variables["params"]["kernel"] + variables["params"]["bias"] for size in sizes)
        for _ in range(5):
            y, grads, _ = step(variables, X, Y_GRAD)
            assert distance(y, exact) < 0.06
            variables = variables | {SCALES: grads[SCALES]}
    state = variables[SCALES]["scaling"]
    assert state["calls"] == 3
    assert_close(state["amax_history"][0] / 3, np.full(2, sizes.sum() * abs(X).max()))


def test_an_overflow_shows_in_the_gradients_and_stays_out_of_the_scales():
    variables, _ = plain()
    with under(DELAYED):
        _, grads, _ = STEP(variables, X, np.where(Y_GRAD > 15, np.inf, Y_GRAD))
        assert not np.isfinite(grads["params"]["mlp"]["wo_kernel"]).all()
        _, after, _ = STEP(variables | {SCALES: grads[SCALES]}, X, Y_GRAD)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    assert after[SCALES]["mlp"]["wo_scaling"]["scale"][2] == grads[SCALES]["mlp"]["wo_scaling"]["scale"][2]


def test_scales_that_were_cast_with_the_weights_still_serve():
    variables, expected = plain()
    rounded = jax.tree.map(lambda leaf: leaf.astype("bfloat16"), variables[SCALES])
    with under(DELAYED):
        assert distance(jax.jit(LAYER.apply)(variables | {SCALES: rounded}, X), expected[0]) < 0.06


def test_frozen_parameters_cost_no_gradient():
    variables, (_, expected, x_grad) = plain()
    with under(DELAYED):
        of_x = jax.jit(lambda x: jax.vjp(functools.partial(LAYER.apply, variables), x)[1](Y_GRAD)[0])
        assert_close(of_x(X), x_grad)
        writes_kernel_grad = re.compile(r"custom_call @octavo.*->.*tensor<48x32xf32>")
        assert writes_kernel_grad.search(STEP.lower(variables, X, Y_GRAD).as_text())
        assert not writes_kernel_grad.search(of_x.lower(X).as_text())

        def of_one(kernel):
            params = variables["params"] | {"mlp": variables["params"]["mlp"] | {"wi_kernel": kernel}}
            return (LAYER.apply(variables | {"params": params}, X) * Y_GRAD).sum()

        grad = jax.jit(jax.grad(of_one))(variables["params"]["mlp"]["wi_kernel"])
        assert_close(grad, expected["params"]["mlp"]["wi_kernel"])
        # JAX has now traced the layer's gradient for three sets of arguments, and goes back to the first.
        mapped = step_of(jax.vmap(LAYER.apply, (None, 0)))(variables, X[None], Y_GRAD[None])
    assert_close(mapped[1], expected)


def test_vmap_over_examples_that_share_their_scales():
    variables, expected = plain()
    with under(DELAYED):
        mapped = step_of(jax.vmap(lambda variables, x: LAYER.apply(variables, x[None])[0], (None, 0)))
        assert_close(mapped(variables, X, Y_GRAD), expected)


@pytest.mark.parametrize("name", ["delayed", "block"])
def test_vmap_over_models(name):
    variables, _ = plain(name)
    # The second has not calibrated yet.
    models = [
        variables,
        jax.tree.map(np.zeros_like, variables) | {"params": jax.tree.map(np.negative, variables["params"])},
    ]

    def stacked(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    with under(RECIPES[name]):
        ours = step_of(jax.vmap(LAYER.apply, (0, None)))(stacked(models), X, np.stack([Y_GRAD] * 2))
        expected = stacked([STEP(model, X, Y_GRAD) for model in models])
    assert_close(ours, (*expected[:2], expected[2].sum(0)))


def mesh_of(kind, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes))


@pytest.mark.parametrize(
    ("name", "kind"), [("delayed", AxisType.Auto), ("delayed", AxisType.Explicit), ("off", AxisType.Auto)]
)
def test_each_device_runs_its_own_rows(name, kind):
    variables, expected = plain(name)
    mesh = mesh_of(kind, data=4)
    arguments = variables, *jax.device_put((X, Y_GRAD), jax.NamedSharding(mesh, P("data")))
    with under(RECIPES[name]):
        ours = STEP(*arguments)
        assert kernel_rows(STEP, *arguments) == {"1,6,32"}
    assert_close(ours, expected)
    assert ours[0].sharding.shard_shape(X.shape) == (1, 6, 32)


@pytest.mark.parametrize("name", ["current", "block"])
def test_each_device_has_its_own_scales_under_the_other_recipes(name):
    variables, _ = plain(name)
    with under(RECIPES[name]):
        shards = [STEP(variables, x, y_grad) for x, y_grad in zip(np.split(X, 2), np.split(Y_GRAD, 2), strict=True)]
        with jax.set_mesh(mesh_of(AxisType.Explicit, data=2)):
            ours = STEP(variables, *jax.device_put((X, Y_GRAD), P("data")))
    ys, grads, x_grads = zip(*shards, strict=True)
    assert_close(ours, (np.concatenate(ys), jax.tree.map(np.add, *grads), np.concatenate(x_grads)))


def test_parameters_sharded_by_their_logical_axes():
    variables, expected = plain()
    resource = te.MeshResource(fsdp_resource="fsdp", tp_resource="model")
    with jax.set_mesh(mesh_of(AxisType.Auto, fsdp=2, model=2)), te.autocast(True, DELAYED, resource):
        rules = te.flax.extend_logical_axis_rules(())
        specs = nn.logical_to_mesh(nn.get_partition_spec(jax.eval_shape(LAYER.init, jax.random.key(0), X)), rules)
        assert flat(specs)["params/mlp/wi_kernel"] == P("fsdp", None, "model")
        arguments = jax.device_put((variables, X, Y_GRAD), (specs, P("fsdp"), P("fsdp")))
        assert_close(STEP(*arguments), expected)
        assert kernel_rows(STEP, *arguments) == {"2,6,32"}


@pytest.mark.parametrize("sizes", [{"data": 4}, {"data": 2, "other": 2}])
def test_within_the_callers_shard_map(sizes):
    variables, expected = plain()
    specs = {"in_specs": (P(), P("data"), P("data")), "out_specs": (P("data"), P(), P("data"))}
    with under(DELAYED):
        step = jax.jit(jax.shard_map(STEP, mesh=mesh_of(AxisType.Auto, **sizes), axis_names={"data"}, **specs))
        assert_close(step(variables, X, Y_GRAD), expected)


def test_a_batch_that_the_mesh_does_not_divide():
    variables, expected = plain("off")
    with jax.set_mesh(mesh_of(AxisType.Auto, data=4)):
        assert_close(jax.jit(LAYER.apply)(variables, X[:3]), np.asarray(expected[0])[:3])


def test_what_runs_between_the_kernels_takes_explicit_shardings():
    options = {"num_gqa_groups": 1, "low_rank_adaptation_scope": "mlp", "mlp_activations": ("relu", "linear")}
    decoder = {"layer_type": te.flax.TransformerLayerType.DECODER, "transpose_batch_sequence": True}
    layer = te.flax.TransformerLayer(32, 48, 2, hidden_dropout=0, enable_rotary_pos_emb=True, **options, **decoder)
    x, y_grad = X.swapaxes(0, 1), Y_GRAD.swapaxes(0, 1)
    variables = variables_of(layer, x, x)
    step = step_of(lambda variables, x: layer.apply(variables, x, x[:5], rngs={"dropout": jax.random.key(0)}))
    expected = step(variables, x, y_grad)
    with jax.set_mesh(mesh_of(AxisType.Explicit, data=2)):
        assert_close(step(variables, *jax.device_put((x, y_grad), P(None, "data"))), expected, 1e-4)
