"""Times a large translator for a single client: alone, with a draft head, with a small translator and with n-grams.

python3 bench/speculation.py FOLDER [--keep RUNS]

FOLDER is as for translation_quality.py. All three models are trained first.
"""

import argparse
import itertools
import json
import re
import tempfile
import time
import urllib.request
from pathlib import Path

from program import PLAIN_ADAMW, add_program_option, run, serving
from translation_quality import DATA, MODEL, files_of

LARGE = {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 12}
SMALL = {"num_hidden_layers": 2}
DRAFTS = ["head", "small", "ngram"]


def train(options: argparse.Namespace, shape: dict[str, int], rate: float, epochs: float, out: Path) -> Path:
    if not (out / "model").exists():
        config = out.with_suffix(".json")
        config.write_text(json.dumps(MODEL | shape))
        schedule = [*PLAIN_ADAMW, "--lr", rate, "--warmup", 100, "--epochs", epochs, "--batch", 64]
        data = [*files_of(options.folder, "train"), *DATA]
        result = run(options.program, "train", "--model", config, *data, *schedule, "--out", out)
        print(f"{out.name}: loss {result['loss']:.3f}", flush=True)
    return out


def distil_head(options: argparse.Namespace, teacher: Path, out: Path) -> Path:
    if not (out / "model").exists():
        schedule = [*PLAIN_ADAMW, "--lr", 1e-3, "--warmup", 100, "--epochs", options.head_epochs, "--batch", 64]
        data = files_of(options.folder, "train")
        result = run(
            options.program, "train", "--model", "draft-head", "--teacher", teacher, *data, *schedule, "--out", out
        )
        print(f"{out.name}: loss {result['loss']:.3f}", flush=True)
    return out


def draft_for(options: argparse.Namespace, name: str, runs: Path) -> Path | str:
    if name == "head":
        return distil_head(options, runs / "large", runs / name)
    return train(options, SMALL, 2e-3, 2, runs / name) if name == "small" else name


def fetch(url: str, body: object = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as answer:
        return str(answer.read().decode())


def measure(options: argparse.Namespace, *flags: object) -> tuple[list[str], float, dict[str, str]]:
    """The translations, the seconds for each, and the server's counters."""
    lines = (options.folder / "test.en").read_text(encoding="utf-8").splitlines()
    sources = lines[:: max(len(lines) // options.sentences, 1)][: options.sentences]  # they may be sorted by length
    language = Path(str(files_of(options.folder, "test")[-1])).suffix[1:].upper()
    with serving(options.program, *flags) as url:
        start = time.monotonic()
        answers = [fetch(f"{url}/v2/translate", {"text": [source], "target_lang": language}) for source in sources]
        seconds = (time.monotonic() - start) / len(sources)
        return answers, seconds, dict(re.findall(r"^octavo_(\w+)_total (\d+)$", fetch(f"{url}/metrics"), re.MULTILINE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sentences", type=int, default=300)
    parser.add_argument("--draft-tokens", type=int, nargs="+", default=[7], help="the most in a step")
    parser.add_argument("--drafts", nargs="+", choices=DRAFTS, default=DRAFTS)
    parser.add_argument("--head-epochs", type=float, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those that it has are not trained again")
    add_program_option(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        runs = options.keep or Path(scratch)
        runs.mkdir(parents=True, exist_ok=True)
        large = train(options, LARGE, 4e-4, 1, runs / "large")
        expected, alone, _ = measure(options, "--model", large)
        print(f"alone: {alone * 1e3:.2f} ms a sentence", flush=True)
        for name, tokens in itertools.product(options.drafts, options.draft_tokens):
            draft = draft_for(options, name, runs)
            answers, seconds, counts = measure(options, "--model", large, "--draft", draft, "--draft-tokens", tokens)
            same = sum(answer == own for answer, own in zip(answers, expected, strict=True))
            print(
                f"{name}, up to {tokens} draft tokens: {seconds * 1e3:.2f} ms, {alone / seconds:.2f} times as fast; "
                f"{int(counts['accepted_tokens']) / max(int(counts['proposed_tokens']), 1):.0%} accepted; "
                f"{same} of {len(answers)} translations are the same",
                flush=True,
            )


if __name__ == "__main__":
    main()
