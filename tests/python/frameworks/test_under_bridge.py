"""Megatron-Bridge's pretraining loop on two tensor-parallel ranks."""

import types
from unittest import mock

import pytest
import torch

import cuda_on_cpu
import framework_runs
from conftest import ROOT
from framework_runs import STEPS, assert_follows, whole_and_resumed

PACKAGES = ROOT / ".deps/bridge"


def run(*args, **options):
    from megatron.core import parallel_state

    parallel_state.destroy_model_parallel()
    return framework_runs.run("bridge", *args, "--tensor=2", use_cpu_initialization=True, **options)


def three_runs(_, folder):
    cuda_on_cpu.install()
    from megatron.bridge.training import initialize, setup

    # Its start asks whether there is a GPU, and warms up kernels there.
    gpu = mock.Mock(wraps=torch.cuda, is_available=lambda: True, device_count=lambda: 1)
    initialize.torch = types.SimpleNamespace(**vars(torch) | {"cuda": gpu})
    setup.set_jit_fusion_options = lambda *_: None
    return run(folder / "fp32", "--fp32"), *whole_and_resumed(run, folder)


@pytest.mark.skipif(not (PACKAGES / "nvidia_resiliency_ext").exists(), reason="Megatron-Bridge is not installed")
def test_an_unchanged_script_trains_in_fp8_and_resumes(tmp_path, tmp_path_factory):
    with framework_runs.workers(2, tmp_path_factory, str(PACKAGES)) as on_ranks:
        fp32, fp8, resumed = on_ranks(three_runs, tmp_path)[0]
    assert_follows(fp8, fp32, 16)
    assert resumed == fp8.losses[STEPS // 2 :]
