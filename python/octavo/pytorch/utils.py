"""Facts about the device, where Transformer Engine has them."""

from ._devices import get_device_compute_capability, is_bf16_available

__all__ = ["get_device_compute_capability", "is_bf16_available"]
