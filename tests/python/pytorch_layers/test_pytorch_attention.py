"""DotProductAttention and rotary positions against the plain formulas."""

import pytest
import torch

import octavo.pytorch as te
from octavo.pytorch.attention.rope import apply_rotary_pos_emb
from plain_layers import assert_close, attention, future, outcome, turned

HEADS, GROUPS, SIZE = 6, 2, 16
TYPES = pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])


def drawn(queries, keys, dtype, batch=(3,), value_size=SIZE):
    torch.manual_seed(0)
    shapes = [(queries, HEADS, SIZE), (keys, GROUPS, SIZE), (keys, GROUPS, value_size)]
    return [torch.randn(*batch, *shape).to(dtype) for shape in shapes]


def on(device, value):
    if isinstance(value, tuple) and isinstance(value[0], torch.Tensor):
        return tuple(one.to(device) for one in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


def check(device, inputs, expect, tolerance, made=None, **given):
    layer = te.DotProductAttention(HEADS, (SIZE, inputs[2].shape[-1]), GROUPS, **{"qkv_format": "bshd"} | (made or {}))
    given = {name: on(device, value) for name, value in given.items()}
    ours = outcome(lambda *qkv: layer(*qkv, **given), {}, [x.to(device) for x in inputs])
    assert_close(ours, outcome(expect, {}, [x.float() for x in inputs]), tolerance)


def padding(lengths, longest):
    return (torch.arange(longest) >= torch.tensor(lengths)[:, None])[:, None, None]


def offsets(lengths):
    return torch.tensor([0, *lengths]).cumsum(0).int()


@TYPES
@pytest.mark.parametrize(("queries", "keys"), [(9, 9), (5, 12), (12, 5), (1, 7)])
@pytest.mark.parametrize(
    ("kind", "window"),
    [("no_mask", None), ("no_mask", (2, 1)), ("causal", None), ("causal", (3, 0)), ("causal_bottom_right", (3, 0))],
)
def test_bands(device, dtype, tolerance, queries, keys, kind, window):
    if (queries, kind) == (1, "causal"):
        queries = 2  # one key gives no gradient to compare
    distance = torch.arange(keys) - torch.arange(queries)[:, None] - (0 if kind == "causal" else keys - queries)
    left, right = window or (99, 0 if kind == "causal" else 99)
    hidden = (distance < -left) | (distance > right)
    inputs = drawn(queries, keys, dtype)
    check(device, inputs, lambda *qkv: attention(*qkv, hidden), tolerance, attn_mask_type=kind, window_size=window)


@TYPES
@pytest.mark.parametrize("kind", ["padding", "padding_causal", "causal,padding"])
@pytest.mark.parametrize("way", ["mask", "left mask", "lengths"])
def test_padding(device, dtype, tolerance, kind, way):
    lengths = (9, 4, 0)
    pads = padding(lengths, 9).flip(3) if way == "left mask" else padding(lengths, 9)
    hidden = pads | pads.mT | (future(9) if "causal" in kind else False)
    starts = offsets(lengths).to(device)
    given = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts} if way == "lengths" else {"attention_mask": pads}
    check(
        device, drawn(9, 9, dtype), lambda *qkv: attention(*qkv, hidden), tolerance, {"attn_mask_type": kind}, **given
    )


@TYPES
def test_padded_cross_attention_aligns_the_real_ends(device, dtype, tolerance):
    query_lengths, key_lengths = torch.tensor([5, 2, 4]), torch.tensor([12, 6, 3])
    masks = padding(query_lengths.tolist(), 5), padding(key_lengths.tolist(), 12)
    late = torch.arange(12) - torch.arange(5)[:, None] > (key_lengths - query_lengths).view(3, 1, 1, 1)
    hidden = masks[0].mT | masks[1] | late
    made = {"attn_mask_type": "padding_causal_bottom_right", "attention_type": "cross"}
    check(device, drawn(5, 12, dtype), lambda *qkv: attention(*qkv, hidden), tolerance, made, attention_mask=masks)


@TYPES
def test_an_arbitrary_mask_with_its_own_scale_and_value_size(device, dtype, tolerance):
    inputs, hidden = drawn(7, 8, dtype, value_size=24), torch.rand(3, 1, 7, 8) < 0.4
    hidden[0, 0, 2] = True
    made = {"attn_mask_type": "arbitrary", "softmax_scale": 0.1}
    check(device, inputs, lambda *qkv: attention(*qkv, hidden, 0.1), tolerance, made, attention_mask=hidden)


@TYPES
@pytest.mark.parametrize("kind", ["pre_scale_bias", "post_scale_bias", "alibi"])
def test_biases(device, dtype, tolerance, kind):
    inputs, bias = drawn(9, 9, dtype), torch.randn(1, HEADS, 9, 9).to(dtype)
    slopes = torch.tensor([1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8])[:, None, None]  # the ALiBi paper's
    added = {
        "pre_scale_bias": bias / 4,
        "post_scale_bias": bias,
        "alibi": slopes * (torch.arange(9) - torch.arange(9)[:, None]),
    }
    given = {"core_attention_bias_type": kind, "core_attention_bias": None if kind == "alibi" else bias}
    check(device, inputs, lambda *qkv: attention(*qkv, future(9), bias=added[kind]), tolerance, **given)


@TYPES
def test_the_default_layout_has_the_sequence_first(device, dtype, tolerance):
    inputs = [x.transpose(0, 1) for x in drawn(9, 9, dtype)]

    def expect(*qkv):
        return attention(*(x.transpose(0, 1) for x in qkv), future(9)).transpose(0, 1)

    check(device, inputs, expect, tolerance, {"qkv_format": "sbhd"}, checkpoint_core_attention=True)


@TYPES
@pytest.mark.parametrize("kind", ["padding", "padding_causal"])
@pytest.mark.parametrize(
    ("sides", "gap"),
    [
        (((4, 0, 9, 2),) * 2, 0),
        (((4, 0, 9, 2),) * 2, 3),
        (((4, 0, 9, 2), (6, 2, 1, 8)), 0),
        (((3, 70, 0, 2, 33, 1, 5), (2, 66, 4, 3, 9, 1, 7)), 1),
    ],
)
def test_packed_sequences(device, dtype, tolerance, kind, sides, gap):
    starts = [offsets([length + gap for length in lengths]) for lengths in sides]
    inputs = drawn(*(int(one[-1]) + 2 for one in starts), dtype, batch=())

    def expect(q, k, v):
        out = torch.zeros(len(q), HEADS * SIZE)
        for first, first_key, count, key_count in zip(starts[0], starts[1], *sides, strict=False):
            keys, hidden = slice(first_key, first_key + key_count), future(count, key_count) & ("causal" in kind)
            if count:
                out[first : first + count] = attention(
                    q[None, first : first + count], k[None, keys], v[None, keys], hidden
                )
        return out

    given = {"cu_seqlens_q": offsets(sides[0]), "cu_seqlens_kv": offsets(sides[1])}
    given |= {"cu_seqlens_q_padded": starts[0], "cu_seqlens_kv_padded": starts[1]}
    check(device, inputs, expect, tolerance, {"qkv_format": "thd", "attn_mask_type": kind}, **given)


def test_short_sequences_are_not_padded_to_a_long_one(device):
    layer = te.DotProductAttention(2, 16, qkv_format="thd", attn_mask_type="padding")
    x, starts = torch.randn(1024, 2, 16, device=device, requires_grad=True), offsets([512] + [2] * 256).to(device)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one) or one, lambda one: one):
        layer(x, x, x, cu_seqlens_q=starts, cu_seqlens_kv=starts)
    sizes = {storage.data_ptr(): storage.nbytes() for storage in map(torch.Tensor.untyped_storage, kept)}
    assert sum(sizes.values()) < 20 * x.nbytes


def test_offsets_that_numpy_refills_are_read_again():
    layer, x = te.DotProductAttention(2, 16, qkv_format="thd", attn_mask_type="padding"), torch.randn(9, 2, 16)
    starts = offsets((3, 3, 3))
    layer(x, x, x, cu_seqlens_q=starts, cu_seqlens_kv=starts)
    starts.numpy()[1:3] = 7, 8
    torch.testing.assert_close(
        *(layer(x, x, x, cu_seqlens_q=one, cu_seqlens_kv=one) for one in (starts, starts.clone()))
    )


def test_dropout_on_packed_sequences_drops_weights_within_each(device):
    layer = te.DotProductAttention(1, 16, attention_dropout=0.5, qkv_format="thd", attn_mask_type="padding_causal")
    zeros, values = torch.zeros(16, 1, 16, device=device), torch.eye(16, device=device)[:, None]
    starts = offsets((6, 10)).to(device)
    weights = layer(zeros, zeros, values, cu_seqlens_q=starts, cu_seqlens_kv=starts).cpu()
    seen = torch.block_diag(torch.ones(6, 6), torch.ones(10, 10)).tril()
    torch.testing.assert_close(weights, 2 * seen / seen.sum(1, keepdim=True) * (weights > 0))
    assert 0.25 < (weights > 0).sum() / seen.sum() < 0.75


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_in_each_layout(device, interleaved):
    angles = te.RotaryPositionEmbedding(SIZE, rotary_percent=0.5, interleaved=interleaved)(20).to(device)
    x, firsts = torch.randn(2, 7, HEADS, SIZE), torch.tensor([0, 11])
    expected = torch.cat(
        [turned(row[None], torch.arange(7) + first, 8, interleaved) for row, first in zip(x, firsts, strict=True)]
    )
    given = {"start_positions": firsts.to(device), "interleaved": interleaved, "cu_seqlens": offsets((7, 7)).to(device)}
    layouts = {"bshd": lambda t: t, "sbhd": lambda t: t.transpose(0, 1), "thd": lambda t: t.flatten(0, 1)}
    for name, arranged in layouts.items():
        torch.testing.assert_close(
            apply_rotary_pos_emb(arranged(x).to(device), angles, name, **given).cpu(), arranged(expected)
        )


@pytest.mark.parametrize("size", [6, 64])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 4e-3)])
def test_fused_rotary_positions_in_each_layout(device, size, dtype, tolerance):
    angles = te.RotaryPositionEmbedding(size)(20).to(device)
    x, grad = (torch.randn(2, 7, 4, size).to(dtype).float() for _ in range(2))
    expected = turned(x.requires_grad_()[:, :, 1:], torch.arange(7), size)
    (x_grad,) = torch.autograd.grad(expected, x, grad[:, :, 1:])
    layouts = {"bshd": lambda t: t, "sbhd": lambda t: t.transpose(0, 1), "thd": lambda t: t.flatten(0, 1)}
    for name, arranged in layouts.items():
        heads = arranged(x.to(device, dtype)[:, :, 1:])
        y = apply_rotary_pos_emb(heads, angles, name, fused=True, cu_seqlens=offsets((7, 7)).to(device))
        (found,) = torch.autograd.grad(y, x, arranged(grad[:, :, 1:]).to(y))
        assert_close({"y": y, "grad": found}, {"y": arranged(expected), "grad": x_grad}, tolerance)


def test_rotary_positions_are_interpolated_and_offset():
    plain = te.RotaryPositionEmbedding(8)
    stretched = te.RotaryPositionEmbedding(8, seq_len_interpolation_factor=2, pretrained_max_position_embeddings=4)
    torch.testing.assert_close(stretched(8), plain(8) / 2)
    torch.testing.assert_close(stretched(16), plain(16) / 4)
    torch.testing.assert_close(plain(3, offset=5), plain(8)[5:])
