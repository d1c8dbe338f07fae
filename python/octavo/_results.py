"""What a Model gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ._native import Error


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A loaded model. `language_pairs` holds the source and target of each translation that it was trained on."""

    device: str
    precision: Literal["fp8", "bf16", "fp32"]
    context: int
    vocabulary: int
    can_chat: bool
    language_pairs: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """`arguments` is a valid JSON object, which fits the tool's schema if that is strict."""

    id: str = field(compare=False)
    name: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """What is new of the output for the prompt at `index`. The text has only whole characters, so it may be empty.

    Each call comes once and whole. With `stream_tool_calls`, the pieces of its arguments come first, as deltas.
    """

    index: int
    text: str
    ids: list[int]
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_deltas: list[ToolCall] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Completion:
    """An output, whose `text` is without its prompt, its reasoning and its calls.

    `logprobs` has the model's own for each id, before the temperature and the penalties. `prompt_logprobs`, where
    asked for, starts at the prompt's second id.
    """

    text: str
    prompt_ids: list[int]
    ids: list[int]
    logprobs: list[float]
    prompt_logprobs: list[float]
    finish_reason: Literal["stop", "length", "cancelled", "tool_calls"]
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    @property
    def message(self) -> dict[str, Any]:
        """The answer as the assistant's message, for the chat's next turn."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
        ]
        extras = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {key: value for key, value in extras.items() if value}


@dataclass(frozen=True, kw_only=True)
class TranslatedSentence:
    """`confidence` is the geometric mean of its tokens' probabilities."""

    source: str
    text: str
    confidence: float
    from_memory: bool
    alternatives: list[str]


@dataclass(frozen=True, kw_only=True)
class Translation:
    """It counts the sentences that were `divided` as too long, or whose translation is `unended` or `omitted`."""

    text: str
    divided: int
    unended: int
    omitted: int
    source: str = field(default="", compare=False)
    alternatives: list[str] = field(default_factory=list, compare=False)
    sentences: list[TranslatedSentence] = field(default_factory=list, compare=False, repr=False)


class TranslationError(Error):
    """Some translation has `unended` or `omitted` sentences. `translations` has those of all the call's texts."""

    def __init__(self, message: str, translations: Sequence[Translation] = ()) -> None:
        super().__init__(message)
        self.translations = list(translations)
