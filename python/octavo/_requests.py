"""Checks the types of a Model's arguments, and gives them the form that the engine reads."""

import json
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn

from ._native import InputError


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def text(name: str, value: object) -> str:
    return value if isinstance(value, str) else refuse(name, value, "a str")


def integer(name: str, value: Any, bits: int = 64, *, may_be_unsigned: bool = False) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        refuse(name, value, "an int")
    number = operator.index(value)
    if not -(1 << (bits - 1)) <= number < 1 << (bits if may_be_unsigned else bits - 1):
        raise InputError(f"{name} is {number}, which does not fit in {bits} bits")
    return number


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        refuse(name, value, "a float")
    if not math.isfinite(value):
        raise InputError(f"{name} is {value}; give a finite number")
    return float(value)


def items(name: str, value: object, wanted: str) -> list[Any]:
    """A text or a dict can be iterated too, but never by intent."""
    if isinstance(value, str | bytes | bytearray | Mapping) or not isinstance(value, Iterable):
        refuse(name, value, wanted)
    return list(value.tolist() if hasattr(value, "tolist") else value)


def token_ids(value: object) -> list[int]:
    return [integer("a token id", item, bits=32) for item in items("ids", value, "a list of token ids")]


def as_json_object(fields: Mapping[str, Any]) -> str:
    return json.dumps(dict(fields), ensure_ascii=False, allow_nan=False) if fields else ""


def message(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        refuse("a message", value, "a dict")
    if "role" not in value:
        raise InputError("a message has no 'role'; give it one, such as 'user'")
    extras = dict(value)
    role = text("a message's role", extras.pop("role"))
    if isinstance(extras.get("reasoning"), str):  # the name that most templates read
        extras.setdefault("reasoning_content", extras["reasoning"])
    # Any other content, such as None or a list of parts, reaches the template among the extras.
    content = extras.pop("content") if isinstance(extras.get("content"), str) else ""
    return {"role": role, "content": content, "extras": as_json_object(extras)}


def take_chat_options(arguments: dict[str, Any]) -> dict[str, Any]:
    names = (
        "tools",
        "tool_choice",
        "allowed_tools",
        "parallel_tool_calls",
        "continue_final_message",
        "stream_tool_calls",
    )
    variables = as_json_object(arguments.pop("chat_variables", {}))
    return {name: arguments.pop(name) for name in names if name in arguments} | {"variables": variables}


def prompt(value: object, chat_options: dict[str, Any]) -> object:
    parts = (
        [] if isinstance(value, str) else items("a prompt", value, "a str, a list of token ids or a list of messages")
    )
    if parts and isinstance(parts[0], Mapping):
        return {"messages": [message(part) for part in parts]} | chat_options
    if misplaced := chat_options.keys() - {"variables"}:
        raise InputError(f"{min(misplaced)} is for a chat; give a list of messages")
    if isinstance(value, str):
        return value
    if parts and isinstance(parts[0], str | list):
        raise TypeError("this prompt is a list of prompts; give it to generate_batch")
    return token_ids(parts)


def flag(name: str, value: object) -> list[str]:
    if isinstance(value, bool | int | float):
        return [str(value).lower()]
    return [os.fspath(value)] if isinstance(value, os.PathLike) else [text(f"the flag {name}", value)]


def json_schema(value: Any) -> str:
    """Of a dict, its JSON, or a Pydantic model."""
    schema = value.model_json_schema() if hasattr(value, "model_json_schema") else value
    if isinstance(schema, Mapping):
        return as_json_object(schema) or "{}"
    return schema if isinstance(schema, str) else refuse("json_schema", value, "a dict, a str or a Pydantic model")


def option(name: str, value: Any, annotation: Any) -> Any:
    if typing.get_origin(annotation) is Literal:
        if text(name, value) not in (choices := typing.get_args(annotation)):
            raise InputError(f"{name} is {value!r}; use one of {', '.join(map(repr, choices))}")
        return value
    if name == "stop":
        stops = [value] if isinstance(value, str) else items(name, value, "a str or a list of them")
        return [text("a stop text", stop) for stop in stops]
    if name.endswith("_tags"):
        return [text("a tag", tag) for tag in items(name, value, "a list of names")]
    if name == "stop_token_ids":
        return token_ids(value)
    if name == "allowed_tools":
        if not (names := items(name, value, "a list of names")):
            raise InputError("allowed_tools is empty; name a tool, or make tool_choice 'none'")
        return [text("a tool's name", tool) for tool in names]
    if name == "tools":
        return json.dumps(items(name, value, "a list of dicts"), ensure_ascii=False, allow_nan=False)
    if name == "json_schema":
        return json_schema(value)
    if name == "choices":
        return [text("a choice", choice) for choice in items(name, value, "a list of texts")]
    if name == "logit_bias":
        if not isinstance(value, Mapping):
            refuse(name, value, "a dict")
        return [[integer("a token id", key, bits=32), real("a bias", bias)] for key, bias in value.items()]
    if name == "adapter" and not isinstance(value, str) and annotation != str | None:
        return ["" if one is None else text("an adapter's name", one) for one in items(name, value, "a str or a list")]
    if name == "adapters":
        if not isinstance(value, Mapping):
            refuse(name, value, "a dict")
        return {text("an adapter's name", key): text("a folder", os.fspath(path)) for key, path in value.items()}
    if name == "glossary":
        if not isinstance(value, Mapping):
            refuse(name, value, "a dict")
        return {text("a term", source): text("a term", target) for source, target in value.items()}
    if name == "seed":
        return integer(name, value, may_be_unsigned=True)
    if name in ("on_chunk", "on_log"):
        return value if callable(value) else refuse(name, value, "a function")
    if name in ("flags", "chat_variables"):
        if not isinstance(value, Mapping):
            refuse(name, value, "a dict")
        return {text("a flag's name", key): flag(key, value[key]) for key in value} if name == "flags" else value
    kind = (typing.get_args(annotation) or [annotation])[0]
    if kind is bool:
        return value if isinstance(value, bool) else refuse(name, value, "a bool")
    return integer(name, value) if kind is int else real(name, value) if kind is float else text(name, value)


def options(given: Mapping[str, object], declared: type) -> dict[str, Any]:
    """Less those that are None, where the TypedDict `declared` allows that."""
    annotations = declared.__annotations__
    if unknown := given.keys() - annotations.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(annotations)}")
    return {
        name: option(name, value, annotations[name])
        for name, value in given.items()
        if value is not None or types.NoneType not in typing.get_args(annotations[name])
    }
