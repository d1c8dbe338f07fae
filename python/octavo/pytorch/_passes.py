"""Which pass of autograd a thread is in, and whether in an activation checkpoint."""

import torch

# Old releases of PyTorch cannot tell, and so may always have some.
saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: True)


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_hidden_from_autograd() -> bool:
    """As in a reentrant checkpoint: there both kinds of gradient are off, and under no_grad only the backward kind."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def expects_backward() -> bool:
    return torch.is_grad_enabled() or is_hidden_from_autograd()


def may_be_in_checkpoint() -> bool:
    """Every autograd function turns forward-mode gradients off, and so does inference mode."""
    return bool(saved_tensor_hooks(True)) or not torch._C._is_fwd_grad_enabled()
