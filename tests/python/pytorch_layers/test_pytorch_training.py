"""octavo.pytorch among PyTorch's ways to train, and its scaling state."""

import contextlib
import copy
import functools
import io
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed.checkpoint
import torch.utils.checkpoint
from safetensors.torch import load_file

import octavo.pytorch as te
from conftest import ROOT
from octavo.common.recipe import DelayedScaling, Float8CurrentScaling, Format
from octavo.pytorch import _devices
from plain_layers import RECIPES, Plain, assert_close, distance, outcome, randomized

DELAYED = RECIPES["delayed"]
CHECKPOINTS = {
    "octavo": te.checkpoint,
    "reentrant": functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=True),
    "not reentrant": functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False),
}


@pytest.fixture(autouse=True)
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)  # which also fills new memory with NaN
    torch.manual_seed(0)
    yield
    torch.use_deterministic_algorithms(False)


def new_layer(device, seed=0, dropout=0, **options):
    torch.manual_seed(seed)
    options = {"hidden_dropout": dropout, "attention_dropout": 0, "activation": "swiglu", "num_gqa_groups": 1} | options
    return randomized(te.TransformerLayer(32, 48, 2, params_dtype=torch.bfloat16, device=device, **options))


def batch(step, device, dtype=torch.bfloat16):
    return (torch.randn(8, 3, 32, generator=torch.Generator().manual_seed(step)) * (1 + step % 3)).to(device, dtype)


def train(layer, steps, run=None, recipe=DELAYED):
    """Gives all the state afterwards."""
    weight = next(layer.parameters())
    for step in steps:
        torch.manual_seed(step)
        with te.autocast(recipe=recipe):
            y = (run or layer)(batch(step, weight.device, weight.dtype).requires_grad_())
        y.float().square().mean().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()
        layer.zero_grad()
    return copy.deepcopy(layer.state_dict())


def differing(state, other):
    assert state.keys() == other.keys()
    return [name for name in state if not torch.equal(state[name], other[name])]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("way", CHECKPOINTS)
def test_checkpointing_a_layer_that_is_called_twice_changes_nothing(fp8_device, way, recipe):
    plain, saving = new_layer(fp8_device, dropout=0.1).float(), new_layer(fp8_device, dropout=0.1).float()
    expected = train(plain, range(4), lambda x: plain(plain(x)), RECIPES[recipe])
    ours = train(saving, range(4), lambda x: CHECKPOINTS[way](saving, CHECKPOINTS[way](saving, x)), RECIPES[recipe])
    assert differing(ours, expected) == []


@pytest.mark.parametrize("inner", CHECKPOINTS)
@pytest.mark.parametrize("outer", CHECKPOINTS)
def test_nested_checkpoints_change_nothing_on_a_backward_thread(fp8_device, monkeypatch, outer, inner):
    plain, saving = new_layer(fp8_device), new_layer(fp8_device)
    expected = train(plain, range(6))
    with ThreadPoolExecutor(1) as pool:  # as on a GPU
        monkeypatch.setattr(torch.Tensor, "backward", lambda loss: pool.submit(torch.autograd.backward, loss).result())
        ours = train(saving, range(6), functools.partial(CHECKPOINTS[outer], CHECKPOINTS[inner], saving))
    assert differing(ours, expected) == []


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_layer_under_no_grad_is_recomputed_in_fp8(fp8_device, way):
    def grad(checkpoint):
        teacher, student = new_layer(fp8_device).eval(), new_layer(fp8_device, seed=1)

        def run(x):
            with torch.no_grad():
                taught = teacher(x)
            return student(x) * taught

        for step in range(2):
            with te.autocast(recipe=DELAYED):
                y = checkpoint(run, x := batch(step, fp8_device).requires_grad_())
            y.sum().backward()
        return x.grad

    assert torch.equal(grad(CHECKPOINTS[way]), grad(lambda run, x: run(x)))


@pytest.mark.parametrize("inner", ["layernorm_mlp", "self_attention.proj"])
def test_a_profilers_hook_may_go_before_the_recomputation(fp8_device, inner):
    def grad(checkpoint):
        layer, x = new_layer(fp8_device).float(), batch(0, fp8_device, torch.float32).requires_grad_()
        with te.autocast(recipe=RECIPES["current"]), layer.get_submodule(inner).register_forward_hook(lambda *_: None):
            y = checkpoint(layer, x)
        y.float().square().sum().backward()
        return x.grad

    assert distance(grad(CHECKPOINTS["reentrant"]), grad(lambda run, x: run(x))) < 1e-3


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("way", CHECKPOINTS)
def test_each_of_several_passes_is_recomputed_with_its_own_scales(fp8_device, way, is_inside):
    def grads(checkpoint):
        layer = new_layer(fp8_device)
        train(layer, range(1))

        def run(x, enabled):
            with te.autocast(enabled, recipe=DELAYED) if is_inside else contextlib.nullcontext():
                return layer(x)

        inputs, losses = [batch(step, fp8_device).requires_grad_() for step in (1, 2, 3, 4)], []
        for x, enabled in zip(inputs, (True, True, False, True), strict=True):
            with contextlib.nullcontext() if is_inside else te.autocast(enabled, recipe=DELAYED):
                losses.append(checkpoint(run, x, enabled).float().square().mean())
        for loss in losses:
            loss.backward()
        return layer.state_dict() | {str(index): x.grad for index, x in enumerate(inputs)}

    assert differing(grads(CHECKPOINTS[way]), grads(lambda run, *args: run(*args))) == []


@pytest.mark.parametrize("inner", [{"enabled": False}, {"recipe": RECIPES["current"]}], ids=["off", "current"])
@pytest.mark.parametrize("inner_at", [0, 1])
@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_layer_may_run_under_two_autocasts_in_one_checkpoint(fp8_device, way, inner_at, inner):
    def state(checkpoint):
        torch.manual_seed(0)
        layer = randomized(te.Linear(32, 32, device=fp8_device))

        def run(x):
            for index in range(2):
                with te.autocast(**inner) if index == inner_at else contextlib.nullcontext():
                    x = layer(x)
            return x

        return train(layer, range(3), functools.partial(checkpoint, run))

    torch.testing.assert_close(state(CHECKPOINTS[way]), state(lambda run, x: run(x)))


@pytest.mark.parametrize("debug", [False, True])
def test_checkpoint_rewinds_a_tracker(device, debug):
    tracker = te.CudaRNGStatesTracker()
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the tracker follows the GPU")

    def grads(checkpoint):
        tracker.reset()
        tracker.add("model-parallel-rng", 5)
        layer = new_layer(device, attention_dropout=0.5, get_rng_state_tracker=lambda: tracker)
        return train(layer, range(2), lambda x: checkpoint(layer, x)) | tracker.get_states()

    assert (
        differing(
            grads(functools.partial(te.checkpoint, get_rng_state_tracker=lambda: tracker, debug=debug)),
            grads(lambda f, x: f(x)),
        )
        == []
    )


def test_a_layer_that_is_called_twice_follows_the_emulation(fp8_device):
    layer = randomized(te.Linear(24, 24, device=fp8_device))
    plain = Plain(layer, {}, "delayed", fp8_device)

    def ours(x, calls):
        with te.autocast(recipe=DELAYED):
            return functools.reduce(lambda x, _: 3 * layer(x), range(calls), x)

    for calls in (1, 2, 2, 2):
        x = torch.randn(9, 24)
        twice = functools.partial(functools.reduce, lambda x, _: 3 * plain.linear(x, ""), range(calls))
        found = outcome(functools.partial(ours, calls=calls), dict(layer.named_parameters()), [x.to(fp8_device)])
        assert_close(found, outcome(twice, plain.parameters, [x]), 0.01)
        plain.update()


def test_the_first_step_keeps_tiny_gradients_even_after_one_of_zeros(fp8_device):
    layer, x = randomized(te.Linear(24, 24, device=fp8_device)), torch.randn(50, 24, device=fp8_device)
    for size in (0, float("inf"), 1e-12):
        grad, layer.weight.grad = torch.randn_like(x) * size, None
        with te.fp8_autocast():
            y = layer(x)
        y.backward(grad)
    assert distance(layer.weight.grad, grad.T @ x) < 0.1


def test_evaluation_changes_no_scaling_state(fp8_device):
    layer = new_layer(fp8_device)
    for steps in (range(0), range(2)):
        state = train(layer.train(), steps)
        outputs = []
        for is_training, mode in ((True, torch.no_grad), (True, torch.inference_mode), (False, torch.enable_grad)):
            with mode(), te.autocast(recipe=DELAYED):
                outputs.append(layer.train(is_training)(100 * batch(9, fp8_device), is_first_microbatch=False))
        outputs[-1].sum().backward()
        layer.zero_grad()
        assert differing(layer.state_dict(), state) == []
        assert all(torch.equal(y, outputs[0]) for y in outputs)


@pytest.mark.parametrize("way", ["torch.save", "distributed checkpoint", "pickle", "deepcopy"])
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_saved_state_resumes_exactly(fp8_device, way, tmp_path):
    layer, resumed = new_layer(fp8_device), new_layer(fp8_device, seed=1)
    state = train(layer, range(3))
    if way == "torch.save":
        torch.save(state, tmp_path / "state.pt")
        resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True, map_location=fp8_device))
    elif way == "distributed checkpoint":
        torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path)
        torch.distributed.checkpoint.load(loaded := resumed.state_dict(), checkpoint_id=tmp_path)
        resumed.load_state_dict(loaded)
    else:
        resumed = pickle.loads(pickle.dumps(layer)) if way == "pickle" else copy.deepcopy(layer)
    forgetful = new_layer(fp8_device)
    forgetful.load_state_dict({name: value for name, value in state.items() if "_extra_state" not in name})
    expected = train(layer, range(3, 6))
    assert differing(train(resumed, range(3, 6)), expected) == []
    assert differing(train(forgetful, range(3, 6)), expected) != []


def test_the_first_format_of_the_scaling_state_loads():
    """The stored layer saw inputs with amaxes of 2 and then 7, so its scale for them is 64."""
    layer = te.Linear(1, 1, bias=False, device="cpu")
    layer.load_state_dict(load_file(ROOT / "tests/fixtures/pytorch-v1/linear.safetensors"))
    with torch.no_grad(), te.autocast(recipe=DelayedScaling(amax_history_len=4)):
        assert layer(torch.tensor([[100.0], [1.1]])).flatten().tolist() == pytest.approx([7, 1.125])


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda s: s[:-5], "damaged"), (lambda s: s.index_fill(0, torch.tensor(8), 9), "upgrade")]
)
def test_an_unreadable_scaling_state_is_named(damage, message):
    layer = te.Linear(4, 4)
    state = layer.state_dict()
    with pytest.raises(RuntimeError, match=f"_extra_state.*{message}"):
        layer.load_state_dict(state | {"_extra_state": damage(state["_extra_state"])})


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_scaling_state_survives_a_cast_of_the_checkpoint(fp8_device, dtype):
    state, layer = train(new_layer(fp8_device), range(2)), new_layer(fp8_device, 1)
    layer.load_state_dict({name: one.to(dtype) if "_extra_state" in name else one for name, one in state.items()})
    assert differing(layer.state_dict(), state) == []


def test_transformer_engines_checkpoints_load_and_are_calibrated_anew(fp8_device, caplog):
    source, layer = new_layer(fp8_device, output_layernorm=True), new_layer(fp8_device, 1, output_layernorm=True)
    train(layer, range(2))
    pickled = torch.frombuffer(bytearray(pickle.dumps(Explosive())), dtype=torch.uint8)
    state = {name: pickled if "_extra_state" in name else value for name, value in source.state_dict().items()}
    state["self_attention.core_attention._extra_state"] = io.BytesIO(pickle.dumps(Explosive()))
    state["layernorm._extra_state"] = None
    _devices.notice.cache_clear()
    with caplog.at_level(logging.WARNING):
        layer.load_state_dict(state)
    assert caplog.text.count("skipped an unknown _extra_state") == 1
    assert "layernorm._extra_state" in state
    assert differing(train(layer, range(2)), train(source, range(2))) == []


def test_the_recipe_may_change_between_steps(fp8_device):
    layer, x = randomized(te.Linear(24, 24, device=fp8_device)), torch.randn(50, 24, device=fp8_device)
    recipes = [DELAYED, DelayedScaling(fp8_format=Format.E4M3), Float8CurrentScaling(), RECIPES["block"], DELAYED]
    for recipe in [*recipes, DelayedScaling(amax_history_len=2000, amax_compute_algo="most_recent")]:
        for _ in range(2):
            layer.weight.grad = None
            with te.autocast(recipe=recipe):
                y = layer(x, is_first_microbatch=False)
            y.backward(x)
            assert 0.005 < distance(layer.weight.grad, x.T @ x) < 0.1
        layer.load_state_dict(layer.state_dict())


def test_an_autocast_around_the_whole_loop_still_updates_the_scales(fp8_device):
    layer, other = new_layer(fp8_device), new_layer(fp8_device)
    with te.autocast(recipe=DELAYED):
        state = train(layer, range(4))
    assert differing(state, train(other, range(4))) == []


def accumulated(layer, recipe, firsts, checkpoint=None):
    for step, first in enumerate(firsts):
        with te.autocast(recipe is not None, recipe=recipe):
            run = functools.partial(layer, is_first_microbatch=first)
            x = batch(step, next(layer.parameters()).device, next(layer.parameters()).dtype).requires_grad_()
            y = checkpoint(run, x) if checkpoint else run(x)
        y.float().square().mean().backward()
    return {name: getattr(weight, "main_grad", weight.grad) for name, weight in layer.named_parameters()}


@pytest.mark.parametrize("recipe", RECIPES)
def test_later_micro_batches_reuse_the_cast_weight_until_it_changes(fp8_device, recipe):
    layer, other = new_layer(fp8_device), new_layer(fp8_device)
    expected = accumulated(other, RECIPES[recipe], [None] * 2)
    assert_close(accumulated(layer, RECIPES[recipe], [True, False]), expected, 0.1 if recipe == "delayed" else 0)

    linear, x = randomized(te.Linear(32, 8, bias=False, device=fp8_device)), batch(0, fp8_device).float()
    with te.autocast(recipe=RECIPES[recipe]):
        first = linear(x, is_first_microbatch=True)
        linear.weight.data.neg_()  # which PyTorch does not count as a change
        assert torch.equal(linear(x, is_first_microbatch=False), first)
        assert torch.equal(linear(x, is_first_microbatch=True), -first)
        with torch.no_grad():
            linear.weight.neg_()
        assert torch.equal(linear(x, is_first_microbatch=False), first)


@pytest.mark.parametrize("checkpoint", [None, "reentrant", "octavo"])
@pytest.mark.parametrize(
    ("recipe", "dtype"), [(None, torch.float32), (None, torch.float16), ("current", torch.bfloat16)]
)
def test_weight_gradients_go_to_main_grad_and_the_first_replaces_it(fp8_device, recipe, dtype, checkpoint):
    layer = new_layer(fp8_device, fuse_qkv_params=True, fuse_wgrad_accumulation=True).to(dtype)
    matrices = [weight for weight in layer.parameters() if weight.dim() == 2]
    for weight in matrices:
        weight.main_grad = torch.full_like(weight, 7, dtype=torch.float32)
    matrices[0].grad_added_to_main_grad = False
    expected = accumulated(new_layer(fp8_device, fuse_qkv_params=True).to(dtype), RECIPES.get(recipe), [None] * 3)
    ours = accumulated(layer, RECIPES.get(recipe), [True, False, None], CHECKPOINTS.get(checkpoint))
    assert_close(ours, expected, 2 * torch.finfo(dtype).eps)
    assert matrices[0].grad_added_to_main_grad
    assert [weight.grad is None for weight in matrices] == [False, True, True, True]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("fp8", [False, True])
def test_torch_autocast_computes_narrowly_and_keeps_the_parameters_wide(fp8_device, dtype, fp8):
    layer, x = new_layer(fp8_device).float(), batch(0, fp8_device).float()
    expected = outcome(layer, dict(layer.named_parameters()), [x])
    run = torch.autocast(fp8_device, dtype)(te.autocast(fp8)(layer.__call__))
    ours = outcome(run, dict(layer.named_parameters()), [x])
    assert ours.pop("output 0").dtype == dtype
    assert {value.dtype for value in ours.values()} == {torch.float32}
    assert_close(ours, {name: expected[name] for name in ours}, 0.25 if fp8 else 0.02)


@pytest.mark.parametrize("autocast_inside", [False, True])
def test_torch_compile_runs_the_layers_as_they_are(fp8_device, autocast_inside):
    def state(compile_):
        layer = new_layer(fp8_device)

        def run(x):
            with te.autocast(recipe=DELAYED) if autocast_inside else contextlib.nullcontext():
                return te.checkpoint(layer, layer(x * 2) * 0.5) * 2

        return train(layer, range(3), compile_(run))

    torch.compiler.reset()
    backend = "inductor" if fp8_device == "cuda" else "aot_eager"
    assert differing(state(functools.partial(torch.compile, backend=backend)), state(lambda run: run)) == []


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_cuda_graph_on_a_side_stream_repeats_the_eager_steps(fp8_device, recipe):
    if fp8_device != "cuda":
        pytest.skip("graphs are a GPU's")

    def state(is_graphed):
        layer, x = new_layer("cuda"), batch(0, "cuda")
        angles, optimizer = te.RotaryPositionEmbedding(16)(8), torch.optim.SGD(layer.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            for first in (True, False):
                with te.autocast(recipe=RECIPES[recipe]):
                    y = layer(x if first else -x, rotary_pos_emb=angles, is_first_microbatch=first)
                y.float().square().mean().backward()
            optimizer.step()

        step()
        if is_graphed:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
                step()
        for index in range(1, 6):
            x.copy_(batch(index, "cuda"))
            graph.replay() if is_graphed else step()
        return layer.state_dict()

    with torch.cuda.stream(torch.cuda.Stream()):
        assert differing(state(True), state(False)) == []


def test_fp8_keeps_less_for_the_backward_pass_than_bf16(fp8_device):
    def kept_bytes(fp8):
        layer, kept = new_layer(fp8_device, attn_input_format="bshd"), {}

        def keep(tensor):
            kept[tensor.data_ptr()] = tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), te.autocast(fp8):
            layer(torch.randn(16, 64, 32).to(fp8_device, torch.bfloat16).requires_grad_())
        return sum(kept.values())

    assert kept_bytes(True) < 0.8 * kept_bytes(False)
