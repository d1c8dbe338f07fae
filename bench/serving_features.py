"""Times the engine with a feature on every request, as a share of its plain rate. It needs no weights.

python3 bench/serving_features.py schemas --tokenizer FOLDER

FOLDER has Qwen3's tokenizer.json. Further flags go to both runs of `octavo bench infer`.
"""

import argparse
import json
import tempfile
from pathlib import Path

from program import add_program_option, run
from seeded_schemas import seeded_schema


def compare(program: Path, shared: list[object], feature: list[object], what: str) -> None:
    plain, own = (
        run(program, "bench", "infer", *shared, *flags)["output_tokens_per_second"] for flags in ([], feature)
    )
    print(f"{what}: {own:,.0f} output tokens/s, {own / plain:.1%} of the plain {plain:,.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("feature", choices=["schemas"])
    parser.add_argument("--tokenizer", type=Path)
    add_program_option(parser)
    options, more = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch:
        schemas = Path(scratch) / "schemas.jsonl"
        schemas.write_text("".join(json.dumps(seeded_schema(seed)) + "\n" for seed in range(200)))
        shared: list[object] = ["--shape", "qwen3-8b", "--temperature", 1, "--requests", 8192, "--concurrency", 2048]
        feature: list[object] = ["--schemas", schemas, "--tokenizer", options.tokenizer]
        compare(options.program, [*shared, *more], feature, "200 schemas")


if __name__ == "__main__":
    main()
