"""Chooses each token's experts, and gives the loss that balances them. All of it is computed in FP32."""

import torch
from torch import Tensor

from .._arguments import check_choice, check_count, divided
from ._route import check_floats

__all__ = ["fused_compute_score_for_moe_aux_loss", "fused_moe_aux_loss", "fused_topk_with_score_function"]


def _checked(logits: Tensor, topk: int, score_function: str) -> Tensor:
    check_choice("score_function", score_function, ("softmax", "sigmoid"))
    check_count("topk", topk, most=check_floats("logits", logits).shape[-1])
    return logits.float()


def _top(scores: Tensor, count: int) -> Tensor:
    """Bool, in the shape of `scores`."""
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, scores.topk(count).indices, True)


def _normalized(scores: Tensor) -> Tensor:
    return scores / (scores.sum(-1, keepdim=True) + 1e-20)


def _in_best_groups(scores: Tensor, topk: int, groups: int, kept: int) -> Tensor:
    """A group ranks by the sum of as many of its best scores as it would have to supply."""
    size = divided("the number of experts", scores.shape[-1], "num_groups", groups)
    check_count("group_topk", kept, least=-(-topk // size), most=min(groups, topk))
    grouped = scores.unflatten(-1, (groups, size))
    is_kept = _top(grouped.topk(topk // kept).values.sum(-1), kept)
    return torch.where(is_kept[..., None], grouped, -torch.inf).flatten(-2)


def fused_topk_with_score_function(
    logits: Tensor,
    topk: int,
    use_pre_softmax: bool,
    num_groups: int | None,
    group_topk: int | None,
    scaling_factor: float | None,
    score_function: str,
    expert_bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Gives the probabilities, which are zero for the other experts, and the mask of those chosen.

    `expert_bias` sways the choice among sigmoid scores, and not the probabilities.
    """
    scores = _checked(logits, topk, score_function)
    is_sigmoid = score_function == "sigmoid"
    if expert_bias is not None and not is_sigmoid:
        raise ValueError("expert_bias needs score_function='sigmoid'")
    scores = scores.sigmoid() if is_sigmoid else scores.softmax(-1) if use_pre_softmax else scores
    ranks = scores.detach() if expert_bias is None else scores.detach() + expert_bias
    if group_topk is not None and group_topk > 0:
        ranks = _in_best_groups(ranks, topk, num_groups or 0, group_topk)
    is_chosen = _top(ranks, topk)
    if is_sigmoid or use_pre_softmax:
        probs = scores.masked_fill(~is_chosen, 0)
        probs = _normalized(probs) if is_sigmoid and topk > 1 else probs
    else:
        probs = scores.masked_fill(~is_chosen, -torch.inf).softmax(-1)
    return (probs * (scaling_factor or 1)).to(logits.dtype), is_chosen


def fused_compute_score_for_moe_aux_loss(logits: Tensor, topk: int, score_function: str) -> tuple[Tensor, Tensor]:
    """Gives the mask of the top experts, and the scores of all, which sum to one."""
    scores = _checked(logits, topk, score_function)
    scores = scores.softmax(-1) if score_function == "softmax" else _normalized(scores.sigmoid())
    return _top(scores.detach(), topk), scores


def fused_moe_aux_loss(
    probs: Tensor, tokens_per_expert: Tensor, total_num_tokens: int, num_experts: int, topk: int, coeff: float
) -> Tensor:
    """The Switch Transformer's: each expert's share of the choices times its mean score, summed."""
    shares = tokens_per_expert.float() / (topk * total_num_tokens)
    means = check_floats("probs", probs).float().sum(0) / total_num_tokens
    return ((shares * means).sum() * (num_experts * coeff)).to(probs.dtype)
