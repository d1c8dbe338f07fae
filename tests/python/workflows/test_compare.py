"""`octavo compare`: its runs, its measures and its verdict."""

import json
import shutil
import signal

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from model_tools import edit_tensors, read_tensors
from runs import lines_logged, metrics, saved_steps, snapshot, start, wait_for, weights


@pytest.fixture(scope="module")
def pilot(small_run, corpus):
    return ["compare", *small_run[1:], "--valid", corpus / "valid.txt", "--min-speedup", 0]


@pytest.fixture(scope="module")
def sound(octavo, pilot, fp8_device, tmp_path_factory):
    """A finished comparison's command, folder and report."""
    out = tmp_path_factory.mktemp("sound")
    command = [*pilot, "--steps", 40, "--device", fp8_device]
    return command, out, octavo.json(*command, "--out", out)


def criteria(report, index=0):
    return {criterion["name"]: criterion for criterion in report["candidates"][index]["criteria"]}


def failing(octavo, *args):
    done = octavo(*args, "--json", check=False)
    assert done.returncode == 3, done.stderr
    return json.loads(done.stdout)


def test_a_sound_recipe_passes(sound, fp8_device):
    _, out, report = sound
    assert report == json.loads((out / "report.json").read_text())
    assert (report["verdict"], report["seeds"]) == ("pass", 3)
    found = criteria(report)
    assert {"loss", "health", "stability", "gradients", "repeat", "resume"} <= {
        name for name in found if found[name]["verdict"] == "pass"
    }
    assert (found["speed"]["verdict"] == "none") == ("emulated" in found["speed"]["finding"]) == (fp8_device == "cpu")

    losses = torch.tensor(
        [
            [metrics(out / f"runs/{side}-seed-{seed}")[-1]["valid_loss"] for seed in range(3)]
            for side in ("bf16", "delayed")
        ],
        dtype=torch.float64,
    )
    gaps = (losses[1] - losses[0]) / losses[0].mean()
    assert found["loss"]["value"] == pytest.approx(gaps.mean().item())
    assert found["loss"]["noise"] == pytest.approx(2.92 * gaps.std().item() / 3**0.5)
    # The same weights on the same rows give a loss that follows step by step, and another seed does not.
    base, twin, other = (
        torch.tensor([line["loss"] for line in metrics(out / "runs" / name)])
        for name in ("bf16-seed-0", "delayed-seed-0", "bf16-seed-1")
    )
    assert (twin - base).abs().mean() < (other - base).abs().mean() / 5


def test_a_margin_that_flushes_gradients_fails_and_the_baseline_is_reused(octavo, sound, tmp_path):
    command, earlier, _ = sound
    spoiled = ["--margin", 32, "--head-precision", "fp8"]
    report = failing(octavo, *command, *spoiled, "--seeds", 2, "--no-repeat", "--baseline", earlier, "--out", tmp_path)
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["delayed-seed-0", "delayed-seed-1"]
    found = criteria(report)
    assert report["verdict"] == found["loss"]["verdict"] == found["health"]["verdict"] == "fail"
    assert "head.grad" in found["health"]["tensors"]
    assert "head.grad" in " ".join(report["reasons"])
    assert {criterion["remedy"] for criterion in found.values() if criterion["verdict"] == "fail"} == {"--margin 0"}


def test_only_the_spoiled_tensors_are_named(octavo, sound, tmp_path):
    command, earlier, _ = sound
    spoiled = ["--margin", 15, "--fp8-format", "e4m3", "--bf16-layers", "0", "self_attn", "--head-precision", "bf16"]
    found = criteria(
        failing(octavo, *command, *spoiled, "--seeds", 1, "--no-repeat", "--baseline", earlier, "--out", tmp_path)
    )["health"]
    assert found["layers"] == ["1"]
    assert {"layers.1.up.grad", "layers.1.down.input"} <= set(found["tensors"])
    assert all(name.startswith(("layers.1.up.", "layers.1.down.")) for name in found["tensors"])


def test_one_short_seed_is_inconclusive(octavo, pilot, tmp_path):
    report = octavo.json(*pilot, "--steps", 6, "--seeds", 1, "--out", tmp_path)
    assert (report["verdict"], report["more_seeds"]) == ("inconclusive", 2)
    assert "2 more seeds" in report["reasons"][0]


def test_the_limits_decide_and_a_second_call_trains_nothing(octavo, sound, tmp_path):
    command, earlier, report = sound
    out = shutil.copytree(earlier, tmp_path / "copy")
    before = snapshot(out / "runs")
    loss = criteria(report)["loss"]
    tight = octavo.json(*command, "--max-loss-gap", max(loss["value"], 0) + loss["noise"] / 2, "--out", out)
    assert tight["verdict"] == "inconclusive"
    assert 1 <= tight["more_seeds"] <= 5
    strict = failing(octavo, *command, "--min-agreement", 1, "--max-layer-error", 0.01, "--out", out)
    assert [name for name, found in criteria(strict).items() if "remedy" in found] == ["agreement", "health"]
    assert snapshot(out / "runs") == before

    octavo(*command, "--amax-history", 4, "--seeds", 1, "--no-repeat", "--out", out)
    assert [path.name for path in (out / "replaced").iterdir()] == ["1-delayed-seed-0"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_on_after_a_stop(octavo, sound, tmp_path, how):
    command, earlier, _ = sound
    command = [*command, "--device", "cpu", "--seeds", 1, "--no-repeat", "--save-every", 5, "--out", tmp_path]
    process = start(octavo, *command)
    run = tmp_path / "runs/delayed-seed-0"
    wait_for(process, lambda: lines_logged(run) >= 12 and saved_steps(run))
    process.send_signal(how)
    process.communicate()
    assert "has not finished" in octavo.refuses("report", tmp_path)
    messages = octavo(*command).stderr
    assert "bf16-seed-0 is up to date" in messages
    assert "Resuming from" in messages
    assert "cuda" in command or weights(run) == weights(earlier / "runs/delayed-seed-0")


def test_finished_runs_are_compared_without_training(octavo, sound, tmp_path):
    _, earlier, report = sound
    bf16, fp8 = ([earlier / f"runs/{side}-seed-{seed}" for seed in range(3)] for side in ("bf16", "delayed"))
    again = octavo.json("compare", "--baseline", *bf16, "--candidate", *fp8, "--min-speedup", 0, "--out", tmp_path)
    assert (again["verdict"], criteria(again)["loss"]) == ("pass", criteria(report)["loss"])
    odd = json.loads(octavo("compare", bf16[0], fp8[1], "--out", tmp_path, "--json", check=False).stdout)
    assert odd["notes"] == ["The runs differ in --seed, so a gap may not come from their precision."]
    assert not (tmp_path / "runs").exists()


def test_two_models_are_measured_as_transformers_measures_them(octavo, small_run, corpus, tmp_path):
    folders = [tmp_path / "first/model", tmp_path / "second"]
    octavo(*small_run, "--steps", 120, "--lr", 5e-3, "--precision", "bf16", "--out", tmp_path / "first")
    shutil.copytree(*folders)
    head = read_tensors(folders[0])["lm_head.weight"]
    edit_tensors(
        folders[1] / "model.safetensors",
        {"lm_head.weight": head + 0.6 * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))},
    )
    lines = (corpus / "valid.txt").read_text(encoding="utf-8").splitlines()
    rows = [{"prompt": line.rsplit(" ", 1)[0], "completion": " " + line.rsplit(" ", 1)[1]} for line in lines]
    endings = ["dawn.", "weir.", "rain.", "€."]
    questions = [
        {"question": row["prompt"], "choices": endings, "answer": "ABCD"[endings.index(row["completion"][1:])]}
        for row in rows
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "choices.jsonl").write_text(json.dumps(questions, indent=1), encoding="utf-16")
    report = failing(
        octavo,
        "compare",
        *folders,
        "--data",
        tmp_path / "rows.jsonl",
        "--choices",
        tmp_path / "choices.jsonl",
        "--precision",
        "fp32",
        "--out",
        tmp_path / "out",
    )

    tokenizer, distributions = AutoTokenizer.from_pretrained(folders[0]), []
    for folder, run in zip(folders, report["runs"], strict=True):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)

        def predict(prompt, answer, model=model):
            ids, first = tokenizer(prompt + answer).input_ids, len(tokenizer(prompt).input_ids)
            return model(torch.tensor([ids])).logits[0, first - 1 : -1].log_softmax(-1), torch.tensor(ids[first:])

        def score(prompt, answer):
            values, ids = predict(prompt, answer)
            return values.gather(1, ids[:, None])[:, 0]

        right = [
            max(endings, key=lambda ending: score(row["prompt"], " " + ending).sum()) == row["completion"][1:]
            for row in rows
        ]
        assert run["scores"]["choice_accuracy"] == pytest.approx(100 * sum(right) / len(rows), abs=2)
        whole = [(row["prompt"], row["completion"] + tokenizer.eos_token) for row in rows]
        assert run["scores"]["loss"] == pytest.approx(
            -torch.cat([score(*pair) for pair in whole]).mean().item(), rel=0.01
        )
        distributions.append(torch.cat([predict(*pair)[0] for pair in whole]))
    first, second = distributions
    assert report["runs"][1]["agreement"] == pytest.approx(
        (first.argmax(1) == second.argmax(1)).float().mean().item(), abs=0.02
    )
    assert report["runs"][1]["divergence"] == pytest.approx(
        (first.exp() * (first - second)).sum(1).mean().item(), rel=0.03
    )
    assert (
        octavo.json("compare", folders[0], folders[0], "--data", corpus / "valid.txt", "--out", tmp_path / "same")[
            "verdict"
        ]
        == "pass"
    )


@pytest.fixture(scope="module")
def translator(octavo, tmp_path_factory):
    """A model that has half learned to name digits, and its data."""
    folder = tmp_path_factory.mktemp("digits")
    words = {
        "en": ["one", "two", "three", "four", "five", "six"],
        "de": ["eins", "zwei", "drei", "vier", "fünf", "sechs"],
    }
    triples = [(a, b, c) for a in range(6) for b in range(6) for c in range(6)]
    for language, names in words.items():
        (folder / f"all.{language}").write_text(
            "".join(" ".join(names[i] for i in triple) + "\n" for triple in triples), encoding="utf-8"
        )
    data = ["--source", folder / "all.en", "--target", folder / "all.de", "--valid-split", 20, "--batch", 4]
    octavo(
        "train",
        "--model",
        "tiny",
        *data,
        "--translation-template",
        r"{source}\n{target}",
        "--seq",
        32,
        "--vocab",
        300,
        "--steps",
        80,
        "--lr",
        3e-3,
        "--out",
        folder / "run",
    )
    return folder / "run", data


def test_translations_are_scored_as_eval_scores_them(octavo, translator, tmp_path):
    model, data = translator
    report = json.loads(
        octavo(
            "compare",
            "--model",
            model,
            *data,
            "--steps",
            4,
            "--seeds",
            1,
            "--no-repeat",
            "--recipes",
            "current",
            "block",
            "--out",
            tmp_path,
            "--json",
            check=False,
        ).stdout
    )
    assert report["sides"] == ["bf16", "current", "block"]
    for run, flags in zip(report["runs"], (["--precision", "bf16"], [], ["--recipe", "block"]), strict=True):
        measured = octavo.json("eval", "--model", run["path"], *data, *flags)
        assert (run["scores"]["chrf"], run["scores"]["bleu"]) == (measured["chrf"], measured["bleu"])
    assert report["outputs"][0]["answers"].keys() == {"bf16", "current", "block"}
    # The data is sorted by its first word, and the sample reaches from one end to the other.
    assert {"one", "six"} <= {output["prompt"].split()[0] for output in report["outputs"]}


@pytest.mark.parametrize("objective", ["distill", "dpo", "grpo"])
def test_every_objective_is_compared(octavo, translator, tmp_path, objective):
    model, data = translator
    if objective == "distill":
        flags = [*data, "--teacher", model]
    else:
        rows = [
            {"prompt": f"{a} {b} one\n", "chosen": "eins", "rejected": "zwei", "answer": "eins"}
            for a in ("one", "two", "six")
            for b in ("one", "two", "six")
        ]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags = ["--data", tmp_path / "rows.jsonl", "--valid-split", 3, "--batch", 2]
        flags += ["--reward", "chrf", "--samples", 2, "--max-tokens", 6, "--reuse", 2] if objective == "grpo" else []
    done = octavo(
        "compare",
        "--model",
        model,
        "--objective",
        objective,
        *flags,
        "--steps",
        4,
        "--seeds",
        1,
        "--out",
        tmp_path / "out",
        "--json",
        check=False,
    )
    assert done.returncode in (0, 3), done.stderr
    found = criteria(json.loads(done.stdout))
    assert found.keys() >= {
        "reward" if objective == "grpo" else "loss",
        "agreement",
        *{"distill": ["chrf"], "dpo": [], "grpo": ["exact_match"]}[objective],
    }
    assert [found[name]["verdict"] for name in ("health", "repeat", "resume")] == ["pass"] * 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "a", "choices": ["b", "c"], "answer": 2}', "is none of its 2 choices"),
        ('{"prompt": "a", "choices": ["b"], "answer": 0}', "at least two texts"),
        ('{"choices": ["b", "c"], "answer": 0}', "it has no prompt"),
        ('{"prompt": "a", ', "invalid JSON"),
    ],
)
def test_a_bad_question_is_refused_before_any_training(octavo, pilot, tmp_path, line, cause):
    (tmp_path / "q.jsonl").write_text('{"prompt": "a", "choices": ["b", "c"], "answer": "c"}\n\n' + line)
    message = octavo.refuses(*pilot, "--choices", tmp_path / "q.jsonl", "--out", tmp_path / "out")
    assert "q.jsonl, line 3: " in message
    assert cause in message
    assert not (tmp_path / "out").exists()


def test_bad_usage_is_refused(octavo, pilot, sound, tmp_path):
    runs = sound[1] / "runs"
    for flags, cause in (
        ([*pilot, "--recipes", "blocks"], "takes delayed, current and block"),
        ([*pilot, "--baseline", runs / "bf16-seed-0"], "is no earlier comparison"),
        (["compare", runs / "bf16-seed-0"], "name as many of each"),
        (["compare", runs / "bf16-seed-0", runs / "delayed-seed-0", "--steps", 5], "--steps is for training"),
        (["compare", runs / "bf16-seed-0/model", runs / "delayed-seed-0/model"], "compared on data"),
    ):
        assert cause in octavo.refuses(*flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "a folder of its own" in octavo.refuses(*pilot, "--out", runs / "bf16-seed-0")


def test_fp8s_own_flags_are_checked_before_the_baseline_trains(octavo, pilot, tmp_path):
    assert "names no linear layer" in octavo.refuses(*pilot, "--bf16-layers", "nowhere", "--out", tmp_path)
    assert not (tmp_path / "runs").exists()


def test_a_folder_inside_the_data_is_refused(octavo, corpus, tmp_path):
    shutil.copy(corpus / "train.txt", tmp_path)
    assert "which is an input" in octavo.refuses(
        "compare", "--model", "tiny", "--data", tmp_path, "--out", tmp_path / "out"
    )


def test_the_settings_of_a_run_do_not_let_the_guard_rescue_it(octavo, small_run, tmp_path):
    octavo(*small_run, "--steps", 2, "--out", tmp_path / "run")
    report = failing(
        octavo,
        "compare",
        "--config",
        tmp_path / "run/run.toml",
        "--margin",
        20,
        "--seeds",
        1,
        "--out",
        tmp_path / "out",
    )
    assert criteria(report)["health"]["remedy"] == "--margin 0"


def test_an_exploded_baseline_lets_nothing_pass(octavo, pilot, tmp_path):
    flags = ["--steps", 12, "--seeds", 1, "--lr", 30, "--recipe", "block", "--no-repeat", "--out", tmp_path, "--json"]
    assert criteria(json.loads(octavo(*pilot, *flags, check=False).stdout))["stability"]["verdict"] != "pass"
