"""Flags, bad input, `info` and `bench train`."""

import json
import os
import re
import tomllib

import pytest


def test_every_command_has_help_with_an_example(octavo):
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", octavo("--help").stdout, re.MULTILINE)
    assert {"train", "compare", "pipeline", "bench infer", "info"} <= set(commands)
    for command in commands:
        text = octavo(*command.split(), "--help").stdout
        assert f"octavo {command}" in text.partition("Example:")[2], command
        assert all(flag in text for flag in ("--json", "--config", "--device", "--precision")), command
        assert octavo("help", *command.split()).stdout == text


def test_the_defaults_that_the_help_shows_are_those_of_a_run(octavo, corpus, tmp_path):
    """On so little data, a run chooses its own regularization and validation data."""
    lines = (corpus / "train.txt").read_text()
    (tmp_path / "a.en").write_text(lines)
    (tmp_path / "a.de").write_text(lines[::-1].lstrip() + "\n")
    files = ["--source", "a.en", "--target", "a.de", "--keep-noisy"]
    octavo("train", *files, "--device", "cpu", "--stop-at", 1, "--out", "run", cwd=tmp_path)
    taken = tomllib.loads((tmp_path / "run/run.toml").read_text())
    assert all(taken[name] > 0 for name in ("dropout", "label-smoothing", "valid-split"))
    shown = dict(re.findall(r"^  --([\w-]+) [NX] .*\[([\d.e-]+)\]$", octavo("train", "--help").stdout, re.MULTILINE))
    both = shown.keys() & taken.keys()
    assert len(both) > 5
    assert {name: float(shown[name]) for name in both} == {name: taken[name] for name in both}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "no command"),
        (["trian"], "trian"),
        (["train", "--model", "tiny"], "needs --out"),
        (["train", "--stepz", 3], "--stepz"),
        (["serve", "runs/en-de"], "For example: `octavo serve --model "),
        (["train", "--steps", "many"], "--steps is 'many'"),
        (["train", "--batch", 0], "--batch is '0'"),
        (["train", "--lr", "nan"], "--lr is 'nan'"),
        (["train", "--precision", "fp4"], "auto|fp8|bf16|fp32"),
        (["train", "--steps", 1, "--epochs", 1], "cannot be given with"),
        (["generate", "--model", "tiny"], "preset"),
        (["generate", "--model", "nowhere"], "no model at nowhere"),
        (["serve", "--model", "A", "--model", "B"], "--model is given twice, as A and as B"),
        (["train", "--source", "a.en", "--target", "a.de", "--source=b.en"], "as a.en and as b.en"),
        (["train", "--config", "a.toml", "--config", "b.toml"], "--config is given twice"),
        (["train", "--teacher", "A", "--teacher", "B"], "--teacher is given twice"),
        (["train", "--tokenizer", "A", "--tokenizer", "B"], "--tokenizer is given twice"),
        (["train", "--chat-template", "A", "--chat-template", "B"], "--chat-template is given twice"),
        (["generate", "--model", "A", "--draft", "B", "--draft", "C"], "--draft is given twice"),
        (["bench", "train", "--shape", "huge"], "llama-8b-quarter"),
    ],
)
def test_bad_usage_is_named(octavo, args, words):
    assert words in octavo.refuses(*args)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, ["text.txt"]),
        (b"", ["empty"]),
        (b" \n\n", ["empty"]),
        (b"good\nbad \xff byte\n" * 99, ["text.txt", "line 2", "UTF-8"]),
        (b"Too short.", ["tokens", "--seq"]),
    ],
)
def test_bad_text_is_refused_and_leaves_no_folder(octavo, tmp_path, content, words):
    if content is not None:
        (tmp_path / "text.txt").write_bytes(content)
    flags = ["train", "--model", "tiny", "--steps", 1, "--batch", 1, "--out", tmp_path / "run"]
    message = octavo.refuses(*flags, "--data", tmp_path / "text.txt")
    assert all(word in message for word in words), message
    assert not (tmp_path / "run").exists()


def test_a_model_too_large_is_refused_with_its_plan(octavo, device, small_run, tmp_path):
    sizes = {"hidden_size": 32768, "intermediate_size": 131072, "num_hidden_layers": 400, "num_attention_heads": 256}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | sizes))
    message = octavo.refuses(
        *small_run, "--model", tmp_path / "config.json", "--device", device, "--out", tmp_path / "run"
    )
    assert all(word in message for word in ("does not fit", "weights", "activations", "--recompute", "smaller model"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_line_wins_over_a_config_file(octavo, tmp_path, encoding):
    lines = ["# a comment", "shape = 'tiny'", "seq = 8", "batch = 2", "amax_history = 4", "recompute = true"]
    (tmp_path / "flags.toml").write_text("\r\n".join(lines), encoding=encoding, newline="")
    result = octavo.json("bench", "train", "--config", tmp_path / "flags.toml", "--batch", 3, "--steps", 1)
    assert result | {"seq": 8, "batch": 3, "amax_history": 4, "recompute": True} == result


def test_data_on_the_command_line_replaces_that_of_a_config_file(octavo, tmp_path):
    for name in ("plain.txt", "pairs.en", "pairs.de"):
        (tmp_path / name).write_text(f"One line of {name}\nand another\n" * 40)
    plain = {"data": "plain.txt", "valid": "plain.txt"}
    pairs = {"source": "pairs.en", "target": "pairs.de", "valid-source": "pairs.en", "valid-target": "pairs.de"}

    def inputs(saved, typed):
        (tmp_path / "flags.toml").write_text("".join(f"{key} = '{value}'\n" for key, value in saved.items()))
        flags = ["--model", "tiny", "--dry-run", *(f"--{key}={value}" for key, value in typed.items())]
        plan = octavo.json("train", "--config", "flags.toml", *flags, cwd=tmp_path)
        return [[entry["name"][:5] for entry in plan[part]] for part in ("data", "valid")]

    assert inputs(plain, pairs) == [["pairs"]] * 2
    assert inputs(pairs, plain) == [["plain"]] * 2
    assert inputs(plain | pairs, {}) == [["plain", "pairs"]] * 2


@pytest.mark.parametrize("line", ["stepz = 3", "steps = 'many'", "steps = [1, 2]", "steps 3", "[train]"])
def test_a_bad_config_file_is_refused_by_line(octavo, tmp_path, line):
    (tmp_path / "flags.toml").write_text(f"seed = 1\n{line}\n")
    assert "flags.toml, line 2" in octavo.refuses("train", "--config", tmp_path / "flags.toml")


def test_no_repeated_flag_is_dropped_in_silence(octavo, tmp_path):
    bench = ["bench", "train", "--shape", "tiny", "--steps", 1, "--seq", 8, "--json"]
    done = octavo(*bench, "--batch", 2, "--batch", 1, "--seq=8", "--recompute", "--recompute=false")
    assert json.loads(done.stdout) | {"batch": 1, "recompute": False} == json.loads(done.stdout)
    assert re.findall(r"warning: (\S+) is given more than once", done.stderr) == ["--batch", "--recompute"]
    assert "secret" not in octavo("serve", "--api-key", "secret1", "--api-key", "secret2", "--check").stderr
    (tmp_path / "flags.toml").write_text("amax_history = 4\namax-history = 8\n")
    assert "amax-history is given twice" in octavo.refuses(*bench, "--config", tmp_path / "flags.toml")


def test_values_are_taken_as_typed(octavo, small_run, corpus, tmp_path):
    (tmp_path / "[a,b]").write_bytes((corpus / "valid.txt").read_bytes())
    assert octavo.json(*small_run, "--valid", "[a,b]", "--steps", "1e1", "--out", "run", cwd=tmp_path)["steps"] == 10
    model = ["--model", tmp_path / "run"]
    for prompt in ("- x=1", "--json", "[]"):
        result = octavo.json("generate", *model, "--prompt", prompt, "--stop", "[]", "--max-tokens", 2)
        assert (result["prompt_ids"], len(result["ids"])) == (octavo.json("tokenize", *model, input=prompt)["ids"], 2)
    assert len(octavo.json("generate", *model, "--prompt=", "--max-tokens", 1)["ids"]) == 1
    assert "2 layers" in octavo("info", *model).stdout


@pytest.mark.parametrize(("chosen", "spins"), [({}, "0"), ({"GOMP_SPINCOUNT": "77"}, "77")])
def test_idle_threads_sleep_unless_the_user_chooses(octavo, chosen, spins):
    clean = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    shown = octavo("--version", env=clean | chosen | {"OMP_DISPLAY_ENV": "verbose"}).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


def test_without_a_gpu_it_starts_and_says_why(octavo):
    hidden = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    cpu, gpu = octavo.json("info", **hidden)["devices"]
    assert all(precision["supported"] for precision in cpu["precisions"].values())
    assert not any(precision["supported"] for precision in gpu["precisions"].values())
    bench = ["bench", "train", "--shape", "tiny", "--steps", 1, "--batch", 1]
    assert gpu["reason"] in octavo(*bench, **hidden).stderr
    assert gpu["reason"] in octavo.refuses(*bench, "--device", "cuda", **hidden)


def test_an_older_gpu_falls_back_to_bf16_and_says_why(octavo, device):
    ampere = os.environ | {"OCTAVO_COMPUTE_CAPABILITY": "8.0"}
    done = octavo("bench", "train", "--shape", "tiny", "--steps", 1, "--device", device, "--json", env=ampere)
    assert json.loads(done.stdout)["precision"] == {"cpu": "fp8", "cuda": "bf16"}[device]
    assert ("needs compute capability 8.9" in done.stderr) == (device == "cuda")


def test_bench_counts_as_documented(octavo, device):
    result = octavo.json(
        "bench", "train", "--shape", "minigpt", "--batch", 1, "--seq", 16, "--steps", 1, "--device", device
    )
    flops = 6 * (4 * 12 * 768**2 + 768 * 96) + 6 * 4 * 768 * 16
    assert result["tokens_per_second"] == pytest.approx(16 / result["step_ms"] * 1e3)
    assert result["tflops"] == pytest.approx(result["tokens_per_second"] * flops / 1e12)
    assert result["peak_gib"] >= result["planned_gib"] > 0
    assert result["recipe"] == "delayed"
    assert result["device"]


def test_a_short_prompt_fits_the_plan_for_a_long_text(octavo, device, small_run, tmp_path):
    octavo(*small_run, "--steps", 1, "--out", tmp_path / "run")
    flags = ["--model", tmp_path / "run", "--prompt", "#" * 120, "--max-tokens", 12, "--device", device]
    assert len(octavo.json("generate", *flags)["prompt_ids"]) == 120


def test_only_a_length_that_was_asked_for_passes_the_context(octavo, small_run, tmp_path):
    octavo(*small_run, "--steps", 1, "--out", tmp_path)
    context = json.loads((tmp_path / "model/config.json").read_text())["max_position_embeddings"]
    command = ["generate", "--model", tmp_path, "--prompt", "#" * (context - 4), "--json"]
    usual, asked = octavo(*command), octavo(*command, "--max-tokens", 9)
    assert (len(json.loads(usual.stdout)["ids"]), "context" in usual.stderr.partition("warning")[2]) == (5, False)
    assert (len(json.loads(asked.stdout)["ids"]), "context" in asked.stderr.partition("warning")[2]) == (9, True)


def test_the_profile_accounts_for_the_step_s_flops(octavo, device):
    flags = ["bench", "train", "--shape", "tiny", "--batch", 2, "--steps", 1, "--profile", "--device", device]
    result = octavo.json(*flags)
    kinds = result["profile"]
    assert [kind["ms"] for kind in kinds] == sorted((kind["ms"] for kind in kinds), reverse=True)
    assert {"attention backward", "AdamW", "norm"} <= {kind["kind"] for kind in kinds}
    assert all(kind["ceiling"] > 0 and kind["ops"] > 0 for kind in kinds)
    in_gemms = sum(kind["rate"] * kind["ms"] * 1e9 for kind in kinds if "GEMM" in kind["kind"])
    assert in_gemms == pytest.approx(6 * 256 * (2 * 128 * (4 * 128 + 3 * 384) + 128 * 8192))
    assert "ms at ceiling" in octavo(*flags).stdout


def test_a_misspelt_flag_gets_a_suggestion(octavo):
    message = octavo.refuses("train", "--model", "tiny", "--epocs", 2, "--giraffe=4")
    assert re.findall(r"Did you mean (\S+)\?", message) == ["--epochs"]
    assert "Did you mean --lora-rank?" in octavo.refuses("train", "--lora_rank=4")
