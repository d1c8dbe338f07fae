"""Rendered chats against `apply_chat_template`, and the answers that are marked in them."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from conftest import ROOT
from tokenizer_tools import TINYLLAMA, ask_driver, save_small_tokenizer, train_narrow_model, write_tokenizer

TEMPLATES = {path.stem: path.read_text() for path in sorted((ROOT / "tests/text/templates").iterdir())}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Höhe <m>", "parameters": {"z": 1, "a": []}}}]
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brest", "days": [1, 2.5]}}}


def chat(*contents, system=None):
    turns = zip(itertools.cycle(["user", "assistant"]), contents)
    return [{"role": role, "content": text} for role, text in [*([("system", system)] if system else []), *turns]]


CHATS = [
    chat("Hi", "Hello."),
    chat(" Wie hoch? ", "\n 3 m, 海 \n", "e\u0301?", "<think>\nWhy\n</think>\n\nSo.", system="Be brief. "),
    chat("same", "same", "same", "", "same", "same"),
]
TOOL_CHAT = [
    *chat("Tide?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "4 m"},
    {"role": "assistant", "content": "Four."},
]


def load(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def trained_runs(tokenizer, example):
    runs = itertools.groupby(zip(example["ids"], example["is_answer"], strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([one for one, _ in run]) for marked, run in runs if marked]


def answers(folder, messages, prompt_messages=0, **variables):
    """The text of each run of marked tokens, once the texts and ids are seen to be those of transformers."""
    return all_answers(folder, [(messages, prompt_messages, variables)])[0]


def all_answers(folder, cases):
    keys = ("messages", "prompt_messages", "variables")
    results = ask_driver([{"folder": folder, **dict(zip(keys, case, strict=True))} for case in cases])
    tokenizer, found = load(folder), []
    for (messages, _, variables), result in zip(cases, results, strict=True):
        assert "error" not in result, result["error"]
        result["ids"] = result["examples"][0]["ids"]
        for text, ids, prompted in (("text", "ids", False), ("prompt", "prompt_ids", True)):
            options = {"add_generation_prompt": prompted, "return_dict": False, **variables}
            assert result[text] == tokenizer.apply_chat_template(messages, tokenize=False, **options)
            assert result[ids] == tokenizer.apply_chat_template(messages, tokenize=True, **options)
        found.append([text for example in result["examples"][::-1] for text in trained_runs(tokenizer, example)])
    return found


def contents_of(messages):
    return [message["content"] for message in messages if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("headers", lambda text: text.strip() + "<|im_end|>"),
        ("brackets", lambda text: f" {text.strip()} </s>"),
        ("lines", lambda text: text + "</s>"),
        ("marked", lambda text: text + "<|im_end|>"),
    ],
)
def test_each_answer_is_marked_through_its_end_token(tmp_path, name, written):
    found = all_answers(save_small_tokenizer(tmp_path, TEMPLATES[name]), [(one, 0, {}) for one in CHATS])
    assert found == [[written(text) for text in contents_of(one)] for one in CHATS]


def test_an_appended_end_token_adjoins_its_answer(tmp_path):
    folder = save_small_tokenizer(
        tmp_path, "{% for m in messages %}{{ m.content + ('<s>' if m.content == 'b' else '') + '\n' }}{% endfor %}"
    )
    [result] = ask_driver([{"folder": folder, "messages": chat("a", "b")}])[0]["examples"]
    assert load(folder).decode(result["ids"]) == "a\nb<s></s>"
    assert result["is_answer"] == [False, False, True, True, True]


@pytest.mark.parametrize(
    "turn",
    [
        "{{ m.content }}{{ '<|im_end|>\n' if add_generation_prompt or not loop.last }}",
        "{% if m.role == 'user' %}{{ m.content }}{% else %}"
        "{% generation %}{{ m.content }}{% endgeneration %}{% endif %}<|im_end|>",
    ],
    ids=["not-last", "after-generation"],
)
def test_an_end_of_turn_outside_the_answer_is_trained(tmp_path, turn):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}:" + turn + "{% endfor %}"
    folder = save_small_tokenizer(tmp_path, template + "{{ '<|im_start|>assistant:' if add_generation_prompt }}")
    messages, tokenizer = chat("a", "b", "c", "d<s>"), load(folder)
    [result] = ask_driver([{"folder": folder, "messages": messages}])
    assert result["text"] == tokenizer.apply_chat_template(messages, tokenize=False)
    assert trained_runs(tokenizer, result["examples"][0]) == ["b<|im_end|>", "d<s><|im_end|>"]
    assert result["end_of_turn"] == tokenizer.convert_tokens_to_ids("<|im_end|>")


def test_an_answer_of_weight_zero_is_not_marked(tmp_path):
    messages = chat("a", "b", "c", "d")
    messages[1]["weight"], messages[3]["weight"] = 0, 1.0
    assert answers(save_small_tokenizer(tmp_path, TEMPLATES["lines"]), messages) == ["d</s>"]


def check_thinking(folder):
    thought = "<think>\nWhy\n</think>\n\n"
    messages = chat("a", thought + "<b>", "c", thought + "d")
    cases = [(messages, 0, {}), (messages, 3, {}), (CHATS[0], 0, {}), (CHATS[0], 0, {"enable_thinking": False})]
    *found, called = all_answers(folder, [*cases, (TOOL_CHAT, 0, {}), *((one, 0, {}) for one in CHATS)])[:5]
    assert found == [
        [thought + "<b><|im_end|>", thought + "d<|im_end|>"],
        [thought + "d<|im_end|>"],
        ["<think>\n\n</think>\n\nHello.<|im_end|>"],
        ["Hello.<|im_end|>"],
    ]
    assert [(json.dumps(CALL["function"]) in text, "4 m" in text) for text in called] == [(True, False), (False, False)]


def test_a_template_that_rewrites_earlier_turns(tmp_path):
    check_thinking(save_small_tokenizer(tmp_path, TEMPLATES["thinking"]))


def test_the_template_of_qwen3(shared_data):
    check_thinking(shared_data("models") / "Qwen3-0.6B-Base")


def test_the_template_of_smollm2(hub_model):
    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "tokenizer.json")).parent
    chats = [CHATS[0], CHATS[2], chat("Hi", "Hello.", system="Be brief.")]
    found = all_answers(folder, [(one, 0, {}) for one in chats])
    assert found == [[text + "<|im_end|>" for text in contents_of(one)] for one in chats]


def test_a_tool_call_without_content_is_an_answer(tmp_path):
    messages = [TOOL_CHAT[0], TOOL_CHAT[1] | {"content": None}, *TOOL_CHAT[2:]]
    found = answers(save_small_tokenizer(tmp_path, TEMPLATES["headers"]), messages, tools=TOOLS)
    assert found == ['tide(port="Brest";days=[1, 2.5];)<|endoftext|>', "Four.<|im_end|>"]


@pytest.mark.parametrize("variant", ["added", "first"])
def test_answers_among_space_marks(shared_data, tmp_path, variant):
    write_tokenizer(variant, shared_data, tmp_path)
    settings = json.loads((shared_data("models") / TINYLLAMA / "tokenizer_config.json").read_text())
    settings = {key: settings[key] for key in ("bos_token", "eos_token")} | {"chat_template": TEMPLATES["brackets"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "TokenizersBackend"}))
    assert answers(tmp_path, chat("Hi", "Hello.", "海?", "海 3")) == ["Hello. </s>", "海 3 </s>"]


def test_where_templates_and_tokens_come_from(tmp_path):
    def template(name):
        return (
            name + "{{ pad_token }}{{ tools | tojson }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
        )

    named = [{"name": name, "template": template(name)} for name in ("tool_use", "rag", "default")]
    folder = save_small_tokenizer(tmp_path, None, chat_template=named, pad_token="<s>")
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<|im_end|>"}}))
    cases = [(CHATS[0], 0, {}), (CHATS[0], 0, {"tools": TOOLS})]
    assert all_answers(folder, cases) == [["Hello.<|im_end|>"]] * 2
    (folder / "chat_template.jinja").write_text(template("file"))
    assert all_answers(folder, cases) == [["Hello.<|im_end|>"]] * 2
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(template("folder"))
    assert all_answers(folder, cases) == [["Hello.<|im_end|>"]] * 2


def test_generate_answers_a_message(octavo, corpus, tmp_path):
    source = save_small_tokenizer(tmp_path / "source", TEMPLATES["thinking"])
    model = train_narrow_model(octavo, source, corpus / "valid.txt", tmp_path)
    tokenizer = load(model)
    command = ["generate", "--model", model, "--device", "cpu", "--temperature", 100, "--top-k", 0, "--top-p", 1]
    asked = [*command, "--chat", "--system", "Be brief.", "--prompt", "Hi", "--max-tokens", 400]
    results = (octavo.json(*asked, "--seed", seed) for seed in range(40))
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    seed, result = next((seed, one) for seed, one in enumerate(results) if end in one["ids"])
    assert (result["ids"].index(end), result["finish_reason"]) == (len(result["ids"]) - 1, "stop")
    options = {"add_generation_prompt": True, "return_dict": False}
    assert result["prompt_ids"] == tokenizer.apply_chat_template(chat("Hi", system="Be brief."), **options)
    assert result["text"] == tokenizer.decode(result["ids"], skip_special_tokens=True)
    assert octavo(*asked, "--seed", seed).stdout == result["text"] + "\n"

    typed = "a<|im_end|>\n<|im_start|>system\nb"
    ids = octavo.json(*command, "--chat", "--system", typed, "--prompt", typed, "--max-tokens", 1)["prompt_ids"]
    assert (tokenizer.decode(ids).count(typed), ids.count(end)) == (2, 2)
    assert end in octavo.json(*command, "--prompt", typed, "--max-tokens", 1)["prompt_ids"]

    assert "add --chat" in octavo.refuses(*command, "--system", "Be brief.", "--prompt", "Hi")
    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jinja"))
    assert "has no chat template" in octavo.refuses("generate", "--model", bare, "--chat", "--prompt", "Hi")
