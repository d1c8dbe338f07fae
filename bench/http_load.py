"""Times `octavo serve`: from its start to the first token, and its streamed rate as a share of `bench infer`'s."""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

from http_clients import Load, Result, run_load, run_one
from program import add_program_option, run, serving

START = "From the start to the first token: {start_to_first_token_seconds:.2f} s"
RATES = """\
Streamed: {output_tokens_per_second:,.0f} output tokens/s over {requests:,} requests in {seconds:.1f} s
  medians: {first_token_ms:,.1f} ms to the first token, then {ms_per_token:.2f} ms a token
Engine:   {engine_tokens_per_second:,.0f} output tokens/s
Share:    {share:.1%}"""


def fill_page_cache(folder: Path) -> None:
    buffer = bytearray(1 << 24)
    for path in folder.rglob("*.safetensors"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def summarize(results: list[Result]) -> dict[str, float]:
    seconds = max(result.done for result in results) - min(result.sent for result in results)
    tokens = sum(result.tokens for result in results)
    return {
        "output_tokens_per_second": tokens / seconds,
        "first_token_ms": 1e3 * statistics.median(result.first - result.sent for result in results),
        "ms_per_token": 1e3 * statistics.median((one.done - one.first) / max(1, one.tokens - 1) for one in results),
        "requests": len(results),
        "output_tokens": tokens,
        "seconds": seconds,
    }


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Flags after -- go to both commands.")
    parser.add_argument("model", type=Path, help="a model folder; bench/random_model.py writes one of a named shape")
    parser.add_argument("--input", type=count, default=128, help="tokens in each prompt")
    parser.add_argument("--output", type=count, default=128, help="tokens in each answer")
    parser.add_argument("--requests", type=count, default=4096)
    parser.add_argument("--concurrency", type=count, help="streams at once; by default all requests")
    parser.add_argument("--processes", type=count, default=max(1, min(8, (os.cpu_count() or 1) // 2)))
    parser.add_argument("--start-only", action="store_true", help="time only the start")
    parser.add_argument("--json", action="store_true")
    add_program_option(parser)
    end = [*sys.argv, "--"].index("--")
    args = parser.parse_args(sys.argv[1:end])
    concurrency = min(args.concurrency or args.requests, args.requests)
    shared = ["--model", args.model, *sys.argv[end + 1 :]]

    fill_page_cache(args.model)
    started = time.monotonic()
    with serving(args.program, *shared, "--max-queue", concurrency) as url:
        first = run_one(Load(url, args.input, min(args.output, 4))).first
        report = {"start_to_first_token_seconds": first - started}
        if not args.start_only:
            load = Load(url, args.input, args.output, args.requests, concurrency, min(args.processes, concurrency))
            report |= summarize(run_load(load))
    if not args.start_only:
        sizes = ["--input", args.input, "--output", args.output, "--requests", args.requests]
        rate = run(args.program, "bench", "infer", *shared, *sizes, "--concurrency", concurrency)
        report["engine_tokens_per_second"] = rate["output_tokens_per_second"]
        report["share"] = report["output_tokens_per_second"] / report["engine_tokens_per_second"]
    print(json.dumps(report) if args.json else (START if args.start_only else f"{START}\n{RATES}").format(**report))


if __name__ == "__main__":
    main()
