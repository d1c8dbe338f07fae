"""quantized_model_init, the tensors that it makes, and calibration."""

import copy
import gc
import io

import pytest
import torch

import emulation
import octavo.pytorch as te
from octavo.pytorch.quantization import FP8GlobalStateManager
from plain_layers import RECIPES, Plain, assert_close, distance, future, outcome, randomized

BLOCK = {"hidden_dropout": 0, "attention_dropout": 0, "fuse_qkv_params": True, "attn_input_format": "bshd"}
MAKERS = {
    "Linear": lambda **place: te.Linear(144, 160, **place),
    "odd Linear": lambda **place: te.Linear(144, 21, **place),
    "LayerNormLinear": lambda **place: te.LayerNormLinear(144, 32, **place),
    "LayerNormMLP": lambda **place: te.LayerNormMLP(144, 70, activation="swiglu", **place),
    "TransformerLayer": lambda **place: te.TransformerLayer(144, 64, 4, qkv_weight_interleaved=False, **BLOCK, **place),
    "ops.Linear": lambda **place: te.ops.Linear(144, 32, **place),
}

pytestmark = pytest.mark.usefixtures("seeded")


def in_fp8(make, name="delayed", **place):
    with te.quantized_model_init(recipe=RECIPES[name]):
        return make(**place)


def rounded(weight, name):
    if name == "block":
        codes, scales = emulation.cast_blocks(weight, 128)
        return (codes.float() * scales[..., None]).flatten(1)[:, : weight.shape[1]]
    codes, inverse = emulation.Scale(emulation.E4M3, {"history": 1, "margin": 0, "recipe": "current"}).cast(weight)
    return codes.float() * inverse


@pytest.mark.parametrize("name", ["current", "block"])
def test_a_weight_is_rounded_as_its_recipe_rounds(device, name):
    weight = torch.randn(200, 300) * torch.logspace(-3, 1, 300)
    weight[0, 0] = 64  # which BF16 holds, as it does the amax of every scale
    layer = in_fp8(lambda: te.Linear(300, 200, init_method=lambda w: w.copy_(weight), device=device), name)
    assert isinstance(layer.weight, te.QuantizedTensor)
    assert isinstance(layer.weight, torch.nn.Parameter)
    assert type(layer.bias) is torch.nn.Parameter
    assert (layer.weight.dequantize().cpu() != rounded(weight, name)).float().mean() < 1e-4  # ties may part


@pytest.mark.parametrize("name", [None, "current", "block"])
@pytest.mark.parametrize("kind", MAKERS)
def test_layers_compute_what_they_would_from_the_rounded_weights(fp8_device, kind, name):
    ours, usual = in_fp8(MAKERS[kind], name or "current", device=fp8_device), MAKERS[kind](device=fp8_device)
    for weight in randomized(usual).parameters():
        weight.data.view(-1)[0] = 448 / 512  # so that both have a scale that is exact, and no later value rounds apart
    ours.load_state_dict(usual.state_dict())
    usual.load_state_dict(ours.state_dict())
    x = torch.randn(2, 9, 144, device=fp8_device)
    for _ in range(2):  # the second call takes the shortcut
        run = te.autocast(name is not None, recipe=RECIPES.get(name))
        assert_close(*(outcome(run(layer), dict(layer.named_parameters()), [x]) for layer in (ours, usual)))


@pytest.mark.parametrize("changes", [{}, {"fuse_qkv_params": False}])
@pytest.mark.parametrize("name", RECIPES)
def test_a_model_learns_with_master_weights_and_resumes_exactly(fp8_device, name, changes):
    def new():
        torch.manual_seed(0)
        options = BLOCK | changes | {"params_dtype": torch.bfloat16, "device": fp8_device}
        model = in_fp8(lambda: te.TransformerLayer(32, 64, 2, **options), name)
        return model, te.optimizers.FusedAdam(model.parameters(), 2e-3, master_weights=True)

    def train(model, optimizer, steps):
        for _ in range(steps):
            with te.autocast(recipe=RECIPES[name]):
                loss = (te.checkpoint(model, x, is_first_microbatch=True) - x.roll(1, -1)).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    x = torch.randn(2, 8, 32, device=fp8_device).bfloat16()
    first, second, file = new(), new(), io.BytesIO()
    losses = list(train(*first, 30))
    assert losses[-1] < 0.4 * losses[0]
    torch.save([one.state_dict() for one in first], file)
    for one, state in zip(second, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True):
        one.load_state_dict(state)
    assert list(train(*second, 3)) == list(train(*first, 3))
    scalers = first[0].layernorm_mlp._scalers
    assert name != "delayed" or all(len(scaler.calibrated) == 2 for scaler in scalers)


def bytes_alive():
    gc.collect()
    tensors = [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter) and not one.is_sparse]
    return sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in tensors}.values())


@pytest.mark.parametrize("name", [None, *RECIPES])
def test_a_weight_takes_one_byte_even_between_the_passes(fp8_device, name):
    x, saved = torch.randn(4, 1024, device=fp8_device, dtype=torch.bfloat16, requires_grad=True), []
    before = bytes_alive()
    layer = in_fp8(lambda: te.Linear(1024, 1024, params_dtype=torch.bfloat16, device=fp8_device), name or "current")
    keep = torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one) or one, lambda one: one)
    with keep, te.autocast(name is not None, recipe=RECIPES.get(name)):
        y = layer(x, is_first_microbatch=True)
    assert 2**20 <= bytes_alive() - before < 1.1 * 2**20
    y.sum().backward()
    assert distance(x.grad, layer.weight.float().sum(0).expand(4, -1)) < 0.01


@pytest.mark.parametrize("name", ["current", "block"])
def test_it_behaves_as_a_tensor(device, name):
    layer = in_fp8(MAKERS["Linear"], name, device=device)
    layer.weight.data[0, 0] = 448 / 512  # the amax, so that the product below moves the scale by a power of two
    weight, values = layer.weight, layer.weight.detach().dequantize()
    assert torch.equal(weight.t()[3:40:2] * 2, values.t()[3:40:2] * 2)
    assert "Float8Tensor" in repr(weight)
    with torch.inference_mode():
        assert torch.equal(weight.reshape(-1)[5:].to(torch.float64), values.reshape(-1)[5:].double())
    twin = copy.deepcopy(layer)
    with torch.no_grad():
        weight[:16].mul_(4)
        values[:16] *= 4
    assert distance(weight.dequantize(), values) < 0.01
    assert distance(twin.weight.dequantize(), values) > 0.3
    assert isinstance(twin.weight, torch.nn.Parameter)

    with pytest.raises(ValueError, match="to shard one"):
        weight.data = torch.empty(0)
    layer.bfloat16()
    assert layer.weight is weight
    assert (weight.dtype, weight._data.dtype, weight.requires_grad) == (torch.bfloat16, torch.uint8, True)
    codes = weight._data.clone(), weight._scale_inv.clone()
    layer.load_state_dict({key: value + 0 for key, value in layer.state_dict().items()})
    assert torch.equal(weight.float(), te.Float8Tensor(type(weight.codes)(*codes), torch.float32).float())


def test_a_layer_from_the_meta_device_gets_fp8_weights_and_keeps_its_first_values():
    with te.fp8_model_init(preserve_high_precision_init_val=True):
        assert FP8GlobalStateManager.with_fp8_parameters()
        layer = te.GroupedLinear(2, 32, 16, device="meta", init_method=torch.nn.init.orthogonal_)
        with te.fp8_model_init(False):
            assert type(te.Linear(4, 4).weight) is torch.nn.Parameter
    layer.reset_parameters()
    initial = layer.weight1.get_high_precision_init_val()
    assert distance(initial @ initial.T, torch.eye(16)) < 1e-5 < distance(layer.weight1.float(), initial) < 0.05
    layer.weight1.data.zero_()
    assert not hasattr(layer.weight1, "get_high_precision_init_val")


def test_a_weight_that_is_not_finite_shows_in_the_output(fp8_device):
    for name in ("current", "block"):
        layer = in_fp8(MAKERS["Linear"], name, device=fp8_device)
        layer.weight.data[0, 0] = torch.inf
        with te.autocast(recipe=RECIPES[name]):
            assert not layer(torch.ones(2, 144, device=fp8_device)).isfinite().all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_calibration_computes_without_fp8_and_sets_the_scales_of_inference(fp8_device, mode):
    options = BLOCK | {"num_attention_heads": 2}
    layer = randomized(te.TransformerLayer(32, 48, device=fp8_device, **options)).eval()
    plain, exact = Plain(layer, options, "delayed", fp8_device), Plain(layer, options)
    batches, amaxes, linear = torch.randn(2, 3, 6, 32), {}, exact.linear

    def watched(x, prefix, *rest, **others):
        amaxes[prefix] = max(amaxes.get(prefix, 0), x.abs().max().item())
        return linear(x, prefix, *rest, **others)

    exact.linear = watched
    with mode():
        layer(batches[0].to(fp8_device))  # which leaves a shortcut
        for x in batches:
            with te.autocast(False, calibrating=True, recipe=RECIPES["delayed"]):
                assert FP8GlobalStateManager.is_fp8_calibration()
                assert distance(layer(x.to(fp8_device)), exact.transformer(x, future(6))) < 1e-5
        plain.transformer(x, future(6))
        for prefix, scales in plain.scales.items():
            scales[0].fit(amaxes[prefix])
        with te.autocast(recipe=RECIPES["delayed"]):
            ours = layer(x.to(fp8_device))
        assert distance(ours, plain.transformer(x, future(6))) < 1e-4


def test_the_state_manager_follows_the_innermost_autocast():
    assert not FP8GlobalStateManager.is_fp8_enabled()
    with te.autocast(recipe=RECIPES["block"], amax_reduction_group="group"):
        assert (FP8GlobalStateManager.get_fp8_recipe(), FP8GlobalStateManager.get_fp8_group()) == (
            RECIPES["block"],
            "group",
        )
        with te.distributed.activation_recompute_forward(True, True):
            assert te.distributed.is_fp8_activation_recompute_enabled()
            assert te.distributed.in_fp8_activation_recompute_phase()
        with te.autocast(False):
            assert FP8GlobalStateManager.AUTOCAST_DEPTH == 2
            assert not FP8GlobalStateManager.is_fp8_enabled()
        assert FP8GlobalStateManager.is_fp8_enabled()
        assert not te.distributed.is_fp8_activation_recompute_enabled()
