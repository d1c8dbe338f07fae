"""Lists the rows. A name is JOB/MODEL."""

import fnmatch
import random
from collections.abc import Callable
from functools import partial

from model_shapes import FAMILIES, SHAPES, random_shape
from training_step import PRESETS

from .converted import Converted
from .generation import Completions, PythonGeneration, PythonTranslation, TranslatedFile, TranslationRequests
from .inputs import Lengths
from .row import Row
from .training import Distillation, FineTuning, FineTuningAlone, Preferences, PreTraining, Rewards

CHATS = Lengths(120, 200, 1024, 1024)
LONG_CHATS = Lengths(1000, 600, 4096, 256)
SENTENCES = Lengths(24, 20, 256, 8192)
PAIRS = Lengths(120, 200, 1024, 192)  # few, since DPO scores them all before its first step
SMALL, MIDDLE, LARGE = "smollm2-135m", "qwen3-0.6b", "llama-8b-quarter"
OTHER_FAMILIES = [name for name in FAMILIES if name in SHAPES]
MIXTURE, HYBRID = "qwen3_moe", "qwen3_5_text"


def rows_of(job: str, kind: Callable[..., Row], *models: str) -> list[Row]:
    return [kind(f"{job}/{model}", SHAPES[model]) for model in models]


def pre_training(preset: str) -> Row:
    step = PRESETS[preset]
    return PreTraining(f"pretrain/{preset}", step.shape, step.micro_batches, step.rows, step.length)


def fixed_rows() -> list[Row]:
    chats = partial(FineTuning, lengths=CHATS)
    return [
        *map(pre_training, ["small", "llama-1b", LARGE]),
        *rows_of("pretrain-long", partial(PreTraining, accumulate=1, batch=1, length=32768), LARGE),
        *rows_of("finetune", chats, SMALL, MIDDLE, LARGE, *OTHER_FAMILIES),
        *rows_of("finetune", partial(FineTuningAlone, lengths=CHATS), MIXTURE, HYBRID),
        *rows_of("finetune-short", partial(FineTuning, lengths=SENTENCES), MIDDLE),
        *rows_of("finetune-long", partial(FineTuning, lengths=LONG_CHATS), MIDDLE),
        *rows_of("lora", partial(chats, lora_rank=16), SMALL, MIDDLE, LARGE),
        *rows_of("distill", partial(Distillation, lengths=CHATS, teacher=SHAPES["smollm2-360m"]), SMALL),
        *rows_of("distill", partial(Distillation, lengths=CHATS, teacher=SHAPES["qwen3-1.7b"]), MIDDLE),
        *rows_of("dpo", partial(Preferences, lengths=PAIRS), SMALL, MIDDLE, LARGE),
        *rows_of("grpo", partial(Rewards, lengths=SENTENCES, prompts=64, output=32), "small"),
        *rows_of("grpo", partial(Rewards, lengths=CHATS), MIDDLE),
        *rows_of("trainer", Converted, MIDDLE, LARGE),
        *rows_of("translate", partial(TranslatedFile, requests=50_000), "small"),
        *rows_of("translate", partial(TranslatedFile, requests=8000), LARGE),
        *rows_of("translate-beams", partial(TranslatedFile, requests=10_000, beams=4), "small"),
        *rows_of("http-translate", partial(TranslationRequests, requests=50_000), "small"),
        *rows_of("python-translate", partial(PythonTranslation, requests=50_000), "small"),
        *rows_of("http-one", partial(Completions, requests=1), MIDDLE, LARGE),
        *rows_of("http", partial(Completions, requests=1024), MIDDLE, LARGE),
        *rows_of("python-one", partial(PythonGeneration, requests=1), SMALL),
        *rows_of("python", partial(PythonGeneration, requests=256), MIDDLE, LARGE, *OTHER_FAMILIES, MIXTURE, HYBRID),
    ]


def seeded_rows(seed: int) -> list[Row]:
    """Each has a model of its own, of any family. No row is longer than the shortest window, which the peer lacks."""
    rng = random.Random(seed)

    def lengths(count: int) -> Lengths:
        return Lengths(rng.randrange(40, 300), rng.randrange(120, 400), 1024, count)

    kinds: dict[str, Callable[..., Row]] = {
        "pretrain": partial(PreTraining, accumulate=2, batch=rng.randrange(9, 21), length=64 * rng.randrange(8, 17)),
        "finetune": partial(FineTuning, lengths=lengths(CHATS.count)),
        "lora": partial(FineTuning, lengths=lengths(CHATS.count), lora_rank=rng.choice([8, 16, 32, 64])),
        "dpo": partial(Preferences, lengths=lengths(PAIRS.count), pairs=rng.randrange(6, 17)),
        "python": partial(PythonGeneration, requests=rng.randrange(2, 400), output=rng.randrange(64, 200)),
    }
    return [kind(f"{job}/seed-{seed}", random_shape(rng)) for job, kind in kinds.items()]


def select_rows(patterns: list[str], seed: int) -> list[Row]:
    """In the order of the patterns."""
    rows = fixed_rows() + seeded_rows(seed)
    chosen: list[Row] = []
    for pattern in patterns:
        if not (matches := [row for row in rows if fnmatch.fnmatchcase(row.name, pattern)]):
            raise SystemExit(f"no row has a name like {pattern!r}; --measure nothing lists them")
        chosen += [row for row in matches if row not in chosen]
    return chosen
