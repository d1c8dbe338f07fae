"""Trains a translator by every objective, beside baselines of the same steps, and prints their chrF.

python3 bench/translation_stages.py FOLDER --out DIR [--english FILE] [--only STAGE...] [--set STAGE:FLAG=VALUE,...]
    [--test [FLORES]]

FOLDER has train, dev and test files in English and one other language. The stages run as a pipeline, so a second call
repeats only what has changed. Distillation, GRPO and their baselines each try five settings, and the best on dev stands
for them all. `--only` takes a stage, or one setting such as grpo-2. `--test` measures the best, and their gains with an
interval from a paired bootstrap. In three settings the student also learns from the teacher's translations of
`--english`, which is train.en by default.
"""

import argparse
import json
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from program import add_program_option, run

Flags = dict[str, object]

STUDENT = Path(__file__).parent.parent / "examples/pipeline/student.json"
SCRATCH: Flags = {
    "seq": 128,
    "batch": 128,
    "translation-template": r"{to_code} {source}\n{target}",
    "both-directions": True,
    "optimizer": "adamw",
    "tie-embeddings": "off",
    "train-reverse": "off",
    "final-lr-share": 0,
    "weight-decay": 0.5,
}
SMALL: Flags = SCRATCH | {"model": str(STUDENT), "steps": 8000, "lr": 3e-3, "dropout": 0.1}
STAGES: dict[str, Flags] = {
    "teacher": SCRATCH
    | {"model": "small", "vocab": 4096, "epochs": 50, "lr": 2e-3, "dropout": 0.2, "label-smoothing": 0.1},
    "alone": SMALL | {"tokenizer": "@teacher", "label-smoothing": 0.1},
    "student": SMALL | {"objective": "distill", "teacher": "@teacher"},
    "tuned": {"model": "@teacher", "batch": 128, "steps": 300, "lr": 2e-5, "dropout": 0.2, "label-smoothing": 0.1},
    "grpo": {
        "model": "@teacher",
        "objective": "grpo",
        "reward": "chrf",
        "batch": 256,
        "max-tokens": 64,
        "steps": 300,
        "temperature": 0.7,
        "lr": 2e-5,
    },
    "pairs": {
        "command": "pairs",
        "model": "@teacher",
        "reward": "chrf",
        "prompts": 40000,
        "max-tokens": 64,
        "temperature": 0.7,
    },
    "dpo": {"model": "@teacher", "objective": "dpo", "data": "@pairs", "batch": 128, "steps": 300},
    "cpo": {"model": "@teacher", "objective": "cpo", "data": "@pairs", "batch": 128, "steps": 300},
}
SETTINGS: dict[str, list[Flags]] = {
    "alone": [
        {},
        {"weight-decay": 1},
        {"weight-decay": 0.25},
        {"dropout": 0.2},
        {"weight-decay": 1, "both-directions": False},
    ],
    "student": [
        {},
        {"weight-decay": 1},
        {"teacher-beams": 4},
        {"teacher-beams": 4, "weight-decay": 0.25, "dropout": 0.05},
        {"teacher-beams": 4, "both-directions": False},
    ],
    "tuned": [{}, {"lr": 6e-5}, {"lr": 2e-4}, {"lr": 6e-5, "dropout": 0.1}, {"lr": 6e-5, "both-directions": True}],
    "grpo": [
        {},
        {"temperature": 1},
        {"temperature": 1, "lr": 6e-5},
        {"temperature": 1.2, "lr": 6e-5},
        {"temperature": 1, "lr": 6e-5, "samples": 16, "batch": 128},
    ],
}
BASELINES = {"student": ["alone"]} | {name: ["teacher", "tuned"] for name in ("grpo", "dpo", "cpo")}


def change_of(text: str) -> tuple[str, Flags]:
    stage, _, settings = text.partition(":")
    if stage not in STAGES:
        raise argparse.ArgumentTypeError(f"the stages are {', '.join(STAGES)}")
    return stage, {key: value for key, _, value in (part.partition("=") for part in settings.split(","))}


def files_of(folder: Path, part: str, language: str) -> Flags:
    return {"source": str(folder / f"{part}.en"), "target": str(folder / f"{part}.{language}")}


def all_stages(changes: Sequence[tuple[str, Flags]] = ()) -> dict[str, Flags]:
    stages: dict[str, Flags] = {}
    for name, flags in STAGES.items():
        changed = flags | {key: value for stage, change in changes if stage == name for key, value in change.items()}
        tried = {f"{name}-{number}": changed | own for number, own in enumerate(SETTINGS.get(name, []), 1)}
        stages |= tried or {name: changed}
    return stages


def family_of(name: str) -> str:
    return name.partition("-")[0]


def data_of(flags: Flags, options: argparse.Namespace, language: str) -> Flags:
    if "data" in flags:
        return {}
    files = files_of(options.folder, "train", language)
    if "teacher-beams" not in flags:
        return files
    # The teacher translates --source, so the pairs come in as --data.
    pairs = options.out / "train.jsonl"
    sides = (Path(str(file)).read_text(encoding="utf-8").splitlines() for file in files.values())
    pairs.write_text("".join(json.dumps({"source": a, "target": b}) + "\n" for a, b in zip(*sides, strict=True)))
    return {"data": str(pairs), "source": str(options.english or files["source"]), "from": "en", "to": language}


def write_pipeline(options: argparse.Namespace, language: str) -> Path:
    only = set(options.only)
    stages = {name: flags for name, flags in all_stages(options.set).items() if {name, family_of(name)} & only}
    tables = [("", {"out": str(options.out), "precision": options.precision})]
    options.out.mkdir(parents=True, exist_ok=True)
    for name, flags in stages.items():
        held_out: Flags = {} if "command" in flags else {"valid-split": 0}
        tables.append(("[[stage]]", {"name": name} | held_out | flags | data_of(flags, options, language)))
    tables.append(("[test]", files_of(options.folder, "dev", language) | {"beams": options.beams}))
    lines = [line for head, flags in tables for line in (head, *(f"{k} = {json.dumps(v)}" for k, v in flags.items()))]
    file: Path = options.out / "stages.toml"
    file.write_text("\n".join(lines) + "\n")
    return file


def describe(name: str, result: dict[str, Any]) -> str:
    low, high = result["chrf_interval"]
    scores = f"chrF {result['chrf']:.2f} ({low:.2f} to {high:.2f})  BLEU {result['bleu']:.2f}"
    return f"{name:18} {scores}  loss {result['loss']:.3f}  {result['output_tokens_per_second']:,.0f} tokens/s"


def gain(ours: Path, baseline: Path, references: Path) -> str:
    """Corpus chrF over resampled parts of the sentences, which both sides share."""
    from sacrebleu.metrics.chrf import CHRF

    first, second, right = (file.read_text(encoding="utf-8").splitlines() for file in (ours, baseline, references))

    def gap(part: slice) -> float:
        one, other = (CHRF().corpus_score(lines[part], [right[part]]).score for lines in (first, second))
        return float(one - other)

    count, rng = min(40, len(right)), random.Random(0)
    whole, parts = gap(slice(None)), [gap(slice(start, None, count)) for start in range(count)]
    means = [statistics.mean(rng.choices(parts, k=count)) - statistics.mean(parts) for _ in range(2000)]
    cuts = statistics.quantiles(means, n=40)
    return f"{whole:+.2f} ({whole + cuts[0]:+.2f} to {whole + cuts[-1]:+.2f})"


def test(options: argparse.Namespace, language: str, best: dict[str, dict[str, Any]]) -> None:
    sets = {"test": files_of(options.folder, "test", language)}
    if options.test != Path():
        sets["flores"] = files_of(options.test, "devtest", language)
    for name, stage in best.items():
        for part, files in sets.items():
            flags = [f"--{key}={value}" for key, value in files.items()]
            flags += ["--timed", "--beams", options.beams, "--precision", options.precision]
            result = run(
                options.program,
                "eval",
                "--model",
                stage["out"],
                *flags,
                "--save-translations",
                options.out / f"{name}.{part}",
            )
            print(describe(f"{stage['name']}, {part}", result), flush=True)
        if rivals := [other for other in BASELINES.get(name, []) if other in best]:
            rival = max(rivals, key=lambda other: best[other]["test"]["chrf"])
            outputs = options.out / f"{name}.test", options.out / f"{rival}.test"
            print(f"{'':18} over {rival}: {gain(*outputs, options.folder / f'test.{language}')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--english", type=Path)
    parser.add_argument("--precision", choices=["fp8", "bf16"], default="fp8")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=STAGES | all_stages(), default=list(STAGES), metavar="STAGE")
    parser.add_argument("--set", nargs="+", type=change_of, default=[])
    parser.add_argument("--test", type=Path, nargs="?", const=Path())
    add_program_option(parser)
    options = parser.parse_args()

    language = next(file.suffix[1:] for file in options.folder.glob("train.??") if file.suffix != ".en")
    best: dict[str, dict[str, Any]] = {}
    for stage in run(options.program, "pipeline", write_pipeline(options, language))["stages"]:
        if "test" not in stage:
            continue
        print(f"{describe(stage['name'] + ', dev', stage['test'])}  trained in {stage['seconds']:.0f} s", flush=True)
        name = family_of(stage["name"])
        best[name] = max(best.get(name, stage), stage, key=lambda one: one["test"]["chrf"])
    if options.test is not None:
        test(options, language, best)


if __name__ == "__main__":
    main()
