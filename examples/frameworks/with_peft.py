"""LoRA adapters on a Llama whose frozen layers run in FP8, and their merging into OUT/merged.

python -m octavo.pytorch examples/frameworks/with_peft.py --out runs/peft
"""

import peft
import torch
import toy
from accelerate import Accelerator


def main(argv: list[str] | None = None) -> list[float]:
    options = toy.parser(__doc__).parse_args(argv)
    accelerator = Accelerator(mixed_precision="no" if options.fp32 else "fp8")
    model = peft.get_peft_model(toy.llama(), peft.LoraConfig(r=8, lora_alpha=32, target_modules="all-linear"))
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), toy.RATE))
    if options.out.exists():
        accelerator.load_state(options.out)

    losses = []
    for step in range(accelerator.step, options.steps):
        ids = toy.batch(step, accelerator.process_index).to(accelerator.device)
        with accelerator.accumulate(model):
            loss = model(ids, labels=ids).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    accelerator.save_state(options.out)
    accelerator.unwrap_model(model).merge_and_unload().save_pretrained(options.out / "merged")
    return losses


if __name__ == "__main__":
    toy.show(main())
