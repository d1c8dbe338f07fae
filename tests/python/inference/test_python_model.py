"""`octavo.Model`, against transformers and the command."""

import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from conftest import ROOT
from octavo import Error, InputError, Model, _engine
from serving import chat_model, word_translator

PROMPT = "The miller counted"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def model(base, device):
    with Model(base.folder, device=device, precision="fp32", context=100_000, cache_tokens=100_000) as loaded:
        yield loaded


def test_greedy_output_and_its_log_probabilities_are_those_of_transformers(base, model):
    done = model.generate(PROMPT, max_tokens=8, temperature=0, prompt_logprobs=True)
    assert done.prompt_ids == model.tokenize(PROMPT) == base.tokenizer(PROMPT).input_ids
    assert (done.text, done.finish_reason) == (model.detokenize(done.ids), "length")
    ids = torch.tensor(done.prompt_ids + done.ids)
    logs = base.model(ids[None, :-1]).logits[0].log_softmax(-1)
    assert done.ids == logs.argmax(-1)[-8:].tolist()
    assert done.prompt_logprobs + done.logprobs == pytest.approx(logs.gather(1, ids[1:, None])[:, 0].tolist(), abs=2e-2)


def test_messages_go_through_the_chat_template(base, model):
    messages = [{"role": "user", "content": "Zoë forgot 灯籠."}]
    expected = base.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, greeting="Hi", return_dict=False
    )
    assert model.generate(messages, max_tokens=1, chat_variables={"greeting": "Hi"}).prompt_ids == expected


def test_each_prompt_of_a_batch_takes_the_next_seed_and_threads_take_turns(model):
    options = {"max_tokens": 6, "temperature": 1.0}
    batch = [one.ids for one in model.generate_batch([PROMPT] * 3, seed=5, **options)]
    with ThreadPoolExecutor(3) as pool:
        assert batch == list(pool.map(lambda seed: model.generate(PROMPT, seed=seed, **options).ids, (5, 6, 7)))
    assert batch[0] != batch[1]
    assert model.generate_batch([]) == []


def test_a_seed_has_64_bits_and_none_draws_one(model):
    def ids(**seed):
        return model.generate(PROMPT, max_tokens=12, temperature=100.0, **seed).ids

    assert ids() == ids(seed=0) != ids(seed=2**63) != ids(seed=2**64 - 1) == ids(seed=-1)
    assert len({tuple(ids(seed=None)) for _ in range(3)}) > 1
    with pytest.raises(InputError, match="64 bits"):
        ids(seed=2**64)


def test_errors_name_arguments_in_the_place_of_flags(base):
    with pytest.raises(InputError, match=r"^cache_tokens is"):
        Model(base.folder, cache_tokens=1)
    with pytest.raises(InputError, match=r"^flags\['step-tokens'\] is"):
        Model(base.folder, flags={"step-tokens": 1})
    kept = "hub/models--context has none; see `octavo train --device cpu`"
    assert _engine.in_python_terms(f"{kept}. Pass --device cpu") == f"{kept}. Pass device='cpu'"


def test_on_log_takes_one_models_lines_from_standard_error(base, capfd):
    lines = []

    def on_log(level, text):
        lines.append((level, text, threading.get_ident()))

    with Model(base.folder, device="cpu", context=32, flags={"draft-tokens": 2}, on_log=on_log) as model:
        model.generate(PROMPT, max_tokens=1)
        assert capfd.readouterr().err == ""
        with Model(base.folder, device="cpu", context=32):
            shown = capfd.readouterr().err
    assert [text for level, text, _ in lines if level == logging.INFO] == shown.splitlines() != []
    assert (
        logging.WARNING,
        "flags['draft-tokens'] does nothing without flags['draft']",
        threading.get_ident(),
    ) in lines
    with pytest.raises(ZeroDivisionError):
        Model(base.folder, device="cpu", on_log=lambda *_: 1 / 0)


def test_chunks_come_on_the_callers_thread_and_can_cancel(model):
    chunks = []
    done = model.generate(PROMPT, max_tokens=9, on_chunk=lambda one: chunks.append((one.text, threading.get_ident())))
    assert "".join(text for text, _ in chunks) == done.text
    assert {thread for _, thread in chunks} == {threading.get_ident()}
    assert model.generate(PROMPT, max_tokens=99, on_chunk=lambda _: False).finish_reason == "cancelled"


@pytest.mark.parametrize(
    ("callback", "error"),
    [
        (lambda _: 1 / 0, ZeroDivisionError),
        (lambda _: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_it_goes_on_after_an_exception_or_ctrl_c(model, callback, error, request):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    before = model.generate(PROMPT, max_tokens=3, temperature=0)
    with pytest.raises(error):
        model.generate(PROMPT, max_tokens=99_000, temperature=0, on_chunk=callback)
    assert model.generate(PROMPT, max_tokens=3, temperature=0).ids == before.ids


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        (b"bytes", {}, TypeError, "a prompt must be"),
        (["a", "b"], {}, TypeError, "generate_batch"),
        ([2**40], {}, InputError, "32 bits"),
        ([10**6], {}, InputError, "1000000|1,000,000"),
        ([{"content": "x"}], {}, InputError, "role"),
        ("a lone \ud800", {}, InputError, "surrogate"),
        ("x", {"max_token": 3}, TypeError, "max_tokens"),
        ("x", {"max_tokens": 2.5}, TypeError, "an int"),
        ("x", {"top_p": 7}, InputError, "top.p"),
        ("x", {"temperature": float("nan")}, InputError, "finite"),
    ],
)
def test_bad_requests_are_named(model, prompt, options, error, message):
    with pytest.raises(error, match=message):
        model.generate(prompt, **options)


def test_a_missing_or_closed_model_is_named(base, tmp_path):
    with pytest.raises(InputError, match="nothing-here"):
        Model(tmp_path / "nothing-here")
    closed = Model(base.folder, device="cpu")
    closed.close()
    with pytest.raises(Error, match="closed"):
        closed.generate("x")


def test_it_translates_without_pytorch(octavo, device, tmp_path_factory):
    script = f"""
import sys, octavo
model = octavo.Model(sys.argv[1], device="{device}", cache_tokens=1024)
assert ("en", "de") in model.info.language_pairs and "torch" not in sys.modules
print(model.translate(" Red Dog!\\n\\nGreen", target="de", beams=2).text)
print(*(one.text for one in model.translate_batch(["Grün", "", "Hund"], source="de")), sep="|")
"""
    command = [sys.executable, "-c", script, word_translator(octavo, tmp_path_factory.getbasetemp())]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ROOT / "python"})
    assert done.stdout == " Rot Hund!\n\nGrün\nGreen||Dog\n", done.stderr
