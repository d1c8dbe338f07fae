"""The health figures of a run, against PyTorch's own casts."""

import pytest
import torch
from transformers import LlamaConfig

from emulation import E4M3, cast_blocks, gated
from model_tools import save_random_model
from runs import curve, health, weights

CONFIG = LlamaConfig(hidden_size=64, intermediate_size=160, num_hidden_layers=2, num_attention_heads=2)
TEXT = "Zoë counted seven lanterns by the weir, and forgot three."


@pytest.fixture
def one_row(octavo, fp8_device, tmp_path):
    """The model in PyTorch, the ids of the one row that it trains on, and a way to get a step's health."""
    model = save_random_model(CONFIG, tmp_path / "model")
    (tmp_path / "rows.jsonl").write_text(f'{{"text": "{TEXT}"}}\n', encoding="utf-8")
    ids = torch.tensor([octavo.json("tokenize", "--model", tmp_path / "model", input=TEXT)["ids"]])

    def measure(*flags):
        data = ["--model", tmp_path / "model", "--data", tmp_path / "rows.jsonl", "--seq", 96, "--batch", 1]
        octavo(
            "train",
            *data,
            "--steps",
            1,
            "--lr",
            0,
            "--guard",
            "warn",
            "--device",
            fp8_device,
            *flags,
            "--out",
            tmp_path / "run",
        )
        return health(tmp_path / "run")[0]

    return model, ids, measure


def mlp_input(model, ids):
    seen = []
    model.model.layers[0].mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].detach()))
    model(ids)
    return seen[0]


def rounded(x, margin):
    scale = 448 * 2.0**-margin / x.abs().max()
    return (x * scale).to(E4M3).float() / scale


@pytest.mark.parametrize("margin", [0, 13])
@pytest.mark.parametrize("recipe", ["delayed", "current"])
def test_figures_match_pytorchs_casts(one_row, recipe, margin):
    model, ids, measure = one_row
    measured = measure("--recipe", recipe, "--margin", margin, "--bf16-layers", "self_attn", "--recompute")
    mlp, x = model.model.layers[0].mlp, mlp_input(model, ids)
    up, down = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]).detach(), mlp.down_proj.weight.detach()
    activated = gated(torch.nn.functional.silu, rounded(x, margin) @ rounded(up, margin).T)
    for name, tensor in (("up.weight", up), ("down.weight", down), ("up.input", x), ("down.input", activated)):
        figures = measured["tensors"][f"layers.0.{name}"]
        assert figures["amax"] == pytest.approx(tensor.abs().max().item(), rel=0.05)
        assert figures["scale"] * figures["amax"] == pytest.approx(448 * 2.0**-margin, rel=2e-3)
        assert figures["flushed"] == pytest.approx(
            (rounded(tensor, margin)[tensor != 0] == 0).float().mean().item(), abs=0.015
        )
        assert figures["saturated"] == 0
    exact = gated(torch.nn.functional.silu, x @ up.T) @ down.T
    errors = (rounded(activated, margin) @ rounded(down, margin).T - exact).norm(dim=1) / exact.norm(dim=1)
    assert measured["layers"].keys() == {"layers.0.mlp", "layers.1.mlp"}
    assert measured["layers"]["layers.0.mlp"] == pytest.approx(errors.mean().item(), rel=0.06)


def test_blocks_flush_only_beside_an_outlier(one_row, tmp_path):
    model, _, measure = one_row
    down = model.model.layers[1].mlp.down_proj.weight.data
    down[0, 130] = 2.0**14
    model.save_pretrained(tmp_path / "model")
    figures = measure("--recipe", "block")["tensors"]["layers.1.down.weight"]
    codes = cast_blocks(down, 128)[0].float().flatten(1)[:, : down.shape[1]]
    assert 0.05 < figures["flushed"] == pytest.approx((codes == 0).float().mean().item(), abs=1e-3)
    assert (figures["amax"], figures["scale"]) == (pytest.approx(2**14, rel=1e-3), pytest.approx(2**-6, rel=1e-3))


def test_saturation_is_counted_under_a_stale_scale(octavo, fp8_device, one_row, tmp_path):
    # One step at this rate moves every weight by 0.5, far beyond the scale that it had.
    model, _, measure = one_row
    figures = measure("--lr", 0.5, "--warmup", 1, "--final-lr-share", 1)["tensors"]["layers.0.down.weight"]
    after = type(model).from_pretrained(tmp_path / "run/model").model.layers[0].mlp.down_proj.weight
    before = model.model.layers[0].mlp.down_proj.weight
    assert figures["scale"] == pytest.approx(448 / before.abs().max().item(), rel=1e-3)
    assert (
        0.5
        < figures["saturated"]
        == pytest.approx((after.abs() * figures["scale"] > 464).float().mean().item(), abs=0.01)
    )


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--recipe", "current", "--dropout", 0.1],
        ["--recipe", "block", "--accumulate", 2],
        ["--recompute-mlp", "--label-smoothing", 0.1],
    ],
)
def test_measuring_changes_no_result(octavo, fp8_device, small_run, tmp_path, flags):
    for every in (0, 2):
        octavo(
            *small_run,
            *flags,
            "--head-precision",
            "fp8",
            "--steps",
            6,
            "--device",
            fp8_device,
            "--deterministic",
            "--health-every",
            every,
            "--out",
            tmp_path / str(every),
        )
    assert (curve(tmp_path / "0"), weights(tmp_path / "0")) == (curve(tmp_path / "2"), weights(tmp_path / "2"))
    assert not (tmp_path / "0/health.jsonl").exists()
    lines = health(tmp_path / "2")
    assert [line["step"] for line in lines] == [1, 2, 4, 6]
    assert all(0.002 < error < 0.1 for line in lines for error in line["layers"].values())
    assert len(lines[-1]["layers"]) == 5
    assert {f"{linear}.{part}" for linear in ("layers.1.qkv", "head") for part in ("weight", "input", "grad")} < lines[
        -1
    ]["tensors"].keys()


@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_under_lora_the_error_is_that_of_the_activations(one_row, recipe):
    measured = one_row[2]("--lora-rank", 4, "--recipe", recipe)
    assert all(0.02 < error < 0.06 for error in measured["layers"].values())
    assert not any(name.endswith(".weight") for name in measured["tensors"])
