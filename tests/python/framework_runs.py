"""Runs the scripts of examples/frameworks on the CPU, in workers where Octavo stands in for Transformer Engine."""

import collections
import importlib
import os
import sys
from typing import NamedTuple

import pytest
import torch

import octavo.pytorch as te
from conftest import ROOT
from octavo.pytorch import _abi, _kernels
from workers import Workers

STEPS = 16
gemms = collections.Counter()  # those in FP8, by the pass


def count_gemms(name):
    own = getattr(_kernels._Plan, name)

    def counting(plan, *args):
        gemms[name] += len(plan.linears) * bool(plan.call.casts)
        return own(plan, *args)

    setattr(_kernels._Plan, name, counting)


def count_grouped_gemms():
    own = _abi.run

    def counting(name, device, scratch_bytes, *arguments):
        if name == "grouped_linear":
            (call,) = arguments
            gemms["backward" if call.y_grad else "forward"] += bool(call.casts)
        own(name, device, scratch_bytes, *arguments)

    _abi.run = counting


def start(rank, ranks, store, packages):
    sys.path[:0] = packages
    os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", TORCHDYNAMO_DISABLE="1")
    torch.set_num_threads(1)
    te.replace_transformer_engine()
    sys.path.append(str(ROOT / "examples/frameworks"))
    count_gemms("forward")
    count_gemms("backward")
    count_grouped_gemms()
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)


def workers(ranks, tmp_path_factory, *packages):
    """`packages` are folders that hide what is installed."""
    return Workers(ranks, start, lambda: (ranks, tmp_path_factory.mktemp("ranks") / "store", packages))


class Run(NamedTuple):
    losses: list
    forward_gemms: int
    backward_gemms: int


def run(name, out, *flags, steps=STEPS, **changes):
    gemms.clear()
    losses = importlib.import_module(f"with_{name}").main([f"--out={out}", f"--steps={steps}", *flags], **changes)
    return Run(losses, gemms["forward"], gemms["backward"])


def whole_and_resumed(run, folder, *flags, **changes):
    """A run, and the second half of one that stopped."""
    run(folder / "stopped", *flags, steps=STEPS // 2, **changes)
    return run(folder / "whole", *flags, **changes), run(folder / "stopped", *flags, **changes).losses[-STEPS // 2 :]


def assert_follows(fp8, fp32, forward, backward=None):
    """The counts are of one step's FP8 GEMMs. E4M3 rounds by up to 6%, and a loss averages many such errors."""
    assert (fp8.forward_gemms, fp8.backward_gemms) == (STEPS * forward, STEPS * (backward or forward)), fp8
    assert fp32.forward_gemms == 0
    assert fp8.losses != fp32.losses
    assert fp8.losses == pytest.approx(fp32.losses, rel=0.03, abs=0.03), (fp8, fp32)
    assert fp8.losses[-1] < fp8.losses[0] - 0.5, fp8
