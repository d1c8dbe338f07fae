"""However a layer is called within an activation checkpoint, the result is that of a run without one, or an error."""

import functools
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.distributed._composable import checkpoint as composable_checkpoint

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling
from plain_layers import randomized
from test_pytorch_training import CHECKPOINTS

RECIPE = DelayedScaling(amax_history_len=1)  # so that every update changes the scales


def directly(run, *inputs):
    return run(*inputs)


def outcome(device, step, checkpoint):
    """The gradients and the scaling state after three steps. `step(checkpoint, layer, x)` gives the losses of one."""
    torch.manual_seed(0)
    layer, found = randomized(te.Linear(16, 16, device=device)), {}
    for index in range(3):
        layer.zero_grad()
        x = (torch.randn(8, 16) * (1 + index)).to(device).requires_grad_()
        for loss in step(checkpoint, layer, x):
            loss.backward()
        found |= {f"x {index}": x.grad, f"weight {index}": layer.weight.grad}
        with torch.no_grad():
            layer.weight.mul_(0.9)
    return found | {"state": layer.get_extra_state()}


def assert_unchanged(device, step, checkpoint):
    """A reentrant checkpoint adds up a weight's gradients in another order."""
    torch.testing.assert_close(outcome(device, step, checkpoint), outcome(device, step, directly), rtol=1e-5, atol=1e-4)


def in_fp8(layer, x, **options):
    with te.autocast(recipe=RECIPE):
        return layer(x, **options)


def in_two_autocasts(checkpoint, layer, x):
    return [checkpoint(lambda x: in_fp8(layer, 3 * in_fp8(layer, x).sin()), x).sin().sum()]


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_one_layer_in_two_autocasts(fp8_device, way):
    assert_unchanged(fp8_device, in_two_autocasts, CHECKPOINTS[way])


@pytest.mark.parametrize("inner", CHECKPOINTS)
@pytest.mark.parametrize("outer", CHECKPOINTS)
def test_two_autocasts_in_nested_checkpoints(fp8_device, outer, inner):
    def nested(run, x):
        return CHECKPOINTS[outer](lambda x: CHECKPOINTS[inner](run, x) * 1, x)

    assert_unchanged(fp8_device, in_two_autocasts, nested)


@pytest.mark.parametrize("together", [1, 300])
@pytest.mark.parametrize("way", CHECKPOINTS)
def test_300_calls_of_one_layer(fp8_device, way, together):
    def step(checkpoint, layer, x):
        def run(x, first):
            return sum(in_fp8(layer, x * (1 + call / 300)).sin() for call in range(first, first + together)) / 300

        return [sum(checkpoint(functools.partial(run, first=first), x) for first in range(0, 300, together)).sum()]

    assert_unchanged(fp8_device, step, CHECKPOINTS[way])


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_graph_may_run_backward_twice(fp8_device, way):
    def step(checkpoint, layer, x):
        [loss] = in_two_autocasts(checkpoint, layer, x)
        loss.backward(retain_graph=True)
        return [loss]

    assert_unchanged(fp8_device, step, CHECKPOINTS[way])


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_weight_that_was_cast_again_before_the_backward_pass(fp8_device, way):
    def step(checkpoint, layer, x):
        runs = [functools.partial(in_fp8, layer, is_first_microbatch=first) for first in (True, False, True)]
        return [checkpoint(run, x).sin().sum() for run in runs]

    assert_unchanged(fp8_device, step, CHECKPOINTS[way])


def with_a_call_under_no_grad(checkpoint, layer, x):
    def run(x):
        with torch.no_grad():
            target = layer(50 * x)
        return layer(x) * target.sin()

    with te.autocast(recipe=RECIPE):
        return [checkpoint(run, x).sum()]


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_call_under_no_grad_changes_no_scale_in_silence(fp8_device, way):
    if way != "reentrant":
        return assert_unchanged(fp8_device, with_a_call_under_no_grad, CHECKPOINTS[way])
    with pytest.raises(RuntimeError, match=r"under no_grad in a reentrant checkpoint.*te\.checkpoint"):
        outcome(fp8_device, with_a_call_under_no_grad, CHECKPOINTS[way])
    return None


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_checkpoint_under_no_grad_changes_no_scale(fp8_device, way):
    def step(checkpoint, layer, x):
        with torch.no_grad():
            checkpoint(functools.partial(in_fp8, layer), (50 * x).requires_grad_())
        return [in_fp8(layer, x).sin().sum()]

    assert_unchanged(fp8_device, step, CHECKPOINTS[way])


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_call_in_inference_mode_is_not_recomputed_without_fp8(fp8_device, way):
    def step(checkpoint, layer, x):
        def run(x):
            with torch.inference_mode():
                target = layer(x)
            return layer(x) * target.clone()

        with te.autocast(recipe=RECIPE):
            return [checkpoint(run, x).sum()]

    with pytest.raises(RuntimeError, match="no_grad in place of inference_mode"):
        outcome(fp8_device, step, CHECKPOINTS[way])


class Recomputed(torch.autograd.Function):
    """As Megatron and DeepSpeed write theirs."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(context, run, x):
        context.run = run
        context.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(context, grad):
        x = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            context.run(x).backward(grad)
        return None, x.grad


class RecomputedWithoutContext(Recomputed):
    @staticmethod
    def forward(run, x):
        return run(x)

    @staticmethod
    def setup_context(context, inputs, output):
        context.run = inputs[0]
        context.save_for_backward(inputs[1])


def test_another_librarys_checkpoint_is_exact_or_refused(fp8_device):
    assert_unchanged(fp8_device, in_two_autocasts, Recomputed.apply)
    with pytest.raises(RuntimeError, match="cannot follow"):
        outcome(fp8_device, in_two_autocasts, RecomputedWithoutContext.apply)


def test_a_composable_checkpoint(fp8_device):
    class Wrapper(nn.Module):
        def forward(self, x):
            return self.run(x)

    def checkpoint(run, x):
        wrapper = Wrapper()
        wrapper.run = run
        return composable_checkpoint(wrapper)(x)

    if hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"):
        assert_unchanged(fp8_device, in_two_autocasts, checkpoint)
    else:
        with pytest.raises(RuntimeError, match="cannot follow"):
            outcome(fp8_device, in_two_autocasts, checkpoint)


@pytest.mark.parametrize("hook_stays", ["first pass", "recomputation"])
def test_a_hook_that_regroups_the_modules_changes_no_scale(fp8_device, hook_stays):
    def grad(checkpoint):
        torch.manual_seed(0)
        layer = te.TransformerLayer(32, 48, 2, hidden_dropout=0, attention_dropout=0, device=fp8_device)
        for size in (1, 2, 7):
            x = (size * torch.randn(8, 2, 32)).to(fp8_device).requires_grad_()
            with layer.layernorm_mlp.register_forward_hook(lambda *_: None) as hook:
                if hook_stays != "first pass":
                    hook.remove()
                y = checkpoint(functools.partial(in_fp8, layer), x)
            with layer.layernorm_mlp.register_forward_hook(lambda *_: None) as hook:
                if hook_stays == "first pass":
                    hook.remove()
                y.sin().sum().backward()
        return x.grad

    torch.testing.assert_close(grad(CHECKPOINTS["reentrant"]), grad(directly), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_what_is_kept_for_a_recomputation_goes_with_its_graph(fp8_device, way):
    layer, x = te.Linear(16, 16, device=fp8_device), torch.randn(8, 16, device=fp8_device, requires_grad=True)
    gc.disable()
    try:
        with te.autocast(recipe=RECIPE):
            recipe = weakref.ref(te._autocast.current_settings().recipe)
            y = CHECKPOINTS[way](layer, x)
        y.sum().backward()
        del y
        te.autocast(recipe=DelayedScaling(margin=3))  # whose copy is now the one that is kept for reuse
        assert recipe() is None
    finally:
        gc.enable()
