"""`serve`, `translate` and `eval` on replicas, and on a model that ranks split."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ranks import layout, splittable_model
from serving import Server, word_translator

PROMPTS = [[5 + (7 * index + place) % 330 for place in range(3 + 4 * index)] for index in range(8)]


def completions(server):
    def ask(index):
        drawn = {"temperature": 0.9, "seed": index} if index % 2 else {"temperature": 0}
        body = {"prompt": PROMPTS[index], "max_tokens": 12, "ignore_eos": True, "logprobs": 2, **drawn}
        return server.json("/v1/completions", body)["choices"][0]

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(ask, range(len(PROMPTS))))


@pytest.mark.parametrize(
    ("style", "ranks", "drafts"),
    [("llama", layout(1, 4), False), ("gpt2", layout(2, 2), False), ("qwen3", layout(1, 2), True)],
    ids=["llama", "gpt2", "qwen3"],
)
def test_split_generation_equals_one_ranks(octavo, device, tmp_path, style, ranks, drafts):
    model = splittable_model(style, tmp_path / "model")
    flags = ["--precision", "fp32", "--step-tokens", 16, "--max-sequences", 3]
    flags += ["--draft", splittable_model(style, tmp_path / "draft", 1)] if drafts else []
    with (
        Server(octavo, model, *flags, device=device) as one,
        Server(octavo, model, *flags, *ranks, device=device) as split,
    ):
        for ours, theirs in zip(completions(split), completions(one), strict=True):
            assert ours["logprobs"]["tokens"] == theirs["logprobs"]["tokens"]
            assert ours["logprobs"]["token_logprobs"] == pytest.approx(theirs["logprobs"]["token_logprobs"], abs=1e-3)


def test_replicas_share_the_requests_and_free_those_that_are_dropped(octavo, device, tmp_path):
    model = splittable_model("llama", tmp_path)
    flags = ["--max-sequences", 1, "--context", 50_000, "--cache-tokens", 50_000, "--hang-seconds", 5, *layout(3)]
    with Server(octavo, model, *flags, device=device) as server:
        endless = {"prompt": [5], "max_tokens": 49_000, "ignore_eos": True}
        connections = [server.start("/v1/completions", endless) for _ in range(4)]
        server.wait_for(requests_running=3, requests_waiting=1)
        for connection in connections:
            connection.close()
        server.wait_until_idle()
        assert len(completions(server)) == len(PROMPTS)


@pytest.mark.parametrize("precision", ["fp32", "fp8"])
def test_translations_equal_one_ranks(octavo, fp8_device, tmp_path_factory, precision):
    run = word_translator(octavo, tmp_path_factory.getbasetemp())
    lines = (run.parent / "pairs.en").read_text()
    job = ["--model", run, "--precision", precision, "--device", fp8_device, "--beams", 2]
    translate = ["translate", *job, "--to", "de", "--json"]
    one, ours = (json.loads(octavo(*translate, *flags, input=lines).stdout) for flags in ([], layout(2, 2)))
    assert ours["translations"] == one["translations"] == (run.parent / "pairs.de").read_text().splitlines()
    if precision == "fp32":
        data = ["--source", run.parent / "pairs.en", "--target", run.parent / "pairs.de"]
        assert octavo.json("eval", *job, *data, *layout(2))["chrf"] == pytest.approx(100)


def test_ranks_stop_even_if_mpirun_passes_no_signal_on(octavo, tmp_path, monkeypatch):
    for name in ("OMPI_MCA_ess_base_forward_signals", "PRTE_MCA_ess_base_forward_signals"):
        monkeypatch.setenv(name, "none")
    model = splittable_model("llama", tmp_path)
    with Server(octavo, model, *layout(2), launcher=["env", "--block-signal=USR1"]) as server:
        server.process.terminate()
        assert server.process.wait(30) == 0, server.log()
