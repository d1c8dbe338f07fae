"""A Llama in FP8 under Accelerate.

python -m octavo.pytorch examples/frameworks/with_accelerate.py --out runs/accelerate
"""

import torch
import toy
from accelerate import Accelerator


def main(argv: list[str] | None = None) -> list[float]:
    options = toy.parser(__doc__).parse_args(argv)
    accelerator = Accelerator(mixed_precision="no" if options.fp32 else "fp8")
    model = toy.llama()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), toy.RATE))
    if options.out.exists():
        accelerator.load_state(options.out)

    losses = []
    for step in range(accelerator.step, options.steps):
        ids = toy.batch(step, accelerator.process_index).to(accelerator.device)
        with accelerator.accumulate(model):  # which counts the steps
            loss = model(ids, labels=ids).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    accelerator.save_state(options.out)
    return losses


if __name__ == "__main__":
    toy.show(main())
