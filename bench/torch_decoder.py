"""A decoder of any family in BF16 PyTorch, with fused projections.

It leaves out what would cost PyTorch its fastest attention, windows and caps on the scores, and also constant factors.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from model_shapes import Shape

Weights = dict[str, Tensor]
Layers = Callable[[Tensor, int], Tensor]  # all of them, on the micro-batch of that number


class Decoder:
    def __init__(self, shape: Shape, length: int, *, frozen: bool = False, lora_rank: int = 0) -> None:
        self.shape, self.family, self.lora_rank = shape, shape.family, lora_rank
        self.frozen = frozen or lora_rank > 0
        self.parameters: list[Tensor] = []  # those that are trained
        self.last = self.norm_weights("norm", shape.hidden_size)
        self.embedding = self.weight(shape.vocabulary, shape.hidden_size)
        self.last["head"] = self.embedding if shape.tied else self.weight(shape.vocabulary, shape.hidden_size)
        self.positions = self.weight(length, shape.hidden_size) if self.family.is_gpt else None
        speeds = 500000.0 ** torch.linspace(0, -1, shape.head_size // 2 + 1)[:-1]
        turns = torch.arange(length)[:, None, None] * speeds
        self.cos, self.sin = turns.cos(), turns.sin()

    def weight(self, *sizes: int, mean: float = 0, is_adapter: bool = False) -> Tensor:
        values = torch.empty(sizes, dtype=torch.bfloat16).normal_(mean, 0.02)
        if is_adapter or not self.frozen:
            self.parameters.append(values.requires_grad_())
        return values

    def norm_weights(self, name: str, size: int) -> Weights:
        return {name: self.weight(size, mean=1)} | ({f"{name}.bias": self.weight(size)} if self.family.is_gpt else {})

    def layer_weights(self) -> Weights:
        made: Weights = {}
        for name, size in self.shape.norms.items():
            made |= self.norm_weights(name, size)
        for name, (parts, inputs) in self.shape.matrices.items():
            made[name] = self.weight(sum(parts), inputs)
            if self.family.is_gpt or (name == "qkv" and self.family.qkv_bias):
                made[f"{name}.bias"] = self.weight(sum(parts))
            if rank := self.lora_rank * len(parts):  # the parts' adapters run as one
                made[f"{name}.a"] = self.weight(rank, inputs, is_adapter=True)
                made[f"{name}.b"] = self.weight(sum(parts), rank, is_adapter=True)
        return made

    def norm(self, x: Tensor, w: Weights, name: str) -> Tensor:
        """It does nothing where the family has no such norm."""
        if name not in w:
            return x
        if self.family.is_gpt:
            return F.layer_norm(x, x.shape[-1:], w[name], w[f"{name}.bias"])
        groups = x.unflatten(-1, (-1, len(w[name])))
        return F.rms_norm(groups, w[name].shape, w[name], 1e-5).flatten(-2)

    def project(self, x: Tensor, w: Weights, name: str) -> Tensor:
        y = F.linear(x, w[name], w.get(f"{name}.bias"))
        return y + F.linear(F.linear(x, w[f"{name}.a"]), w[f"{name}.b"]) if self.lora_rank else y

    def turn(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=3)
        return torch.cat([(a * self.cos - b * self.sin).bfloat16(), (a * self.sin + b * self.cos).bfloat16()], dim=3)

    def attention(self, x: Tensor, w: Weights) -> Tensor:
        heads, kv_heads, size = self.shape.heads, self.shape.kv_heads, self.shape.head_size
        q, k, v = self.project(x, w, "qkv").split_with_sizes([heads * size, kv_heads * size, kv_heads * size], dim=2)
        q, k, v = (part.unflatten(2, (-1, size)) for part in (self.norm(q, w, "queries"), self.norm(k, w, "keys"), v))
        if not self.family.is_gpt:
            q, k = self.turn(q), self.turn(k)
        mixed = F.scaled_dot_product_attention(
            q.movedim(2, 1), k.movedim(2, 1), v.movedim(2, 1), is_causal=True, enable_gqa=kv_heads < heads
        )
        return self.project(mixed.movedim(1, 2).flatten(2), w, "out")

    def mlp(self, x: Tensor, w: Weights) -> Tensor:
        wide = self.project(x, w, "up")
        if self.family.is_gpt:
            return self.project(F.gelu(wide, approximate="tanh"), w, "down")
        gates, values = wide.chunk(2, dim=2)
        gates = F.gelu(gates, approximate="tanh") if self.family.gelu else F.silu(gates)
        return self.project(gates * values, w, "down")

    def layer(self, x: Tensor, w: Weights) -> Tensor:
        x = x + self.norm(self.attention(self.norm(x, w, "before attention"), w), w, "after attention")
        return x + self.norm(self.mlp(self.norm(x, w, "before mlp"), w), w, "after mlp")

    def embed(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, self.embedding)
        return x if self.positions is None else x + self.positions

    def logits(self, x: Tensor, count: int) -> Tensor:
        """Of each row's last `count` tokens, row after row."""
        logits = F.linear(self.norm(x[:, -count:], self.last, "norm").flatten(0, 1), self.last["head"]).float()
        cap = self.family.logit_cap
        return cap * torch.tanh(logits / cap) if cap else logits


def plain_layers(model: Decoder, compiled: bool) -> Layers:
    layers = [model.layer_weights() for _ in range(model.shape.layers)]
    layer = torch.compile(model.layer, dynamic=False, disable=not compiled)

    def run(x: Tensor, _micro_batch: int) -> Tensor:
        for weights in layers:
            x = layer(x, weights)
        return x

    return run
