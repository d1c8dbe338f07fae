"""A Llama in FP8 under the Hugging Face Trainer, which has Accelerate's switch only as a variable.

python -m octavo.pytorch examples/frameworks/with_trainer.py --out runs/trainer
"""

import os

import torch
import toy
from transformers import Trainer, TrainingArguments


def main(argv: list[str] | None = None) -> list[float]:
    options = toy.parser(__doc__).parse_args(argv)
    os.environ["ACCELERATE_MIXED_PRECISION"] = "no" if options.fp32 else "fp8"  # or accelerate launch sets it
    resumes = options.out.exists()
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.cat([toy.batch(step) for step in range(100)])]
    arguments = TrainingArguments(
        str(options.out),
        max_steps=options.steps,
        per_device_train_batch_size=toy.BATCH,
        learning_rate=toy.RATE,
        lr_scheduler_type="constant",
        logging_steps=1,
    )
    trainer = Trainer(toy.llama(), arguments, train_dataset=rows)
    trainer.train(resume_from_checkpoint=resumes)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    toy.show(main())
