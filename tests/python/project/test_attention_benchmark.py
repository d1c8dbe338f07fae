"""The benchmark of paged attention hands the engine's kernels what it hands their peers."""

import pytest
import torch

from conftest import BUILD
from paged_attention import Case, batch_of, error_of
from paged_kernels import FP8, octavo


@pytest.mark.parametrize("dtype", [FP8, torch.bfloat16])
@pytest.mark.parametrize("case", [Case(3, 20, 150), Case(2, 70, 70, 40)], ids=["decoding", "prompts"])
def test_the_engines_result_is_pytorchs(case, dtype, fp8_device):
    batch = batch_of(case, dtype, fp8_device, least_bytes=1)
    assert error_of(octavo(BUILD / "tests/libpaged_attention.so", batch), batch) < 2**-8  # BF16's precision
