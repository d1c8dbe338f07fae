"""Training and evaluating on examples."""

import json
import math
import shutil
import tomllib

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from runs import curve, metrics, weights
from tuning import CHAT_TEMPLATE, Base, write_rows


@pytest.fixture(scope="module")
def lines(corpus):
    return (corpus / "valid.txt").read_text(encoding="utf-8").splitlines()


@pytest.fixture(scope="module")
def bases(lines, tmp_path_factory):
    return {kind: Base(kind, "\n".join(lines), tmp_path_factory.mktemp(kind)) for kind in ("bytes", "pieces")}


@pytest.fixture(scope="module")
def completions(lines):
    """Answers of very different lengths."""
    cuts = [(line.split(), 1 + index % 5) for index, line in enumerate(lines)]
    return [{"prompt": " ".join(words[:cut]), "completion": " " + " ".join(words[cut:])} for words, cut in cuts]


@pytest.fixture(scope="module")
def data(completions, tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", completions)


def turns(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def rows_and_references(kind, base, lines, completions):
    if kind == "completion":
        return completions[:20], [base.answered(row["prompt"], row["completion"]) for row in completions[:20]]
    if kind == "text":
        texts = [*lines[:12], "A typed </s> stays text"]
        return [{"text": text} for text in texts], [base.answered("", t, split_special_tokens=True) for t in texts]
    chats = [[{"role": "system", "content": "Be brief."}] * (i % 2) + turns(*lines[i : i + 4]) for i in range(6)]
    if kind == "messages":
        return [{"messages": chat} for chat in chats], [base.chat(chat) for chat in chats]
    rows = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
    return rows, [base.chat(chat, first=len(chat) - 1) for chat in chats]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, kind) for name in ("bytes", "pieces") for kind in ("text", "completion")),
        ("pieces", "messages"),
        ("pieces", "prompt-messages"),
    ],
)
def test_the_loss_is_that_of_transformers(octavo, device, bases, lines, completions, tmp_path, name, kind):
    base = bases[name]
    rows, references = rows_and_references(kind, base, lines, completions)
    flags = ["eval", "--model", base.folder, "--data", write_rows(tmp_path / "rows.jsonl", rows), "--device", device]
    with torch.no_grad():
        loss, count = base.loss(references)
    result = octavo.json(*flags, "--precision", "fp32", "--seq", 256, "--batch", 2)
    assert (result["tokens"], result["examples"]) == (count, len(rows))
    assert result["loss"] == pytest.approx(loss.item(), abs=1e-4)
    for sample, (ids, labels) in zip(octavo.json(*flags, "--dry-run")["data"][0]["samples"], references, strict=False):
        assert (sample["ids"], sample["trained"]) == (ids, [False] + [label != -100 for label in labels[1:]])
    if kind == "completion":
        size = sum(len(row["completion"].encode()) for row in rows)
        assert result["bits_per_byte"] == pytest.approx(loss.item() * count / math.log(2) / size, rel=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 5e-3)])
def test_packed_and_unpacked_give_the_same_loss(octavo, device, bases, completions, tmp_path, precision, tolerance):
    def total(rows):
        file = write_rows(tmp_path / "rows.jsonl", rows)
        result = octavo.json("eval", "--model", bases["bytes"].folder, "--data", file, "--precision", precision, *where)
        return result["loss"] * result["tokens"]

    where = ["--device", device]
    assert total(completions[:5]) == pytest.approx(sum(total([row]) for row in completions[:5]), rel=tolerance)


def test_uneven_micro_batches_give_the_gradient_of_one_batch(octavo, device, bases, completions, data, tmp_path):
    base = bases["bytes"]
    references = [base.answered(row["prompt"], row["completion"]) for row in completions]
    loss, count = base.loss(references)
    expected = dict(
        zip(dict(base.model.named_parameters()), torch.autograd.grad(loss, base.model.parameters()), strict=True)
    )
    flags = ["train", "--model", base.folder, "--data", data, "--seq", 96, "--precision", "fp32", "--device", device]
    flags += ["--optimizer-precision", "fp32", "--steps", 1, "--beta1", 0, "--clip", 0]
    rows = octavo.json(*flags, "--dry-run")["rows"]
    for batch, accumulate in ((rows, 1), (1, rows)):
        run = tmp_path / str(batch)
        octavo(*flags, "--batch", batch, "--accumulate", accumulate, "--out", run)
        [line] = metrics(run)
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-4)
        # With no momentum, the first moment is the gradient.
        gradients = load_file(run / "checkpoints/step-1/first_moments.safetensors")
        torch.testing.assert_close(gradients, expected, atol=2e-5, rtol=1e-3)

    lengths = [len(ids) - 1 for ids, _ in references]
    flops = 6 * sum(2 * n * 32 * (3 * 32 + 3 * 48 + n) for n in lengths) + 6 * 32 * 340 * count
    assert line["tflops"] * 1e12 / line["tokens_per_second"] == pytest.approx(flops / sum(lengths))


def test_a_mixed_run_repeats_and_resumes_bit_for_bit(octavo, device, bases, corpus, data, tmp_path):
    flags = ["--data", data, corpus / "valid.txt", "--mix", 3, 0.5, "--valid-split", 5, "--seq", 48, "--batch", 2]
    flags += ["--steps", 12, "--save-every", 5, "--device", device, "--deterministic"]
    whole, resumed, again = (tmp_path / name for name in ("whole", "resumed", "again"))
    octavo("train", "--model", bases["pieces"].folder, *flags, "--out", whole)
    saved = tomllib.loads((whole / "run.toml").read_text())
    assert saved | {"mix": [3, 0.5], "valid-split": 5, "long-examples": "drop", "weight-decay": 0} == saved
    octavo("train", "--config", whole / "run.toml", "--out", again)

    shutil.copytree(whole, resumed, ignore=shutil.ignore_patterns("model", "step-10", "step-12"))
    for change in (["--mix", 1, 1], ["--valid-split", 6]):
        assert "other data" in octavo.refuses("train", "--out", resumed, "--resume", *change)
    assert "step-5" in octavo("train", "--out", resumed, "--resume", "--cache", tmp_path / "cache").stderr
    assert curve(resumed) == curve(again) == curve(whole)
    assert weights(resumed) == weights(again) == weights(whole)


def test_the_held_out_set_is_the_same_for_any_seed_and_for_eval(octavo, bases, data, tmp_path):
    flags = ["--data", data, "--valid-split", 3, "--precision", "fp32", "--device", "cpu", "--seq", 64]
    train = ["train", "--model", bases["bytes"].folder, *flags, "--steps", 2]
    first, second = (octavo.json(*train, "--seed", seed, "--dry-run") for seed in (1, 2))
    assert first["valid"] == second["valid"]
    assert sum(first["data"][0][key] for key in ("examples", "held_out", "overlapping")) == 60
    trained = octavo.json(*train, "--out", tmp_path)
    assert octavo.json("eval", "--model", tmp_path, *flags)["loss"] == pytest.approx(trained["valid_loss"], abs=1e-5)


@pytest.mark.parametrize("source", ["own", "flag", "none"])
def test_a_chat_model_is_saved_with_its_template_and_its_end_of_turn(octavo, bases, lines, tmp_path, source):
    base, chat = bases["pieces" if source == "own" else "bytes"], turns(*lines[:4])
    (tmp_path / "chat.jinja").write_text(CHAT_TEMPLATE)
    flags = ["train", "--model", base.folder, "--data", write_rows(tmp_path / "rows.jsonl", [{"messages": chat}])]
    flags += ["--chat-template", tmp_path / "chat.jinja"] * (source == "flag") + ["--batch", 1, "--steps", 1]
    [sample] = octavo.json(*flags, "--dry-run")["data"][0]["samples"]
    octavo(*flags, "--out", tmp_path / "run")

    tokenizer, end = AutoTokenizer.from_pretrained(tmp_path / "run/model"), "</s>" if source == "none" else "<|done|>"
    ids, labels = base.chat(chat, tokenizer=tokenizer, end=end)
    assert (sample["ids"], sample["trained"]) == (ids, [label != -100 for label in labels])
    generation = json.loads((tmp_path / "run/model/generation_config.json").read_text())
    assert tokenizer.convert_tokens_to_ids(end) in generation["eos_token_id"]


CHOOSY_TEMPLATE = (
    "{% for m in messages if m.role in ['user', 'assistant'] %}"
    "{{ m.content.split('</think>')[-1] | trim | upper }}<|done|>{% endfor %}"
)


@pytest.fixture
def choosy_run(bases, tmp_path):
    def flags(messages):
        (tmp_path / "chat.jinja").write_text(CHOOSY_TEMPLATE)
        rows = write_rows(tmp_path / "rows.jsonl", [{"messages": messages}] * 2)
        model = ["--model", bases["bytes"].folder, "--chat-template", tmp_path / "chat.jinja"]
        return ["train", *model, "--data", rows, "--batch", 1, "--dry-run"]

    return flags


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "observation", "content": "a"}, "leaves out message 2, whose role is 'observation'"),
        ({"role": "assistant", "content": "a", "tool_calls": [{"name": "f"}]}, "leaves out tool calls of message 2"),
        ({"role": "assistant", "content": " "}, "message 2 is an empty answer"),
        ({"role": "assistant", "content": "a", "weight": 0.5}, "neither 0 nor 1"),
    ],
)
def test_a_message_that_would_be_lost_makes_a_bad_row(octavo, choosy_run, message, words):
    refusal = octavo.refuses(*choosy_run([*turns("a"), message, *turns("b", "c")]))
    assert all(part in refusal for part in ("line 1", words, "--skip-bad-rows"))


def test_a_template_may_trim_messages_but_not_drop_the_systems(octavo, choosy_run):
    messages = turns(" a ", "<think>b</think> c\n")
    assert octavo.json(*choosy_run(messages))["data"][0]["samples"][0]["text"].endswith("<THINK>B</THINK> C<|done|>")
    refusal = octavo.refuses(*choosy_run([{"role": "system", "content": "a"}, *messages]))
    assert "leaves out message 1, whose role is 'system'" in refusal


def test_a_dry_run_shows_the_trained_tokens_and_writes_no_run(octavo, bases, corpus, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/README.md").write_text("A data set of questions. " * 20)
    (tmp_path / "set/dataset_info.json").write_text('{"text": "no row"}')
    (tmp_path / "set/part-0.csv").write_text('Q,A\n"Who?\n",Zoë\n', encoding="utf-8")
    flags = ["train", "--dry-run", "--data", "set", corpus / "valid.txt", "--columns", "prompt=Q", "completion=A"]
    done = octavo(*flags, "--model", bases["bytes"].folder, "--seq", 32, "--out", "run", cwd=tmp_path)
    assert all(
        text in done.stdout for text in ("set: 1 example,", "  Who?\\n⟦Zoë</s>⟧\n", "valid.txt: ", "Memory plan: ")
    )
    assert all(text in done.stderr for text in ("README.md", "dataset_info.json", "Schedule for fine-tuning"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("trained", "examples", "defaults"),
    [(False, True, (1e-3, 100, 0.1)), (True, True, (1e-4, 3, 0)), (True, False, (2e-5, 1, 0.1))],
)
def test_each_kind_of_start_has_its_defaults(octavo, bases, corpus, data, trained, examples, defaults):
    flags = ["train", "--model", bases["bytes"].folder if trained else "tiny", "--batch", 1, "--seq", 64, "--dry-run"]
    plan = octavo.json(*flags, "--data", data if examples else corpus / "valid.txt")
    assert (plan["lr"], round(plan["steps"] / plan["rows"]), plan["weight_decay"]) == defaults
    assert octavo.json(*flags, "--data", data, "--weight-decay", 0.5)["weight_decay"] == 0.5


def test_only_a_wide_head_that_starts_from_random_weights_is_fp8(octavo, bases, data):
    for model, head in (("medium", "FP8 head"), ("small", "BF16 head"), (bases["bytes"].folder, "BF16 head")):
        assert head in octavo("train", "--model", model, "--data", data, "--device", "cpu", "--dry-run").stderr


def test_text_rows_take_the_defaults_of_plain_text(octavo, bases, lines, tmp_path):
    rows = write_rows(tmp_path / "text.jsonl", [{"text": line} for line in lines])
    assert octavo.json("train", "--model", bases["bytes"].folder, "--data", rows, "--dry-run")["lr"] == 2e-5


def test_a_small_set_of_examples_gets_small_steps(octavo, bases, data):
    flags = ["train", "--model", bases["bytes"].folder, "--data", data, "--seq", 64, "--epochs", 1, "--dry-run"]
    plan = octavo.json(*flags)
    assert plan["steps"] == plan["rows"] < 32
    assert octavo.json(*flags, "--batch", 8)["steps"] == math.ceil(plan["rows"] / 8)


def test_bad_rows_stop_a_run_or_are_counted(octavo, bases, data, tmp_path):
    unanswered = json.dumps({"messages": turns("Anyone?")})
    (tmp_path / "a.jsonl").write_text(data.read_text() + '{"prompt": \n' + unanswered)
    (tmp_path / "b.jsonl").write_text(data.read_text() + unanswered)
    flags = ["train", "--model", bases["pieces"].folder, "--steps", 1, "--out", tmp_path / "run", "--data"]
    for name in ("a.jsonl", "b.jsonl"):
        message = octavo.refuses(*flags, tmp_path / name)
        assert all(words in message for words in (f"{name}, line 61", "--skip-bad-rows"))
    for _ in ("tokenized", "from the cache"):
        done = octavo(*flags, tmp_path / "a.jsonl", "--skip-bad-rows", "--dry-run")
        assert all(words in done.stderr for words in ("2 bad rows", "line 61", "60 examples"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--seq", 4], "60 examples longer than --seq 4"),
        (["--mix", 1, 2], "--mix has 2 weights, and needs 1"),
        (["--mix", 0], "--mix is '0'"),
        (["--valid-split", 60], "lower it"),
        (["--valid-split", 1, "--valid", "other.txt"], "cannot be given with"),
        (["--columns", "prompt"], "NAME=FIELD"),
        (["--source", "a.en"], "--source and --target go together"),
        (["--chat-template", "absent.jinja"], "absent.jinja"),
    ],
)
def test_bad_usage_is_named(octavo, bases, data, tmp_path, flags, words):
    assert words in octavo.refuses("train", "--model", bases["bytes"].folder, "--data", data, *flags, "--out", tmp_path)


def test_eval_drops_no_example_silently(octavo, bases, data, tmp_path):
    octavo("train", "--model", bases["bytes"].folder, "--data", data, "--seq", 14, "--steps", 1, "--out", tmp_path)
    assert octavo.json("eval", "--model", tmp_path, "--data", data)["examples"] == 60
    done = octavo("eval", "--model", tmp_path, "--data", data, "--seq", 14, "--json")
    result = json.loads(done.stdout)
    assert result["examples"] == 60 - result["long_examples"] < 60
    assert f"dropped {result['long_examples']} examples" in done.stderr


def test_a_prompt_starts_with_one_bos_whether_or_not_it_is_typed(octavo, bases):
    base = bases["pieces"]
    for prompt, adds_bos in (("A sailor", True), ("<s>A sailor", False)):
        ids = octavo.json("generate", "--model", base.folder, "--prompt", prompt, "--max-tokens", 1)["prompt_ids"]
        assert ids == base.tokenizer(prompt, add_special_tokens=adds_bos).input_ids
        assert (ids[0], ids.count(0)) == (0, 1)
