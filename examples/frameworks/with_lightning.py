"""A Llama in FP8 under Lightning.

python -m octavo.pytorch examples/frameworks/with_lightning.py --out runs/lightning
"""

import lightning
import torch
import toy
from lightning.pytorch.plugins import TransformerEnginePrecision


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = toy.llama()
        self.losses: list[float] = []

    def training_step(self, _: int) -> torch.Tensor:
        ids = toy.batch(self.global_step, self.global_rank).to(self.device)
        loss: torch.Tensor = self.model(ids, labels=ids).loss
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), toy.RATE)


def main(argv: list[str] | None = None) -> list[float]:
    options = toy.parser(__doc__).parse_args(argv)
    # precision="transformer-engine" works too, but keeps the weights and the optimizer's state in BF16.
    fp8 = TransformerEnginePrecision(weights_dtype=torch.float32, fallback_compute_dtype=torch.bfloat16)
    trainer = lightning.Trainer(
        plugins=None if options.fp32 else fp8,
        max_steps=options.steps,
        logger=False,
        enable_checkpointing=False,
    )
    module, checkpoint = Module(), options.out / "last.ckpt"
    trainer.fit(module, range(options.steps), ckpt_path=checkpoint if checkpoint.exists() else None)
    trainer.save_checkpoint(checkpoint)
    return module.losses


if __name__ == "__main__":
    toy.show(main())
