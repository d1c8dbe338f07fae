"""Times generation on the CPU at Octavo's defaults, beside CTranslate2 in INT8.

python3 bench/cpu_generation.py [--model NAME] [FLAGS OF `octavo bench infer`]

It needs ctranslate2, and transformers with PyTorch to convert the model. The two take turns on every core, with random
prompts and greedy decoding. A figure is the median of the rounds, and its time includes the prefill.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from functools import partial

import ctranslate2
from transformers import AutoTokenizer

from program import add_program_option, run

TOKENS = 32  # in each prompt, and in each answer


def time_octavo(options: argparse.Namespace, flags: list[str], requests: int) -> float:
    load = ["--input", TOKENS, "--output", TOKENS, "--requests", requests]
    result = run(options.program, "bench", "infer", "--model", options.model, "--device", "cpu", *load, *flags)
    return float(result["output_tokens_per_second"])


def time_peer(generator: ctranslate2.Generator, vocabulary: list[str], requests: int) -> float:
    prompts = [random.choices(vocabulary, k=TOKENS) for _ in range(requests)]
    generate = partial(generator.generate_batch, prompts, include_prompt_in_result=False, end_token=[])
    generate(max_length=4)
    start = time.perf_counter()
    results = generate(max_length=TOKENS)
    seconds = time.perf_counter() - start
    if any(len(result.sequences_ids[0]) != TOKENS for result in results):
        raise SystemExit(f"CTranslate2 did not write {TOKENS} tokens for each request")
    return requests * TOKENS / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=5)
    add_program_option(parser)
    options, flags = parser.parse_known_args()

    threads = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
    vocabulary = list(AutoTokenizer.from_pretrained(options.model).get_vocab())
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(options.model).convert(folder, quantization="int8", force=True)
        generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=threads)
    for requests in options.requests:
        rounds = [
            (time_octavo(options, flags, requests), time_peer(generator, vocabulary, requests))
            for _ in range(options.rounds)
        ]
        own, peer = map(statistics.median, zip(*rounds, strict=True))
        print(f"{requests} at once: Octavo {own:.1f} tokens/s, CTranslate2 {peer:.1f}: {own / peer:.2f}x", flush=True)


if __name__ == "__main__":
    main()
