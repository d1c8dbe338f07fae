"""Times the engine with a feature on every request, as a share of its plain rate. It needs no weights.

python3 bench/serving_features.py schemas --tokenizer FOLDER
python3 bench/serving_features.py adapters
python3 bench/serving_features.py ngram

FOLDER has Qwen3's tokenizer.json. Further flags go to both runs of `octavo bench infer`.
"""

import argparse
import json
import tempfile
from pathlib import Path

from model_shapes import Shape
from program import add_program_option, run
from seeded_schemas import seeded_schema

QWEN3_8B = Shape("qwen3", 36, 4096, 32, 8, 128, 12_288, 151_936)


def compare(program: Path, shared: list[object], feature: list[object], what: str) -> None:
    plain, own = (
        run(program, "bench", "infer", *shared, *flags)["output_tokens_per_second"] for flags in ([], feature)
    )
    print(f"{what}: {own:,.0f} output tokens/s, {own / plain:.1%} of the plain {plain:,.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("feature", choices=["schemas", "adapters", "ngram"])
    parser.add_argument("--tokenizer", type=Path)
    add_program_option(parser)
    options, more = parser.parse_known_args()

    load: list[object] = ["--requests", 8192, "--concurrency", 2048]
    if options.feature == "adapters":
        compare(options.program, ["--shape", "llama-8b", *load, *more], ["--adapters", 64], "64 adapters of rank 16")
        return
    if options.feature == "ngram":  # at this temperature the tokens are random, so no n-gram is right
        for clients in (1, 16, 128):
            own = ["--shape", "llama-8b", "--temperature", 100, "--concurrency", clients, "--requests", 8 * clients]
            compare(options.program, [*own, *more], ["--draft", "ngram"], f"n-grams at their worst, {clients} at once")
        return
    if options.tokenizer is None:
        parser.error("schemas needs --tokenizer")
    with tempfile.TemporaryDirectory() as scratch:
        schemas = Path(scratch) / "schemas.jsonl"
        schemas.write_text("".join(json.dumps(seeded_schema(seed)) + "\n" for seed in range(200)))
        config = Path(scratch) / "config.json"
        config.write_text(json.dumps(QWEN3_8B.config()))
        shared = ["--shape", config, "--temperature", 1, *load, *more]
        compare(options.program, shared, ["--schemas", schemas, "--tokenizer", options.tokenizer], "200 schemas")


if __name__ == "__main__":
    main()
