"""Cross-entropy on the kernels, which read BF16 logits as they are and keep no copy of them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._structs import LossCall
from . import _abi
from ._route import has_kernels


def _run(logits: Tensor, *others: Tensor | None) -> None:
    call = LossCall(*logits.shape, *map(_abi.address, (logits, *others)), dtype=_abi.DTYPES[logits.dtype])
    _abi.run("cross_entropy", logits.device, _abi.measure("cross_entropy", logits.device, call), call)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        log_sums, losses = (torch.empty(len(logits), dtype=torch.float32, device=logits.device) for _ in range(2))
        _run(logits, targets, log_sums, losses)
        context.save_for_backward(logits, targets, log_sums)
        return losses

    @staticmethod
    def backward(context: Any, losses_grad: Tensor) -> tuple[Tensor, None]:
        logits, targets, log_sums = context.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            return torch.autograd.grad(_in_pytorch(logits, targets), logits, losses_grad, create_graph=True)[0], None
        _run(logits, targets, log_sums, losses_grad.contiguous(), grad := torch.empty_like(logits))
        return grad, None


def _in_pytorch(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), targets.long(), reduction="none")


@_abi.never_compiled
def row_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """In FP32, in the shape of `targets`. One outside the vocabulary counts as the nearest id within it."""
    rows = logits.reshape(-1, logits.shape[-1]).contiguous()
    ids = targets.flatten().clamp(0, rows.shape[1] - 1).int()
    is_plain = type(rows) is Tensor and has_kernels(rows, rows.dtype)
    losses: Tensor = _CrossEntropy.apply(rows, ids) if is_plain else _in_pytorch(rows, ids)
    return losses.view(targets.shape)


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_others: Any,
) -> Tensor:
    """The `loss_function` of a causal language model of transformers."""
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    logits, targets = logits.reshape(-1, vocab_size), shift_labels.flatten().to(logits.device)
    if len(logits) != len(targets):
        raise ValueError(f"there are {len(targets)} labels for {len(logits)} rows of logits")
    counts = targets != ignore_index
    torch._assert_async(((targets >= 0) & (targets < vocab_size) | ~counts).all(), "a label is outside the vocabulary")
    total = row_losses(logits, targets).masked_fill(~counts, 0).sum()
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(total.device)
    return total / (counts.sum() if num_items_in_batch is None else num_items_in_batch)
