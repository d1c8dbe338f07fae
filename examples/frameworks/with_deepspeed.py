"""A GPT of Transformer Engine's layers under DeepSpeed, which has no FP8 switch of its own.

python -m octavo.pytorch -m torch.distributed.run --nproc-per-node 2 \\
    examples/frameworks/with_deepspeed.py --out runs/deepspeed --stage 3
"""

import deepspeed
import torch
import toy
import transformer_engine.pytorch as te


class Gpt(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        options = {"hidden_dropout": 0, "attention_dropout": 0, "attn_input_format": "bshd"}
        self.embedding = torch.nn.Embedding(toy.VOCABULARY, toy.WIDTH)
        self.layers = torch.nn.Sequential(*(te.TransformerLayer(toy.WIDTH, 256, 4, **options) for _ in range(2)))
        self.head = torch.nn.Linear(toy.WIDTH, toy.VOCABULARY)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.layers(self.embedding(ids[:, :-1])))
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())


def main(argv: list[str] | None = None) -> list[float]:
    parser = toy.parser(__doc__)
    parser.add_argument("--stage", type=int, choices=(1, 2, 3), default=2, help="of ZeRO")
    parser.add_argument("--zero-init", action="store_true", help="shard each layer as it is made, in stage 3")
    options = parser.parse_args(argv)
    config = {
        "train_micro_batch_size_per_gpu": toy.BATCH,
        "zero_optimization": {"stage": options.stage, "stage3_param_persistence_threshold": 0},
        "optimizer": {"type": "AdamW", "params": {"lr": toy.RATE, "torch_adam": True}},
    }
    deepspeed.init_distributed()
    torch.manual_seed(0)
    with deepspeed.zero.Init(config_dict_or_path=config, enabled=options.zero_init):
        model = Gpt()
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    if options.out.exists():
        engine.load_checkpoint(options.out)

    losses = []
    for step in range(engine.global_steps, options.steps):
        with te.autocast(enabled=not options.fp32):
            loss = engine(toy.batch(step, engine.global_rank).to(engine.device))
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    engine.save_checkpoint(options.out)
    return losses


if __name__ == "__main__":
    toy.show(main())
