import pytest
import torch

FORMATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


@pytest.mark.parametrize("scale", [1.0, 3.3, 1e-3, 1e30])
def test_every_bf16_value_casts_as_in_pytorch_and_saturates_beyond(driver, device, scale):
    inputs = torch.arange(65536, dtype=torch.int32).to(torch.int16).view(torch.bfloat16).float()
    values = inputs * torch.tensor(scale)
    result = driver("casts", device, {"scale": scale})
    for name, dtype in FORMATS.items():
        codes = torch.tensor(result[name], dtype=torch.uint8)
        largest = torch.finfo(dtype).max
        within, beyond = values.abs() <= largest, (values.abs() > largest) & inputs.isfinite()
        assert torch.equal(codes[within], values[within].to(dtype).view(torch.uint8))
        assert torch.equal(codes[beyond].view(dtype).float(), values[beyond].sign() * largest)
        assert codes[~inputs.isfinite()].view(dtype).float().isnan().all()
        assert min(within.sum(), beyond.sum(), values.isnan().sum()) > 250
