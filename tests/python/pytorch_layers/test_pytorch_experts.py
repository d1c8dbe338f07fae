"""GroupedLinear, the permutations and the router, against loops over tokens."""

import copy

import pytest
import torch
import torch.nn.functional as F

import emulation
import octavo.pytorch as te
from mixtures import codes_and_scale
from octavo.pytorch import _grouped_gemm
from plain_layers import RECIPES, Plain, assert_close, distance, outcome, randomized

pytestmark = pytest.mark.usefixtures("seeded")


def cast(scale, x):
    codes, inverse = scale.cast(x)
    return codes.float() * inverse


class Experts(torch.autograd.Function):
    """The experts share the scales of x and of the gradient, and each weight has the one that its own amax gives."""

    @staticmethod
    def forward(context, x, stack, experts, scales):
        codes, inverses = codes_and_scale(stack, emulation.E4M3, (1, 2))
        context.kept = cast(scales[0], x), codes.float() * inverses, experts, scales[1]
        return torch.einsum("ti,toi->to", context.kept[0], context.kept[1][experts])

    @staticmethod
    def backward(context, grad):
        x, stack, experts, scale = context.kept
        grad = cast(scale, grad)
        stack_grad = torch.zeros_like(stack).index_add(0, experts, grad[:, :, None] * x[:, None])
        return torch.einsum("to,toi->ti", grad, stack[experts]), stack_grad, None, None


@pytest.mark.parametrize("name", [None, *RECIPES])
@pytest.mark.parametrize("is_grouped", [True, False])
def test_grouped_linear_is_a_linear_layer_for_each_expert(monkeypatch, fp8_device, name, is_grouped):
    monkeypatch.setattr(_grouped_gemm, "_has_grouped_gemm", lambda _: is_grouped)
    layer = randomized(te.GroupedLinear(3, 40, 128 if name == "block" else 24, device=fp8_device))
    plain = Plain(layer, {}, name, fp8_device)
    own = dict(plain.parameters)
    plain.parameters = {f"{key[-1]}.{key[:-1]}": value for key, value in own.items()}
    job = {"history": 2, "margin": int(name == "delayed"), "recipe": name}
    scales = plain.scales["shared"] = [emulation.Scale(dtype, job) for dtype in (emulation.E4M3, emulation.E5M2)]
    for counts in ([5, 17, 2], [1, 20, 3], [9, 0, 15], [0, 0, 24]):
        x = torch.randn(24, 40)
        run = te.autocast(name is not None, recipe=RECIPES.get(name))(lambda x, counts=counts: layer(x, counts))
        ours = outcome(run, dict(layer.named_parameters()), [x.to(fp8_device)])

        def each(x, counts=counts):
            if is_grouped and name in ("delayed", "current"):
                experts = torch.arange(3).repeat_interleave(torch.tensor(counts))
                stack, biases = (torch.stack([own[f"{kind}{at}"] for at in range(3)]) for kind in ("weight", "bias"))
                return Experts.apply(x, stack, experts, scales) + biases[experts]
            return torch.cat([plain.linear(part, f"{at}.") for at, part in enumerate(x.split(counts)) if len(part)])

        expected = outcome(each, own, [x])
        for unused in ours.keys() - expected.keys():
            assert not ours.pop(unused).any()
        assert_close(ours, expected, 1e-3)
        plain.update()


@pytest.mark.parametrize("name", [None, "delayed"])
def test_grouped_linear_repeats_under_checkpoints_and_follows_its_weights(fp8_device, name):
    first = randomized(te.GroupedLinear(2, 32, 16, params_dtype=torch.bfloat16, device=fp8_device))
    second = copy.deepcopy(first)
    for is_first in (True, False, False):
        x = torch.randn(7, 32).to(first.weight0)
        runs = (
            lambda x: first(x, [3, 4]),
            lambda x, is_first=is_first: te.checkpoint(second, x, [3, 4], is_first, use_reentrant=False),
        )
        usual, repeated = (
            outcome(te.autocast(name is not None, recipe=RECIPES.get(name))(run), dict(layer.named_parameters()), [x])
            for run, layer in zip(runs, (first, second), strict=True)
        )
        assert_close(repeated, usual, 0)
        with torch.no_grad():
            for layer in () if is_first else (first, second):
                layer.weight1.neg_()
    empty = first(x[:0].requires_grad_(), [0, 0])
    empty.sum().backward()
    assert not first.weight1.grad.any()
    first.weight1 = torch.nn.Parameter(first.weight1[:8])
    with pytest.raises(ValueError, match="the weight has the shape"):
        first(x, [3, 4])


def test_grouped_linear_resumes_and_fills_main_grads(fp8_device):
    first, second = (
        te.GroupedLinear(2, 16, 16, fuse_wgrad_accumulation=True, return_bias=True, device=fp8_device) for _ in range(2)
    )
    for weight in (first.weight0, first.weight1):
        weight.main_grad = torch.ones_like(weight)
    x = torch.randn(6, 16, device=fp8_device)
    run = te.autocast(recipe=RECIPES["delayed"])(lambda layer, x: layer(x, torch.tensor([2, 4])))
    y, biases = run(first, 50 * x)
    y.sum().backward()
    assert biases == [first.bias0, first.bias1]
    assert distance(first.weight1.main_grad, 1 + 50 * x[2:].sum(0).expand(16, -1)) < 0.05
    second.load_state_dict(first.state_dict())
    assert torch.equal(run(first, x)[0], run(second, x)[0])
    for counts in ([6], [2, 3], [7, -1]):
        with pytest.raises(ValueError, match="m_splits"):
            first(x, counts)


def test_padding_and_back():
    x = torch.randn(20, 3, requires_grad=True)
    padded, counts = te.Fp8Padding(3)(x, [3, 0, 17])
    assert counts == [16, 0, 32]
    assert torch.equal(padded, torch.cat((x[:3], torch.zeros(13, 3), x[3:], torch.zeros(15, 3))))
    assert torch.equal(torch.autograd.grad(te.Fp8Unpadding(3)(padded, [3, 0, 17]), x, x)[0], x)


@pytest.mark.parametrize("kept", [-1, 15])
@pytest.mark.parametrize("kind", ["mask", "index"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "pytorch"])
def test_permuting_and_back(device, kind, kept, dtype):
    x, probs, top = torch.randn(9, 5), torch.rand(9, 4), torch.rand(9, 4).topk(2).indices
    mask = torch.zeros(9, 4, dtype=torch.int32).scatter(1, top, 1)
    pairs = [(token, expert) for expert in range(4) for token in range(9) if mask[token, expert]][
        : max(kept, 0) or None
    ]
    gains = torch.arange(len(pairs))[:, None]

    def ours(x, probs):
        routing = (mask if kind == "mask" else top.int()).to(device)
        rows, row_id_map = te.moe_permute(x, routing, kept, map_type=kind)
        weights = probs if kind == "mask" else probs.gather(1, top.to(device))
        return rows, te.moe_unpermute(rows * gains.to(device), row_id_map, weights, x.shape, kind)

    def loop(x, probs):
        sums = [0 * row for row in x]
        for row, (token, expert) in enumerate(pairs):
            sums[token] = sums[token] + x[token] * row * probs[token, expert]
        return torch.stack([x[token] for token, _ in pairs]), torch.stack(sums)

    assert_close(outcome(ours, {}, [x.to(device, dtype), probs.to(device)]), outcome(loop, {}, [x, probs]))


def test_permuting_with_probabilities_and_padding():
    x, probs, mask = torch.randn(7, 3), torch.rand(7, 4), torch.rand(7, 4) < 0.5
    rows, row_probs, _ = te.moe_permute_with_probs(x, probs, mask)
    assert torch.equal(row_probs, probs.T[mask.T])
    padded, padded_probs, row_id_map, offsets, counts = te.moe_permute_and_pad_with_probs(
        x, probs, mask, mask.sum(0), 4
    )
    expected, expected_counts = te.Fp8Padding(4, 4)(torch.cat((rows, row_probs[:, None]), 1), mask.sum(0))
    assert torch.equal(torch.cat((padded, padded_probs[:, None]), 1), expected)
    assert counts.tolist() == expected_counts
    assert torch.allclose(te.moe_unpermute(padded + 1, row_id_map, pad_offsets=offsets), (x + 1) * mask.sum(1, True))
    empty, row_id_map = te.moe_permute(x[:0], mask[:0])
    assert empty.shape == te.moe_unpermute(empty, row_id_map).shape == (0, 3)
    with pytest.raises(ValueError, match="routing_map has the shape"):
        te.moe_permute(x, mask[1:])


def test_sorting_chunks(device):
    x, sizes, order = torch.randn(10, 3, device=device), torch.tensor([4, 0, 1, 5]), torch.tensor([3, 0, 1, 2])
    expected = torch.cat([x.split(sizes.tolist())[index] for index in order])
    assert torch.equal(te.moe_sort_chunks_by_index(x, sizes, order), expected)
    assert torch.equal(te.moe_sort_chunks_by_index_with_probs(x, x[:, 0], sizes, order)[1], expected[:, 0])


@pytest.mark.parametrize("groups", [None, 4])
@pytest.mark.parametrize(("function", "is_first"), [("softmax", False), ("softmax", True), ("sigmoid", False)])
def test_the_router(device, function, is_first, groups):
    logits, bias = torch.randn(11, 12), torch.rand(12) if function == "sigmoid" else None

    def one_token(row):
        scores = row.sigmoid() if function == "sigmoid" else row.softmax(0) if is_first else row
        ranks, experts = (scores if bias is None else scores + bias).tolist(), range(12)
        if groups:
            best = sorted(range(4), key=lambda group: sum(sorted(ranks[3 * group : 3 * group + 3])[1:]))[2:]
            experts = [expert for expert in experts if expert // 3 in best]
        top = torch.tensor(sorted(experts, key=ranks.__getitem__)[-4:])
        probs = (
            scores[top] / scores[top].sum()
            if function == "sigmoid"
            else scores[top]
            if is_first
            else row[top].softmax(0)
        )
        return torch.zeros(12).index_put((top,), 2.5 * probs)

    def ours(logits):
        given = 4, is_first, groups, groups and 2, 2.5, function, None if bias is None else bias.to(device)
        probs, chosen = te.router.fused_topk_with_score_function(logits, *given)
        assert torch.equal(chosen, probs > 0)
        return probs

    expected = outcome(lambda logits: torch.stack([one_token(row) for row in logits]), {}, [logits])
    assert_close(outcome(ours, {}, [logits.to(device)]), expected)


@pytest.mark.parametrize("function", ["softmax", "sigmoid"])
def test_the_balancing_loss(function):
    logits = torch.randn(30, 6)
    chosen, scores = te.router.fused_compute_score_for_moe_aux_loss(logits, 2, function)
    assert torch.allclose(scores, F.normalize(logits.exp() if function == "softmax" else logits.sigmoid(), 1))
    assert torch.equal(chosen, logits >= logits.sort().values[:, -2:-1])
    expected = 0.1 * 6 * sum(chosen[:, at].sum() / 60 * scores[:, at].mean() for at in range(6))
    assert torch.allclose(te.router.fused_moe_aux_loss(scores, chosen.sum(0), 30, 6, 2, 0.1), expected)
