"""A layer's recent calls, among which a recomputation finds the one that it repeats."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ._passes import current_region, saved_tensor_hooks


class _Call(NamedTuple):
    number: int  # of the next autograd node of its thread
    is_hidden: bool  # from autograd, by a reentrant checkpoint
    has_inner_autocast: bool  # which began within its checkpoint, so that a recomputation enters it again
    casting: Any


def _this_call(casting: Any, is_hidden: bool, autocast_region: object) -> _Call:
    is_inner = autocast_region is not None and autocast_region == current_region()
    return _Call(torch._C._autograd._get_sequence_nr(), is_hidden, is_inner, casting)


class Calls:
    def __init__(self) -> None:
        self._with_backward: collections.deque[_Call] = collections.deque(maxlen=256)
        self._without: collections.deque[_Call] = collections.deque(maxlen=16)  # as under no_grad
        self._repeats: dict[int, list[_Call]] = {}  # by the backward pass that made them, while it lasts

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, ()

    def add(self, casting: Any, is_hidden: bool, has_backward: bool, autocast_region: object) -> None:
        self._repeats.clear()  # of a pass that ended with an exception
        if torch.is_grad_enabled() and not saved_tensor_hooks(True):
            return  # it is in no checkpoint of either kind
        calls = self._with_backward if has_backward else self._without
        calls.append(_this_call(casting, is_hidden, autocast_region))

    def add_repeat(self, casting: Any, is_hidden: bool, autocast_region: object) -> None:
        """A checkpoint within a reentrant one repeats it in turn. Its nodes have the backward thread's numbers."""
        task = torch._C._current_graph_task_id()
        if task not in self._repeats:
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self._forget(task))
        self._repeats.setdefault(task, []).append(_this_call(casting, is_hidden, autocast_region))

    def _forget(self, task: int) -> None:
        self._repeats.pop(task, None)

    def original(self, has_backward: bool, suits: Callable[[Any], bool] | None) -> _Call | None:
        """A reentrant checkpoint's node is older than the calls in it. Otherwise a late node of the region asks.

        `suits` knows the castings of the autocast that the recomputation has entered, if it has entered one.
        """
        task = torch._C._current_graph_task_id()
        enclosing = [calls for other, calls in self._repeats.items() if other != task]
        usual = [call for call in self._with_backward if has_backward or call.is_hidden]
        known = enclosing[-1] if enclosing else usual if has_backward else sorted([*usual, *self._without], key=_number)
        if suits is None:
            calls = [call for call in known if not call.has_inner_autocast] or known
        else:
            calls = [call for call in known if suits(call.casting)]
        if not calls:
            return None
        node = torch._C._current_autograd_node()
        number = calls[-1].number if node is None else node._sequence_nr()
        later = next((call for call in calls if call.number > number), None)
        if later is not None and later.is_hidden:
            return later
        return next((call for call in reversed(calls) if call.number <= number), calls[0])


def _number(call: _Call) -> int:
    return call.number
