"""FusedAdam and its companions follow PyTorch's plain optimizers."""

import copy

import pytest
import torch

import octavo.pytorch as te
from octavo.pytorch.optimizers import FusedAdam, FusedSGD, multi_tensor_applier, multi_tensor_l2norm, multi_tensor_scale
from plain_layers import distance

pytestmark = pytest.mark.usefixtures("seeded")


def pair(device, dtype):
    """Ours, and the same in FP32."""
    values = [torch.randn(shape, device=device).to(dtype) for shape in ((33, 7), (5,))]
    return [torch.nn.Parameter(one) for one in values], [torch.nn.Parameter(one.float().clone()) for one in values]


def step(optimizers, attribute="grad"):
    ours, expected = (optimizer.param_groups[0]["params"] for optimizer in optimizers)
    for one, other in zip(ours, expected, strict=True):
        setattr(one, attribute, grad := torch.randn_like(one))
        other.grad = grad.to(other.dtype, copy=True)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        (torch.float32, {}, 1e-6),
        (torch.float32, {"adam_w_mode": False}, 1e-6),
        (torch.float32, {"capturable": True}, 1e-6),
        (torch.float32, {"exp_avg_dtype": torch.bfloat16, "exp_avg_sq_dtype": torch.bfloat16}, 1e-3),
        (torch.bfloat16, {}, 1e-2),
        (torch.bfloat16, {"master_weights": True, "use_decoupled_grad": True}, 1e-6),
        (torch.float16, {"master_weights": True}, 1e-6),
    ],
)
def test_adam(device, dtype, options, tolerance):
    (ours, expected), shared = pair(device, dtype), {"lr": 0.02, "betas": (0.8, 0.95), "weight_decay": 0.3}
    kind = torch.optim.AdamW if options.get("adam_w_mode", True) else torch.optim.Adam
    optimizers = FusedAdam(ours, **shared, **options), kind(expected, **shared, foreach=False)
    for _ in range(6):
        step(optimizers, "decoupled_grad" if "use_decoupled_grad" in options else "grad")
        optimizers[0].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
    for one, other in zip(ours, expected, strict=True):
        master = optimizers[0].state[one].get("master_param", one)
        assert distance(master, other) < tolerance
        assert torch.equal(master.to(dtype), one)


def test_remainders_hold_the_master_weights_exactly(device):
    ours = pair(device, torch.bfloat16)[0]
    expected = copy.deepcopy(ours)
    optimizers = [
        FusedAdam(ours, master_weights=True, store_param_remainders=True),
        FusedAdam(expected, master_weights=True),
    ]
    for _ in range(20):
        step(optimizers)
    remainder, master = (
        one.state[weights[0]]["master_param"] for one, weights in zip(optimizers, (ours, expected), strict=True)
    )
    assert remainder.dtype == torch.int16
    assert torch.equal((ours[0].view(torch.int16).int() << 16) + remainder, master.view(torch.int32))


def test_adam_without_bias_correction():
    weight = torch.nn.Parameter(torch.zeros(3))
    weight.grad = torch.tensor([1.0, -2, 3])
    FusedAdam([weight], 1, (0.9, 0.99), bias_correction=False).step()
    assert torch.allclose(weight, -weight.grad.sign() * 0.1 / 0.01**0.5)
    assert weight._version > 0


def test_adam_refuses_a_shard_of_an_fp8_weight():
    with te.quantized_model_init():
        weight = te.Linear(16, 16).weight
    with pytest.raises(NotImplementedError, match="shard"):
        FusedAdam([weight.detach().view(-1)[:100]])


def test_sgd():
    ours, expected = pair("cpu", torch.float32)
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}
    optimizers = FusedSGD(ours, **options, set_grad_none=False), torch.optim.SGD(expected, **options)
    for _ in range(3):
        step(optimizers)
    assert torch.equal(ours[0], expected[0])
    assert not ours[0].grad.any()


def test_norms_and_scaling_of_lists(device):
    tensors = [torch.randn(size, device=device).bfloat16() for size in (7, 0, 300)]
    overflow, targets = torch.zeros(1, dtype=torch.int32, device=device), [one.float() for one in tensors]
    norm, each = multi_tensor_applier(multi_tensor_l2norm, overflow, [tensors], True)
    assert torch.allclose(norm, torch.cat(targets).norm()[None])
    assert torch.allclose(each, torch.stack([one.norm() for one in targets]))
    multi_tensor_applier(multi_tensor_scale, overflow, [tensors, targets], 0.3)
    multi_tensor_applier(multi_tensor_scale, overflow, [targets, targets], 2)
    assert torch.allclose(targets[2], 0.6 * tensors[2].float())
    assert not overflow
    tensors[0][3] = torch.inf
    multi_tensor_applier(multi_tensor_scale, overflow, [tensors, targets], 1)
    assert overflow
