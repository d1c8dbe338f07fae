"""Accelerate, the Trainer, PEFT and Lightning train in FP8 through their own switches."""

import functools
import os

import pytest
import torch

import framework_runs
import octavo.pytorch as te
from framework_runs import STEPS, assert_follows, gemms, whole_and_resumed
from plain_layers import RECIPES, distance


@pytest.fixture(scope="module")
def in_worker(tmp_path_factory):
    with framework_runs.workers(1, tmp_path_factory) as workers:
        yield lambda *job: workers(*job)[0]


def forget_accelerator():
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)


def run(name, *args, **options):
    forget_accelerator()
    return framework_runs.run(name, *args, **options)


def three_runs(_, name, folder):
    return run(name, folder / "fp32", "--fp32"), *whole_and_resumed(functools.partial(run, name), folder)


# Each of two layers has seven GEMMs, six if its MLP runs whole, and four if its attention does too. The head has one.
# Under PEFT no gradient passes the first three, which are frozen.
@pytest.mark.parametrize(
    ("name", "gemms"), [("accelerate", [13]), ("trainer", [9]), ("lightning", [15]), ("peft", [13, 10])]
)
def test_an_unchanged_script_trains_in_fp8_and_resumes(in_worker, name, gemms, tmp_path):
    fp32, fp8, resumed = in_worker(three_runs, name, tmp_path)
    assert_follows(fp8, fp32, *gemms)
    if name == "trainer":  # it loads a checkpoint before the layers are converted, so the scales are calibrated anew
        assert resumed == pytest.approx(fp8.losses[STEPS // 2 :], rel=0.02)
    else:
        assert resumed == fp8.losses[STEPS // 2 :]


def loss_of_merged(_, folder):
    import toy
    import transformers

    losses = run("peft", folder / "longer", steps=STEPS + 1).losses
    run("peft", folder / "shorter")
    ids = toy.batch(STEPS)
    return transformers.LlamaForCausalLM.from_pretrained(folder / "shorter/merged")(ids, labels=ids).loss.item(), losses


def test_the_merged_model_is_a_plain_one_that_has_learned(in_worker, tmp_path):
    merged, losses = in_worker(loss_of_merged, tmp_path)
    assert merged == pytest.approx(losses[-1], rel=0.02)


def merge(_, kind, options):
    import peft
    import transformers

    torch.manual_seed(0)
    if kind == "own":
        model = torch.nn.Sequential(te.Linear(32, 48), torch.nn.ReLU(), te.Linear(48, 32, bias=False))
    else:
        linear = torch.nn.Linear if kind == "converted" else lambda a, b: transformers.Conv1D(b, a)
        model = torch.nn.Sequential(linear(32, 48), torch.nn.ReLU(), linear(48, 32))
        te.convert(model)
    x = torch.randn(5, 32)
    before = model(x)
    config = peft.LoraConfig(target_modules=["0", "2"], init_lora_weights=False, **options)
    model = peft.get_peft_model(model, config)
    gemms.clear()
    with te.autocast(recipe=RECIPES["current"]):
        model(x).sum().backward()
    assert gemms == {"forward": 2, "backward": 1}  # nothing before the first layer needs a gradient
    adapted, merged = model(x), model.merge_and_unload()
    assert isinstance(merged[0], te.Linear)
    assert distance(before, adapted) > 0.1
    assert distance(merged(x), adapted) < 1e-5


@pytest.mark.parametrize(
    ("kind", "options"),
    [("own", {}), ("own", {"use_dora": True}), ("converted", {}), ("converted", {"use_dora": True}), ("conv1d", {})],
)
def test_peft_merges_into_the_layers(in_worker, kind, options):
    in_worker(merge, kind, options)


def convert_with_lightning(_):
    from lightning.fabric.plugins import TransformerEnginePrecision

    plugin = TransformerEnginePrecision(weights_dtype=torch.float32, recipe={"fp8_format": "E4M3", "interval": 1})
    converted = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    te.convert(converted, skip=["1"])
    for model in (torch.nn.Sequential(te.Linear(16, 16), torch.nn.Linear(16, 16)), converted):
        assert type(plugin.convert_module(model)[1]) is torch.nn.Linear


def test_lightning_leaves_a_model_that_has_fp8_layers_already(in_worker):
    in_worker(convert_with_lightning)


def fit_in_bf16(_, precision):
    import lightning
    import with_lightning

    gemms.clear()
    module = with_lightning.Module()
    trainer = lightning.Trainer(precision=precision, max_steps=STEPS, logger=False, enable_checkpointing=False)
    trainer.fit(module, range(STEPS))
    return framework_runs.Run(module.losses, gemms["forward"], gemms["backward"])


def test_lightnings_short_switch_follows_its_bf16_weights(in_worker):
    assert_follows(in_worker(fit_in_bf16, "transformer-engine"), in_worker(fit_in_bf16, "bf16-true"), 15)


def prepare_tied_and_frozen(_):
    from accelerate import Accelerator

    forget_accelerator()
    model = torch.nn.Sequential(torch.nn.Embedding(32, 16), torch.nn.Linear(16, 16), torch.nn.Linear(16, 32))
    model[2].weight = model[0].weight
    model[1].requires_grad_(False)
    model, _ = Accelerator(mixed_precision="fp8").prepare(model, torch.optim.SGD(model.parameters()))
    assert [type(layer) for layer in model[1:]] == [te.Linear] * 2
    assert model[2].weight is model[0].weight
    assert not model[1].weight.requires_grad


def test_accelerate_keeps_weights_tied_and_frozen(in_worker):
    in_worker(prepare_tied_and_frozen)
