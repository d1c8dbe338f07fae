"""Dropout's loss and gradients, against transformers under the same masks."""

import pytest
import torch
import torch.nn.functional as F

from steps import FP8, PACKED, backward, errors, make_job, overall_error, run_ours
from styles import random_model

SHARE = 0.3


def bits(key, *counters):
    """SplitMix64, once for each counter."""
    for counter in counters:
        key = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def masked_loss_sum(model, batch, index):
    key = bits(0, 0, 6, 1, index) % 2**32  # of seed 0's first step
    lasts = ("o_proj", "down_proj", "c_proj")
    modules = [module for name, module in model.named_modules() if name.endswith(lasts)]
    tokens, targets, weights = (torch.tensor(batch[name]) for name in ("tokens", "targets", "weights"))
    logits = []
    for rows in torch.arange(len(tokens)).split(batch["lengths"]):

        def drop(module, _, output, rows=rows):
            site, cols = modules.index(module), range(output.shape[-1])
            draws = [
                [bits(key, site, row << 32 | col // 4) >> col % 4 * 16 & 0xFFFF for col in cols]
                for row in rows.tolist()
            ]
            return output * (torch.tensor(draws) >= SHARE * 2**16) / (1 - SHARE)

        hooks = [module.register_forward_hook(drop) for module in modules]
        logits.append(model(tokens[rows][None]).logits[0])
        for hook in hooks:
            hook.remove()
    return F.cross_entropy(torch.cat(logits), targets, reduction="none") @ weights


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("style", ["llama", "gpt2-odd"])
def test_gradients_match_transformers(driver, fp8_device, tmp_path, style, recompute):
    model = random_model(style)
    model.save_pretrained(tmp_path / "model")
    job = make_job(model, PACKED, dropout=SHARE, recompute=recompute)
    batches = job["steps"][0]
    loss, grads = backward(model, batches, lambda batch: masked_loss_sum(model, batch, batches.index(batch)))
    exact = run_ours(driver, tmp_path, job, fp8_device)
    assert exact["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert max(errors(exact["moments"], grads).values()) < 1e-4

    narrow = FP8 | {"activations": "bf16"}
    plain = job | {"dropout": 0}
    noise = overall_error(*(run_ours(driver, tmp_path, one, fp8_device)["moments"] for one in (plain | narrow, plain)))
    assert overall_error(run_ours(driver, tmp_path, job | narrow, fp8_device)["moments"], grads) < 1.5 * noise
