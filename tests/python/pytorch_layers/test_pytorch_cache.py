"""Decoding with InferenceParams gives what a pass over each whole sequence gives."""

import pytest
import torch

import octavo.pytorch as te
from plain_layers import RECIPES, Plain, distance, future, randomized

# Sequences start, go on by one token or by several, change places, and end so that another takes their slot.
STEPS = [{"a": 5, "b": 2}, {"a": 1, "b": 1, "c": 4}, {"c": 3, "a": 1}, {"d": 2, "c": 1, "a": 1}, {"d": 1}]
OPTIONS = {"num_attention_heads": 4, "num_gqa_groups": 2, "hidden_dropout": 0, "attention_dropout": 0}

pytestmark = pytest.mark.usefixtures("seeded")


def new_layers(device, **options):
    options |= OPTIONS | {"device": device, "self_attn_mask_type": "padding_causal"}
    return [randomized(te.TransformerLayer(32, 48, layer_number=number, **options)).eval() for number in (1, 2)]


@pytest.mark.parametrize("window", [None, (3, 0)])
@pytest.mark.parametrize("layout", ["bshd", "sbhd", "thd"])
@torch.no_grad()
def test_steps_match_whole_sequences(device, layout, window):
    layers, cache = (
        new_layers(device, attn_input_format=layout, window_size=window),
        te.InferenceParams(3, 8, 2, 8, torch.float32),
    )
    inputs, angles = {name: torch.randn(8, 32) for name in "abcd"}, te.RotaryPositionEmbedding(8)(8).to(device)
    hidden = future(8) | (torch.ones(8, 8, dtype=torch.bool).tril(-4) if window else False)
    expected = torch.stack(list(inputs.values()))
    for layer in layers:
        expected = Plain(layer, OPTIONS).transformer(expected, hidden, torch.arange(8))
    expected, done = dict(zip(inputs, expected, strict=True)), dict.fromkeys(inputs, 0)
    for step in STEPS:
        cache.pre_step(step)
        assert cache.get_seqlens_pre_step().tolist()[: len(step)] == [done[name] for name in step]
        parts = [inputs[name][done[name] :][:count] for name, count in step.items()]
        x = torch.cat(parts) if layout == "thd" else torch.nn.utils.rnn.pad_sequence(parts, layout == "bshd", torch.nan)
        for layer in layers:
            x = layer(x.to(device), inference_params=cache, rotary_pos_emb=angles)
        outputs = x.split(list(step.values())) if layout == "thd" else x.unbind(layout.index("b"))
        for (name, count), output in zip(step.items(), outputs, strict=True):
            assert distance(output[:count], expected[name][done[name] :][:count]) < 2e-5
            done[name] += count


@torch.inference_mode()
def test_decoding_in_fp8(fp8_device):
    layer, cache = new_layers(fp8_device, attn_input_format="bshd")[0], te.InferenceParams(2, 6)
    x, outputs = torch.randn(2, 6, 32, device=fp8_device), []
    with te.autocast(recipe=RECIPES["block"]):  # whose scales do not depend on the other tokens
        for part in x.split([4, 1, 1], 1):
            cache.pre_step({0: part.shape[1], 1: part.shape[1]})
            outputs.append(layer(part, inference_params=cache))
        assert distance(torch.cat(outputs, 1), layer(x, self_attn_mask_type="causal")) < 1e-3


def test_misuse_is_named():
    layer, cache, x = new_layers("cpu")[0], te.InferenceParams(2, 4), torch.randn(3, 1, 32)
    with pytest.raises(RuntimeError, match="pre_step"):
        layer(x, inference_params=cache)
    for step, message in (({0: 5}, "new tokens of sequence 0"), (dict.fromkeys(range(3), 1), "number of sequences")):
        with pytest.raises(ValueError, match=message):
            cache.pre_step(step)
    cache.pre_step({0: 3})
    with pytest.raises(ValueError, match="announced"):
        layer(x[:2], inference_params=cache)
    layer(x, inference_params=cache)
    with pytest.raises(ValueError, match="two layers have layer_number=1"):
        new_layers("cpu")[0](x, inference_params=cache)
    with pytest.raises(TypeError, match="InferenceParams"):
        layer(x, inference_params=5)
