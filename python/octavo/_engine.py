"""Calls the engine of src/python/engine.h."""

import ctypes
import json
import logging
import queue
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._native import Error, InputError, function
from ._options import LoadOptions
from ._structs import Caller, OnChunk, OnLog

Pointer = ctypes.c_void_p

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING)  # of each LineKind
_OWN_OPTIONS = {name.replace("_", "-"): name for name in LoadOptions.__annotations__.keys() - {"flags", "on_log"}}
_OTHER_FLAGS = ("step-tokens", "share-prefixes", "draft-tokens", "draft", "generation-config")
_ARGUMENTS = _OWN_OPTIONS | {flag: f"flags[{flag!r}]" for flag in _OTHER_FLAGS}
# A command in backticks keeps its flags, and a path its dashes.
_FLAG = re.compile(rf"`[^`]*`|(?<![^ (])--({'|'.join(_ARGUMENTS)})(?![\w/-])(?: (auto|cpu|cuda|fp8|bf16|fp32|off)\b)?")


def in_python_terms(message: str) -> str:
    """The engine's messages name the command's flags, where a Model has arguments."""

    def argument(found: re.Match[str]) -> str:
        flag, value = found.groups()
        return found[0] if flag is None else _ARGUMENTS[flag] + (f"={value!r}" if value else "")

    return _FLAG.sub(argument, message)


class Engine:
    def __init__(self, on_log: Callable[[int, str], object] | None) -> None:
        self._on_log = on_log
        self._call = function("octavo_engine_call", Pointer, ctypes.c_char_p, ctypes.c_char_p, Pointer, Pointer)
        self._handle = Pointer()
        function("octavo_engine_new", Pointer)(ctypes.byref(self._handle))
        weakref.finalize(self, function("octavo_engine_free", Pointer), self._handle).atexit = False
        self._waiting = threading.local()

    def call(self, method: str, arguments: object = None, caller: Caller | None = None) -> Any:
        """For a method that returns at once."""
        try:
            text = json.dumps(arguments, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"a text holds the lone surrogate {error.object[error.start]!a}; decode it again"
            ) from None
        result = ctypes.c_char_p()
        try:
            self._call(self._handle, method.encode(), text, ctypes.byref(caller or Caller()), ctypes.byref(result))
        except Error as error:
            raise type(error)(in_python_terms(str(error))) from None
        return json.loads(result.value or "")

    def run(self, method: str, arguments: object, on_chunk: Callable[[Any], bool] | None = None) -> Any:
        """For one that takes long.

        It gets a thread, and this one only waits and runs the callbacks. Python would not see Ctrl-C during a C
        function, and ctypes would swallow what a callback raises. It also leaves this thread's current GPU as it is.
        """
        if getattr(self._waiting, "for_a_call", False):
            raise InputError("a callback cannot run the model that called it; wait until that call has returned")
        events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def hand_over(chunk: bytes) -> bool:
            events.put(("chunk", chunk))
            return verdicts.get()

        caller = Caller(on_chunk=OnChunk(hand_over) if on_chunk else OnChunk())
        if self._on_log:
            caller.on_log = OnLog(lambda *line: events.put(("log", line)))

        def work() -> None:
            try:
                events.put(("result", self.call(method, arguments, caller)))
            except Exception as error:
                events.put(("error", error))

        try:
            self._waiting.for_a_call = True
            # Python waits for it at exit, and so cannot unload the library under it.
            threading.Thread(target=work, name="octavo", daemon=False).start()
            while True:
                kind, value = events.get()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                if kind == "chunk":
                    verdicts.put(on_chunk is None or on_chunk(json.loads(value)))
                elif self._on_log:
                    self._on_log(_LEVELS[value[0]], in_python_terms(value[1].decode(errors="replace")))
        finally:
            caller.gave_up = True
            verdicts.put(False)
            self._waiting.for_a_call = False
