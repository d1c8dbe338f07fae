"""The inference engine's front. docs/python.md is its manual."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from . import _requests
from ._engine import Engine
from ._native import InputError
from ._options import GenerateOptions, LoadOptions, TranslateOptions
from ._results import Chunk, Completion, ModelInfo, ToolCall, TranslatedSentence, Translation, TranslationError

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]


def _with_calls(fields: dict[str, Any]) -> dict[str, Any]:
    names = fields.keys() & {"tool_calls", "tool_call_deltas"}
    return fields | {name: [ToolCall(**call) for call in fields[name]] for name in names}


class Model:
    """A model on a device, ready to run.

    Threads may share one. Their calls take turns, so a batch is the way to run many requests at once. It stays usable
    after an InputError, after a callback has raised, and after Ctrl-C.
    """

    def __init__(self, name: str | os.PathLike[str], **options: Unpack[LoadOptions]) -> None:
        """Loads a Hugging Face folder or hub name, a run folder, a checkpoint or an adapter.

        The options are device, precision, cache_precision, context, cache_tokens, max_sequences, adapters,
        max_adapters, max_adapter_rank, flags and on_log. The last gets each line of the model's log with its level, in
        place of standard error, as Logger.log would.
        """
        path = os.fsencode(name)
        if b"\0" in path:
            raise ValueError("the model's name holds a null byte")
        arguments = _requests.options(options, LoadOptions)
        self._engine = Engine(arguments.pop("on_log", None))
        info = self._engine.run("load", arguments | {"name": list(path)})
        self._info = ModelInfo(**info | {"language_pairs": tuple(map(tuple, info["language_pairs"]))})

    @property
    def info(self) -> ModelInfo:
        """The device and the precision that were chosen, and what the model can do."""
        return self._info

    def tokenize(self, text: str) -> list[int]:
        """With the tokens that the tokenizer puts before a text, such as BOS."""
        return list(self._engine.call("tokenize", _requests.text("text", text)))

    def detokenize(self, ids: Iterable[int]) -> str:
        """Special tokens give no text."""
        return str(self._engine.call("detokenize", _requests.token_ids(ids)))

    def load_adapter(self, name: str, folder: str | os.PathLike[str]) -> None:
        """Adds a LoRA adapter, in the room that max_adapters left. The option `adapter` then chooses it."""
        self._engine.run("load_adapter", {"name": _requests.text("name", name), "folder": os.fspath(folder)})

    def unload_adapter(self, name: str) -> None:
        """Frees its room for another."""
        self._engine.run("unload_adapter", {"name": _requests.text("name", name)})

    def generate(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Completion:
        """Continues a text or token ids, or answers a list of messages.

        The options are those of GenerateOptions. on_chunk gets the output as it comes, on the caller's thread, and
        cancels the rest by returning False.

        By default it gives 128 tokens from seed 0, and so repeats. seed=None takes a fresh seed. Sampling is as in the
        model's generation_config.json, or else at temperature 0.7.
        """
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Unpack[GenerateOptions]) -> list[Completion]:
        """Runs the prompts together, each with the next seed. None runs if one is refused.

        `adapter` may be a list, with a name or None for each prompt.
        """
        arguments = _requests.options(options, GenerateOptions)
        if options.get("seed", 0) is None:
            arguments["seed"] = secrets.randbits(64)
        chat_options, on_chunk = _requests.take_chat_options(arguments), arguments.pop("on_chunk", None)
        listed = _requests.items("prompts", prompts, "a list of prompts")
        arguments["prompts"] = [_requests.prompt(prompt, chat_options) for prompt in listed]
        adapter = arguments.pop("adapter", "")
        arguments["adapters"] = [adapter] * len(listed) if isinstance(adapter, str) else adapter
        if len(arguments["adapters"]) != len(listed):
            raise InputError(f"there are {len(listed)} prompts and {len(adapter)} adapters; give one for each")
        goes_on = None if on_chunk is None else lambda chunk: on_chunk(Chunk(**_with_calls(chunk))) is not False
        return [Completion(**_with_calls(fields)) for fields in self._engine.run("generate", arguments, goes_on)]

    def translate(self, text: str, **options: Unpack[TranslateOptions]) -> Translation:
        """Translates a text of any number of lines, and keeps its white space.

        With a target and no source, the source is detected. A sentence that fails in a second search too raises
        TranslationError, once all the others are translated.
        """
        return self.translate_batch([text], **options)[0]

    def translate_batch(self, texts: Iterable[str], **options: Unpack[TranslateOptions]) -> list[Translation]:
        """Runs the texts together."""
        arguments = _requests.options(options, TranslateOptions)
        listed = _requests.items("texts", texts, "a list of texts")
        arguments["texts"] = [_requests.text("a text", text) for text in listed]
        return self._translate(arguments)

    def translate_document(
        self, document: str | os.PathLike[str], out: str | os.PathLike[str], **options: Unpack[TranslateOptions]
    ) -> Translation:
        """Writes `out` in the format of `document`, which its suffix tells. The result has no text."""
        files = {"texts": [os.fspath(document)], "out": os.fspath(out)}
        return self._translate(_requests.options(options, TranslateOptions) | files)[0]

    def _translate(self, arguments: dict[str, Any]) -> list[Translation]:
        result = self._engine.run("translate", arguments)
        translations = [
            Translation(**fields | {"sentences": [TranslatedSentence(**one) for one in fields["sentences"]]})
            for fields in result["translations"]
        ]
        if "error" in result:
            raise TranslationError(result["error"], translations)
        return translations

    def close(self) -> None:
        """Frees the model's memory, once any call under way has ended."""
        self._engine.call("close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
