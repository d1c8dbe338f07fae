"""A GPT in FP8 under NeMo's Megatron-Bridge, which needs a GPU for each rank.

python -m octavo.pytorch -m torch.distributed.run --nproc-per-node 2 \\
    examples/frameworks/with_bridge.py --out runs/bridge --tensor 2
"""

from dataclasses import dataclass
from typing import Any

import torch
import toy
from megatron.bridge.models import GPTModelProvider
from megatron.bridge.training import config, initialize
from megatron.bridge.training.callbacks import Callback
from megatron.bridge.training.gpt_step import forward_step
from megatron.bridge.training.pretrain import pretrain

initialize.compile_helpers = lambda: None  # Megatron's wheel has them compiled, and lacks the Makefile that this runs


class Rows(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    def __len__(self) -> int:
        return 1000 * toy.BATCH

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        ids = toy.batch(index // toy.BATCH)[index % toy.BATCH]
        row = {"tokens": ids, "labels": (ids + 1) % toy.VOCABULARY}
        return row | {"position_ids": torch.arange(toy.LENGTH), "loss_mask": torch.ones(toy.LENGTH)}


@dataclass(kw_only=True)
class Data(config.DatasetProvider):  # type: ignore[misc]
    seq_length: int = toy.LENGTH
    skip_getting_attention_mask_from_dataset: bool = True

    def build_datasets(self, _: Any) -> tuple[Rows, None, None]:
        return Rows(), None, None


class Losses(Callback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.values: list[float] = []

    def on_train_step_end(self, context: Any) -> None:
        self.values += [loss.item() for loss in context.loss_dict.values()]


def main(argv: list[str] | None = None, **changes: Any) -> list[float]:
    """`changes` are further fields of the model's provider."""
    parser = toy.parser(__doc__)
    parser.add_argument("--precision", default="bf16_with_fp8_delayed_scaling_mixed", help="one of Bridge's recipes")
    parser.add_argument("--tensor", type=int, default=1, help="tensor-parallel ranks")
    options = parser.parse_args(argv)
    sizes = {"num_layers": 2, "hidden_size": toy.WIDTH, "num_attention_heads": 4, "seq_length": toy.LENGTH}
    settings = config.ConfigContainer(
        model=GPTModelProvider(
            **sizes, hidden_dropout=0, attention_dropout=0, tensor_model_parallel_size=options.tensor, **changes
        ),
        mixed_precision=None if options.fp32 else options.precision,
        train=config.TrainingConfig(
            train_iters=options.steps, global_batch_size=toy.BATCH, micro_batch_size=toy.BATCH // 2, eval_iters=0
        ),
        optimizer=config.OptimizerConfig(lr=toy.RATE, min_lr=0, use_distributed_optimizer=True),
        ddp=config.DistributedDataParallelConfig(use_distributed_optimizer=True),
        scheduler=config.SchedulerConfig(
            lr_decay_style="constant", start_weight_decay=0, end_weight_decay=0, override_opt_param_scheduler=True
        ),
        dataset=Data(dataloader_type="single", num_workers=0),
        tokenizer=config.TokenizerConfig(tokenizer_type="NullTokenizer", vocab_size=toy.VOCABULARY),
        checkpoint=config.CheckpointConfig(save=str(options.out), load=str(options.out), save_interval=options.steps),
        logger=config.LoggerConfig(),
    )
    pretrain(settings, forward_step, callbacks=[losses := Losses()])
    return losses.values


if __name__ == "__main__":
    toy.show(main())
