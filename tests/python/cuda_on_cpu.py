"""Megatron asks for CUDA by name everywhere. This sends those requests to the CPU, and leaves Octavo as it is."""

import contextlib
import functools
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.type and len(args) == 1:
            return function(*args).replace("torch.", "torch.cuda.")
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        return function(*args, **kwargs)


@functools.cache
def install():
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.set_device = torch.cuda.synchronize = lambda *_: None
    torch.cuda.manual_seed = torch.default_generator.manual_seed
    torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda device=None: torch.get_rng_state()
    torch.cuda.set_rng_state = torch.set_rng_state
    torch.cuda.device = torch.cuda.stream = lambda _: contextlib.nullcontext()
    torch.cuda.current_stream = lambda *_: mock.Mock()
    torch.cuda.Stream = mock.Mock
    torch.cuda._lazy_call = lambda call, **_: call()
    torch._C._cuda_setRNGState = torch.set_rng_state
    # Gloo garbles a batch of collectives of several dtypes, and takes the sizes of an all-to-all only as lists.
    torch.distributed._coalescing_manager = lambda *_, **__: contextlib.nullcontext()
    exchange = torch.distributed.all_to_all_single
    torch.distributed.all_to_all_single = lambda *tensors, group, **sizes: exchange(
        *tensors,
        group=group,
        **{name: None if given is None else list(map(int, given)) for name, given in sizes.items()},
    )
    OnCpu().__enter__()
