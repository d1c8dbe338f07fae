"""The guard: its alarms, its ladder, and what survives a resume."""

import functools
import json
import math
import random
import shutil

import pytest
from safetensors.torch import load_file

from model_tools import edit_tensors
from runs import alarms, curve, metrics, read_log, saved_steps, weights


@pytest.fixture(scope="module")
def base(octavo, small_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("base")
    octavo(*small_run, "--steps", 150, "--lr", 3e-3, "--precision", "bf16", "--out", out)
    return out / "model"


@pytest.fixture
def edited(base, tmp_path):
    """A copy of the base model, after a function has changed its tensors."""

    def make(change):
        folder = shutil.copytree(base, tmp_path / "edited")
        tensors = {
            name.removeprefix("model."): value.clone() for name, value in load_file(base / "model.safetensors").items()
        }
        change(tensors)
        edit_tensors(
            folder / "model.safetensors",
            {(name if "lm_head" in name else "model." + name): value for name, value in tensors.items()},
        )
        return folder

    return make


def outlier_in_weights(layer):
    """Huge weights on dead channels: nothing to BF16, but they take all of FP8's range."""

    def change(tensors):
        for name in ("gate", "up"):
            tensors[f"layers.{layer}.mlp.{name}_proj.weight"][::128] = 0
        tensors[f"layers.{layer}.mlp.down_proj.weight"][0, ::128] = 1e6

    return change


@pytest.fixture
def tuning(corpus, fp8_device):
    return [
        "--data",
        corpus / "train.txt",
        "--valid",
        corpus / "valid.txt",
        "--batch",
        4,
        "--seq",
        32,
        "--device",
        fp8_device,
    ]


@pytest.mark.parametrize("layer", [0, 1])
def test_an_outlier_damages_an_unguarded_run_and_a_guarded_one_recovers(octavo, edited, tuning, tmp_path, layer):
    flags = ["train", "--model", edited(outlier_in_weights(layer)), *tuning, "--steps", 30, "--lr", 1e-4]
    bf16 = octavo.json(*flags, "--precision", "bf16", "--out", tmp_path / "bf16")["valid_loss"]
    assert octavo.json(*flags, "--guard", "off", "--out", tmp_path / "off")["valid_loss"] > 1.02 * bf16

    done = octavo(*flags, "--out", tmp_path / "on", "--json")
    result = json.loads(done.stdout)
    assert result["valid_loss"] == pytest.approx(bf16, rel=0.02)
    assert result["precision"] == "fp8"
    assert result["guard"].endswith(f"--bf16-layers {layer}")
    assert f"layers.{layer}.mlp is 100% off" in done.stderr
    first, second = alarms(tmp_path / "on")
    assert first["layers"] == second["layers"] == [str(layer)]
    assert f"layers.{layer}.down.weight" in first["tensors"]
    assert first["flags"].startswith("--recipe")
    assert [line["step"] for line in metrics(tmp_path / "on")] == list(range(1, 31))


def test_a_rare_outlier_in_the_swiglu_product_sends_the_run_back_to_a_checkpoint(
    octavo, base, edited, corpus, tuning, tmp_path
):
    [token] = octavo.json("tokenize", "--model", base, input="~")["ids"]

    def change(tensors):
        # Only this token has the first feature, and one channel squares it.
        tensors["embed_tokens.weight"][:, 0] = tensors["layers.0.self_attn.o_proj.weight"][0] = 0
        tensors["embed_tokens.weight"][token, 0] = 10
        for name in ("gate", "up"):
            tensors[f"layers.0.mlp.{name}_proj.weight"][0] = 0
            tensors[f"layers.0.mlp.{name}_proj.weight"][0, 0] = 200
        tensors["layers.0.mlp.down_proj.weight"][:, 0] = 0

    lines = (corpus / "train.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    (tmp_path / "text.txt").write_text(
        "".join("~" * (number % 300 == 150) + line for number, line in enumerate(lines)), encoding="utf-8"
    )
    flags = [
        "train",
        "--model",
        edited(change),
        *tuning[2:],
        "--data",
        tmp_path / "text.txt",
        "--epochs",
        1,
        "--lr",
        1e-6,
    ]

    def mean_loss(name, *more):
        octavo(*flags, *more, "--out", tmp_path / name)
        losses = [line["loss"] for line in metrics(tmp_path / name)]
        return sum(losses) / len(losses)

    bf16 = mean_loss("bf16", "--precision", "bf16")
    assert mean_loss("off", "--guard", "off") > 1.1 * bf16
    assert mean_loss("on", "--save-every", 4, "--keep", 1) == pytest.approx(bf16, rel=0.02)
    alarm = alarms(tmp_path / "on")[0]
    assert alarm["layers"] == ["0"]
    assert "layers.0.down.input" in alarm["tensors"]
    assert 0 < alarm["back_to"] < alarm["step"]
    assert curve(tmp_path / "on")[: alarm["back_to"]] == curve(tmp_path / "off")[: alarm["back_to"]] or "cuda" in tuning


def test_actions_survive_a_resume_until_they_are_reset(octavo, edited, tuning, tmp_path):
    flags = [
        "train",
        "--model",
        edited(outlier_in_weights(1)),
        *tuning,
        "--steps",
        12,
        "--precision",
        "fp8",
        "--recipe",
        "delayed",
        "--deterministic",
    ]
    octavo(*flags, "--out", tmp_path / "whole")
    run = tmp_path / "parts"
    assert not octavo.json(*flags, "--stop-at", 5, "--out", run)["finished"]
    with (run / "events.jsonl").open("a") as log:
        log.write('{"event": "al')
    assert "--reset-guard undoes that" in octavo(*flags, "--resume", "--out", run).stderr
    assert (curve(run), weights(run)) == (curve(tmp_path / "whole"), weights(tmp_path / "whole"))
    assert len(alarms(run)) == 2

    result = octavo.json("train", "--resume", "--reset-guard", "--guard", "warn", "--steps", 14, "--out", run)
    assert "guard" not in result
    assert "back_to" not in alarms(run)[-1]
    assert "guard" not in octavo.json("train", "--resume", "--steps", 15, "--out", run)


@pytest.mark.parametrize(("cause", "rate"), [("non-finite", 3e38), ("loss", 0.3)])
def test_when_bf16_fails_too_the_run_ends_with_a_diagnosis(octavo, base, tuning, tmp_path, cause, rate):
    flags = ["train", "--model", base, *tuning, "--health-every", 0, "--warmup", 0, "--resume", "--out", tmp_path]
    octavo(*flags, "--steps", 50, "--stop-at", 30, "--lr", 1e-4)
    message = octavo.refuses(*flags, "--steps", 50, "--lr", rate, "--recipe", "current", status=1)
    assert "BF16 fails too" in message
    actions = alarms(tmp_path)
    assert {(action["cause"], action["back_to"]) for action in actions} == {(cause, 30)}
    assert actions[-1]["flags"] == "--precision bf16"
    assert read_log(tmp_path / "events.jsonl")[-1]["event"] == "divergence"
    assert saved_steps(tmp_path)[-1] == 30
    assert not (tmp_path / "model").exists()
    assert "guard" not in octavo.json(*flags, "--lr", 1e-4)


@pytest.mark.parametrize("first_steps", [0, 30], ids=["at the start", "after a resume"])
def test_early_damage_is_not_taken_for_the_normal_loss(octavo, base, tuning, tmp_path, first_steps):
    """The loss stays below that of a model that knows nothing, and far above where it began."""
    flags = ["train", "--model", base, *tuning, "--precision", "bf16", "--warmup", 0, "--steps", first_steps + 40]
    flags += ["--resume", "--out", tmp_path]
    if first_steps:
        octavo(*flags, "--lr", 1e-4, "--stop-at", first_steps)
    assert "the loss has left its course" in octavo.refuses(*flags, "--lr", 0.1, status=1)
    assert not (tmp_path / "model").exists()


def test_an_easy_first_batch_is_not_taken_for_the_normal_loss(octavo, base, corpus, fp8_device, tmp_path):
    rng, known = random.Random(0), (corpus / "train.txt").read_text(encoding="utf-8").splitlines()[0].split(" ", 2)
    flags = ["train", "--model", base, "--data", tmp_path / "rows.jsonl", "--seq", 32, "--batch", 1, "--lr", 1e-6]
    flags += ["--device", fp8_device, "--resume"]
    rows = [{"prompt": " ".join(known[:2]), "completion": f" {rng.getrandbits(64):016x}"} for _ in range(16)]

    @functools.cache
    def losses_with(easy):
        chosen = [row | {"completion": " " + known[2]} if at in easy else row for at, row in enumerate(rows)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
        out = tmp_path / "-".join(map(str, easy))
        octavo(*flags, "--steps", 15, "--stop-at", 5, "--out", out)
        octavo(*flags, "--out", out)
        assert alarms(out) == []
        return [line["loss"] for line in metrics(out)]

    easy = range(16)
    while len(easy) > 1:  # looks for the row that the shuffle puts first
        half = easy[: len(easy) // 2]
        easy = half if losses_with(half)[0] < 5 else easy[len(half) :]
    first, *others = losses_with(easy)
    assert 1.5 * first < min(others)


def test_a_run_that_only_warns_keeps_the_checkpoint_from_before_the_damage(octavo, base, tuning, tmp_path):
    flags = [
        "train",
        "--model",
        base,
        *tuning,
        "--steps",
        70,
        "--save-every",
        10,
        "--keep",
        1,
        "--resume",
        "--out",
        tmp_path,
    ]
    octavo(*flags, "--stop-at", 30, "--lr", 1e-4)
    octavo(*flags, "--lr", 1, "--guard", "warn")
    assert {30, 70} <= set(saved_steps(tmp_path))
    assert "loss" in {alarm["cause"] for alarm in alarms(tmp_path)}


def test_a_resume_with_another_loss_raises_no_alarm(octavo, base, tuning, tmp_path):
    flags = ["train", "--model", base, *tuning, "--steps", 130, "--resume", "--out", tmp_path]
    octavo(*flags, "--stop-at", 40)
    octavo(*flags, "--stop-at", 45, "--label-smoothing", 0.1)
    octavo(*flags)
    assert metrics(tmp_path)[-1]["loss"] > metrics(tmp_path)[39]["loss"] + 0.5
    assert alarms(tmp_path) == []


def test_samples_that_are_not_finite_climb_the_ladder(octavo, base, fp8_device, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "The miller", "answer": " counted three pears"}\n' * 2)
    flags = [
        "--objective",
        "grpo",
        "--reward",
        "chrf",
        "--data",
        tmp_path / "rows.jsonl",
        "--max-tokens",
        8,
        "--steps",
        9,
        "--lr",
        3e38,
    ]
    assert "BF16 fails too" in octavo.refuses(
        "train", "--model", base, *flags, "--device", fp8_device, "--out", tmp_path / "run", status=1
    )


def test_a_very_short_run_cannot_explode_unnoticed(octavo, small_run, tmp_path):
    assert "has diverged" in octavo.refuses(
        *small_run, "--steps", 8, "--lr", 30, "--warmup", 0, "--out", tmp_path, status=1
    )


def test_a_broken_layer_is_named_when_steps_are_not_finite(octavo, edited, tuning, tmp_path):
    model = edited(lambda tensors: tensors["layers.1.post_attention_layernorm.weight"].fill_(math.inf))
    octavo.refuses("train", "--model", model, *tuning, "--steps", 10, "--out", tmp_path / "run", status=1)
    assert [alarm["tensors"] for alarm in alarms(tmp_path / "run")[:2]] == [["layers.1.up.input"]] * 2


@pytest.mark.parametrize("lora", [[], ["--lora-rank", 4]])
def test_a_checkpoint_resumes_in_the_other_precision(octavo, base, tuning, tmp_path, lora):
    flags = ["train", "--model", base, *tuning, *lora, "--steps", 18, "--lr", 1e-3]
    octavo(*flags, "--precision", "bf16", "--out", tmp_path / "bf16")
    for precision, stop in (("fp8", 6), ("bf16", 12), ("fp8", 18)):
        result = octavo.json(*flags, "--precision", precision, "--stop-at", stop, "--resume", "--out", tmp_path / "run")
        assert (result["precision"], result["steps"]) == (precision, stop)
    assert [line["loss"] for line in metrics(tmp_path / "run")] == pytest.approx(
        [line["loss"] for line in metrics(tmp_path / "bf16")], rel=0.03
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_healthy_run_raises_no_alarm(octavo, fp8_device, base, small_run, corpus, tmp_path, seed):
    if seed % 2 == 0:
        flags = [*small_run, "--lr", (1e-3, 1e-2, 3e-3)[seed % 3], "--warmup", (0, 20, 60, 5)[seed // 2 % 4]]
    else:
        # Answers of one word or of many sentences, some of them noise, in batches of one or two rows.
        rng, lines = random.Random(seed), (corpus / "train.txt").read_text(encoding="utf-8").splitlines()
        answers = [lambda: "yes", lambda: " ".join(rng.sample(lines, 2)), lambda: f"{rng.getrandbits(64):x}"]
        rows = [{"prompt": rng.choice(lines), "completion": rng.choices(answers, (4, 4, 1))[0]()} for _ in range(200)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags = [
            "train",
            "--model",
            base,
            "--data",
            tmp_path / "rows.jsonl",
            "--seq",
            64,
            "--batch",
            1 + seed // 2 % 2,
            "--lr",
            (1e-4, 2e-3)[seed // 10],
        ]
    recipe = ("delayed", "delayed", "delayed", "current", "block")[seed % 5]
    octavo(
        *flags, "--recipe", recipe, "--steps", 130, "--seed", seed, "--device", fp8_device, "--out", tmp_path / "run"
    )
    assert alarms(tmp_path / "run") == []
