"""The step of torch_baseline.py, with `octavo.pytorch`'s TransformerLayer under delayed scaling for its layers.

PYTHONPATH=python python3 bench/torch_layers.py SHAPE [--seconds 5]

The embedding, the BF16 head, the loss, clipping and AdamW stay PyTorch's. It prints the same JSON.
"""

from functools import partial

import torch
from torch import Tensor

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling
from octavo.pytorch.attention import RotaryPositionEmbedding
from torch_baseline import measure
from torch_decoder import Decoder, Layers
from training_step import Step


def octavo_layers(step: Step, model: Decoder, _compiled: bool) -> Layers:
    shape, is_gpt = step.shape, model.family.is_gpt
    layers = torch.nn.ModuleList(
        te.TransformerLayer(
            shape.hidden_size,
            shape.mlp,
            shape.heads,
            num_gqa_groups=shape.kv_heads,
            hidden_dropout=0,
            attention_dropout=0,
            attn_input_format="bshd",
            fuse_qkv_params=True,
            params_dtype=torch.bfloat16,
            bias=is_gpt,
            activation="gelu" if is_gpt else "swiglu",
            normalization="LayerNorm" if is_gpt else "RMSNorm",
        )
        for _ in range(shape.layers)
    )
    model.parameters += layers.parameters()
    angles = None if is_gpt else RotaryPositionEmbedding(shape.head_size)(step.length).to(model.embedding.device)
    recipe = DelayedScaling(amax_history_len=16)

    def run(x: Tensor, micro_batch: int) -> Tensor:
        is_first = None if step.micro_batches == 1 else micro_batch == 0
        with te.autocast(recipe=recipe):
            for layer in layers:
                x = layer(x, rotary_pos_emb=angles, is_first_microbatch=is_first)
        return x

    return run


if __name__ == "__main__":
    measure(__doc__, lambda step: partial(octavo_layers, step))
