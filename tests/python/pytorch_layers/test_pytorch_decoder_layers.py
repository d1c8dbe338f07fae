"""A converted decoder of transformers runs each branch as one layer, and gives what transformers' own modules give."""

import copy

import pytest
import torch
import transformers

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling
from plain_layers import assert_close, distance, distances

SIZES = {"vocab_size": 51, "hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "use_cache": False}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "pad_token_id": 0}
SIZES |= {"bos_token_id": 1, "eos_token_id": 1}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
    "mistral": {"sliding_window": 9},
    "ministral": {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen2": {},
    "qwen3": {},
    "smollm3": {"no_rope_layers": [1, 0]},
}
LENGTH = 70
PLACES = torch.arange(LENGTH)
BATCHES = {
    "whole": {},
    "padded after": {"attention_mask": torch.tensor([[70], [41], [1]]) > PLACES},
    "padded before": {"attention_mask": torch.tensor([[0], [13], [68]]) <= PLACES},
    "packed": {"position_ids": torch.stack((PLACES % 30, PLACES, PLACES % 69))},
}


def pair_of(family, device, **convert):
    """A model in FP32, and a converted copy in the type that the device's attention kernels take."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | copy.deepcopy(FAMILIES[family]))
    stock = transformers.AutoModelForCausalLM.from_config(config).to(device)
    for name, parameter in stock.named_parameters():
        parameter.data.normal_(float("norm" in name), 0.15)
        parameter.data = parameter.data.bfloat16().float()
    model = copy.deepcopy(stock)
    for parameter in model.parameters() if device == "cuda" else ():
        parameter.data = parameter.data.bfloat16()
    te.convert(model, **convert)
    return stock, model


def results(model, length=LENGTH, seed=0, **batch):
    batch = {name: value.to(model.device) for name, value in batch.items()}
    ids = torch.randint(51, (3, length), generator=torch.Generator().manual_seed(seed)).to(model.device)
    real = batch.get("attention_mask", ids >= 0)
    real = real if real.dim() == 2 else ids >= 0
    out = model(ids, labels=ids.masked_fill(~(real & real.roll(1, 1)), -100), **batch)
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    named = zip(trained, torch.autograd.grad(out.loss, list(trained.values())), strict=True)
    found = {"logits": out.logits[real], "loss": out.loss, **dict(named)}
    return {name: value for name, value in found.items() if not name.endswith("k_proj.bias")}  # which nearly cancels


def tolerance(device):
    return 2e-5 if device == "cpu" else 0.05


@pytest.fixture
def linear_calls(monkeypatch):
    """The converted linear layers that have run by themselves."""
    calls, own = [], te.Linear._project
    monkeypatch.setattr(te.Linear, "_project", lambda layer, *rest: calls.append(layer) or own(layer, *rest))
    return calls


@pytest.mark.parametrize("family", FAMILIES)
def test_padded_and_packed_batches_run_whole_branches(device, family, linear_calls):
    stock, model = pair_of(family, device)
    for seed, batch in enumerate([*BATCHES.values(), *BATCHES.values()]):
        assert_close(results(model, seed=seed, **batch), results(stock, seed=seed, **batch), tolerance(device))
    for seed in range(2):
        assert_close(results(model, 256, seed), results(stock, 256, seed), tolerance(device))
    assert not linear_calls


def test_a_repeated_call_reads_its_own_mask_and_positions(device):
    stock, model = pair_of("qwen3", device)
    for cut in (30, 25, 33):
        batch = {"position_ids": (PLACES % cut + cut).expand(3, -1)}
        assert_close(results(model, **batch), results(stock, **batch), tolerance(device))


def with_hook(model):
    model.model.layers[0].self_attn.k_norm.register_forward_hook(lambda _module, _inputs, y: 2 * y)


def with_hook_on_a_linear_layer(model):
    model.model.layers[1].mlp.up_proj.register_forward_hook(lambda _module, _inputs, y: 2 * y)


def with_another_activation(model):
    model.model.layers[0].mlp.act_fn = torch.nn.ReLU()


def with_another_scale(model):
    model.model.layers[0].self_attn.scaling = 0.02


def with_eager_attention(model):
    model.set_attn_implementation("eager")


def with_cache(model):
    model.config.use_cache = True


@pytest.mark.parametrize(
    "change",
    [
        with_hook,
        with_hook_on_a_linear_layer,
        with_another_activation,
        with_another_scale,
        with_eager_attention,
        with_cache,
    ],
)
def test_a_changed_branch_runs_module_by_module(device, change, linear_calls):
    stock, model = pair_of("qwen3", device)
    results(model)
    for one in (stock, model):
        change(one)
    assert_close(results(model), results(stock), 2 * tolerance(device))
    assert 0 < len(linear_calls) < 14


def test_so_does_attention_under_any_other_mask(device, linear_calls):
    stock, model = pair_of("llama", device)
    causal = PLACES[:, None] >= PLACES
    for mask in ((PLACES != 20).expand(3, -1), (causal | (PLACES < 8)).expand(3, 1, -1, -1)):
        linear_calls.clear()
        assert_close(results(model, attention_mask=mask), results(stock, attention_mask=mask), tolerance(device))
        assert len(linear_calls) == 8


def adapted_pair(device, recipe=None, converts_last=False, **lora):
    peft = pytest.importorskip("peft")
    stock, model = pair_of("qwen3", device, recipe=recipe)
    model = copy.deepcopy(stock).to(model.dtype) if converts_last else model
    options = {"r": 8, "lora_alpha": 4, "target_modules": "all-linear", "init_lora_weights": False} | lora
    stock, model = (peft.get_peft_model(one, peft.LoraConfig(**options)) for one in (stock, model))
    model.load_state_dict(stock.state_dict())
    if converts_last:
        te.convert(model)
    return stock, model


@pytest.mark.parametrize(
    "options",
    [{}, {"converts_last": True}, {"r": 3, "target_modules": ["k_proj", "v_proj", "up_proj"], "use_rslora": True}],
)
def test_adapters_run_within_whole_branches(device, options, linear_calls):
    stock, model = adapted_pair(device, **options)
    for seed in range(2):
        assert_close(results(model, seed=seed), results(stock, seed=seed), tolerance(device))
    ids = PLACES[None].to(device) % 51
    with_adapters = model(ids).logits
    with model.disable_adapter(), stock.disable_adapter():
        assert distance(model(ids).logits, stock(ids).logits) < tolerance(device)
    model.merge_adapter()
    assert distance(model(ids).logits, with_adapters) < tolerance(device)
    assert not linear_calls


@pytest.mark.parametrize("recipe", [DelayedScaling(), Float8CurrentScaling(), Float8BlockScaling()])
@pytest.mark.parametrize("rank", [16, 3])
def test_adapters_in_fp8_are_as_near_as_module_by_module(fp8_device, recipe, rank):
    stock, model = adapted_pair(fp8_device, recipe, r=rank)
    apart, expected = copy.deepcopy(model), results(stock)
    for name, module in apart.named_modules():
        if name.endswith(("o_proj", "down_proj")):
            module.register_forward_hook(lambda *_: None)
    for _ in range(2):
        whole, by_module = (sum(distances(results(one), expected).values()) for one in (model, apart))
        assert 0.1 * by_module < whole < 1.3 * by_module


@pytest.mark.parametrize("options", [{"lora_dropout": 0.5}, {"use_dora": True}, {"rank_pattern": {"k_proj": 4}}])
def test_other_adapters_run_module_by_module(options, linear_calls):
    stock, model = adapted_pair("cpu", **options)
    found = [torch.manual_seed(0) and results(one.train()) for one in (model, stock)]
    assert_close(*found)
    assert linear_calls


def test_a_base_that_trains_beside_its_adapter_gets_its_gradient():
    stock, model = adapted_pair("cpu")
    results(model)
    assert_close(results(model.requires_grad_()), results(stock.requires_grad_()))


def test_a_patched_class_is_not_passed_over(monkeypatch):
    stock, model = pair_of("qwen2", "cpu")
    monkeypatch.setattr(type(stock.model.norm), "forward", lambda norm, x: x.tanh() * norm.weight)
    assert_close(results(model), results(stock))


def test_fp32_weights_keep_their_stream_under_autocast(fp8_device, linear_calls):
    stock, model = pair_of("qwen3", fp8_device, recipe=Float8CurrentScaling())
    expected = results(stock)
    with torch.autocast(fp8_device, torch.bfloat16):
        found = results(model.float())
        states = model(PLACES[None].to(fp8_device) % 51, output_hidden_states=True).hidden_states
    assert {state.dtype for state in states} == {torch.float32}
    assert 0.01 < distance(found["logits"], expected["logits"]) < 0.2


def test_scales_from_separate_projections_cover_the_joined_one(fp8_device):
    def trained(**options):
        stock, model = pair_of("qwen2", fp8_device, recipe=DelayedScaling(), **options)
        for one in (stock, model):
            one.model.layers[0].self_attn.v_proj.weight.data *= 8
        return stock, model

    stock, joined = trained()
    _, apart = trained(skip=["k_proj", "gate_proj"])
    for layer in apart.model.layers:  # each by itself, so with scales of its own
        for linear in (layer.self_attn.k_proj, layer.mlp.gate_proj):
            te.convert(linear, recipe=DelayedScaling())
    results(apart)
    joined.load_state_dict(apart.state_dict())
    assert all(linear._scalers[0].calibrated for linear in joined.modules() if isinstance(linear, te.Linear))
    expected = results(stock)["logits"]
    assert distance(results(joined.eval())["logits"], expected) < 1.3 * distance(
        results(apart.eval())["logits"], expected
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("options", [{}, {"num_items_in_batch": 7}, {"ignore_index": 3}])
def test_the_loss_is_that_of_transformers(device, dtype, options):
    stock, model = pair_of("llama", device)
    labels = torch.randint(51, (3, 9), device=device)
    labels[:, 2:4] = options.get("ignore_index", -100)
    logits = torch.randn(3, 9, 51, device=device, dtype=dtype, requires_grad=True)

    def outcome(one):
        loss = one.loss_function(logits, labels, 51, **options)
        (grad,) = torch.autograd.grad(loss, logits, retain_graph=True)
        (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
        return {"loss": loss, "grad": grad, "curvature": torch.autograd.grad(slope.square().sum(), logits)[0]}

    assert model.loss_function is not stock.loss_function
    assert_close(outcome(model), outcome(stock), 2e-5 if dtype == torch.float32 else 4e-3)


def test_a_label_outside_the_vocabulary_is_an_error():
    _, model = pair_of("llama", "cpu")
    with pytest.raises(RuntimeError, match="outside the vocabulary"):
        model(PLACES[None, :9], labels=PLACES[None, :9] + 45)
