"""The options of a Model's methods. Their defaults and ranges are the engine's, so only their types are here."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._results import Chunk

FlagValue = str | int | float | bool | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp8", "bf16", "fp32"]
    cache_precision: Literal["auto", "fp8", "bf16"]
    context: int | None
    cache_tokens: int | None
    max_sequences: int | None
    adapters: Mapping[str, str | os.PathLike[str]] | None
    max_adapters: int | None
    max_adapter_rank: int | None
    flags: Mapping[str, FlagValue] | None
    on_log: Callable[[int, str], object] | None


class GenerateOptions(TypedDict, total=False):
    max_tokens: int
    stop: str | Sequence[str] | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    beams: int
    length_penalty: float | None
    prompt_logprobs: bool
    json_object: bool
    json_schema: Mapping[str, Any] | type | str | None
    regex: str | None
    choices: Sequence[str] | None
    logit_bias: Mapping[int, float] | None
    min_tokens: int
    stop_token_ids: Sequence[int] | None
    adapter: str | Sequence[str | None] | None
    chat_variables: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"]
    allowed_tools: Sequence[str] | None
    parallel_tool_calls: bool
    continue_final_message: bool
    stream_tool_calls: bool
    on_chunk: Callable[[Chunk], object] | None


class TranslateOptions(TypedDict, total=False):
    source: str | None
    target: str | None
    splitting: Literal["sentences", "paragraphs", "lines", "none"]
    tag_handling: Literal["none", "html", "xml"]
    ignore_tags: Sequence[str]
    splitting_tags: Sequence[str]
    non_splitting_tags: Sequence[str]
    outline_detection: bool
    preserve_formatting: bool
    formality: Literal["default", "more", "less"]
    context: str
    glossary: Mapping[str, str]
    adapter: str | None
    alternatives: int
    beams: int
    length_penalty: float
