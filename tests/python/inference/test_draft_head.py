"""A draft head: its training and its drafts, beside the same head in PyTorch."""

import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from conftest import ROOT
from model_tools import byte_tokenizer, edit_json, read_json, read_tensors, save_random_model
from octavo import Model
from ranks import layout
from runs import metrics, weights
from serving import Server
from styles import llama
from test_draft import answers, check_same_answers
from tuning import write_rows

FIXTURE = ROOT / "tests/fixtures/draft-head-v1/config.json"
READERS = ["low", "middle", "high"]
PROMPTS = [[7 + 11 * index, 200 - index, 40] for index in range(16)]


class Head(LlamaForCausalLM):
    """Version 1 of the format."""

    def __init__(self, settings):
        own = ("model_type", "architectures", "dtype", "torch_dtype")
        super().__init__(LlamaConfig(**{key: value for key, value in settings.items() if key not in own}))
        size = settings["hidden_size"]
        for name in ["own", *READERS]:
            self.add_module(f"{name}_norm", LlamaRMSNorm(size, settings["rms_norm_eps"]))
            self.add_module(f"{name}_projection", torch.nn.Linear(size, size, bias=False))
        self.model.layers[0].register_forward_hook(lambda _, __, out: setattr(self, "last_states", out[0].detach()))

    def project(self, name, states):
        normed = self.get_submodule(f"{name}_norm")(states)
        return self.get_submodule(f"{name}_projection")(normed) / (4 * states.shape[-1] ** 0.5)

    def read_model(self, teacher, ids):
        """What each of the model's rows gives the token after it."""
        with torch.no_grad():
            states = teacher(torch.tensor([ids]), output_hidden_states=True).hidden_states
        return sum(self.project(name, states[at][0]) for name, at in zip(READERS, self.config.read_layers, strict=True))

    def predict(self, ids, added):
        """`added` is for the tokens after the first."""
        embedded = self.model.embed_tokens(torch.tensor(ids)) + torch.nn.functional.pad(added, (0, 0, 1, 0))
        return self(inputs_embeds=embedded[None]).logits[0]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    config = llama(64, 4, 2, 96, 0, max_position_embeddings=200)
    config.num_hidden_layers = 4
    return folder, save_random_model(config, folder).eval()


@pytest.fixture(scope="module")
def outputs(teacher):
    with Model(teacher[0], device="cpu", precision="fp32") as model:
        done = model.generate_batch(PROMPTS, temperature=0, max_tokens=45, min_tokens=45)
    return [one.prompt_ids + one.ids for one in done]


@pytest.fixture(scope="module")
def distil(teacher, outputs, tmp_path_factory):
    rows = write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", [{"input_ids": ids} for ids in outputs])
    flags = ["--data", rows, "--valid", rows, "--batch", 4, "--seq", 48, "--lr", 5e-3]
    return ["train", "--model", "draft-head", "--teacher", teacher[0], *flags]


@pytest.fixture(scope="module")
def head(octavo, distil, tmp_path_factory):
    """It has half learnt the teacher's own outputs, so any fault changes which draft tokens are right."""
    run = tmp_path_factory.mktemp("head") / "run"
    octavo(*distil, "--steps", 150, "--precision", "fp32", "--device", "cpu", "--out", run)
    return run


def random_bits(key, counter):
    """That of src/core/random.h."""
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def test_a_step_from_a_stored_head_follows_pytorchs_gradients(octavo, device, teacher, outputs, tmp_path):
    torch.manual_seed(1)
    reference, ids = Head(read_json(FIXTURE)), outputs[0]
    (tmp_path / "head").mkdir()
    shutil.copy(FIXTURE, tmp_path / "head")
    save_file(reference.state_dict(), tmp_path / "head/model.safetensors")
    byte_tokenizer().save_pretrained(tmp_path / "head")

    runs = [0, 0]
    for row in range(2, len(ids) - 1):
        runs.append(runs[-1] + 1 if runs[-1] < 3 and random_bits(ids[row], row) % 2 == 0 else 0)
    assert max(runs) == 3
    of_model, is_own = reference.read_model(teacher[1], ids[:-2]), torch.tensor(runs[1:])[:, None] > 0
    own = torch.zeros_like(of_model)
    for _ in range(4):
        logits = reference.predict(ids[:-1], own.where(is_own, of_model))
        own = reference.project("own", reference.last_states[:-1])
    taught = teacher[1](torch.tensor([ids[:-1]])).logits[0].detach().softmax(1)
    loss = torch.nn.functional.kl_div(logits.log_softmax(1), taught, reduction="batchmean")
    loss.backward()

    flags = ["--objective", "distill", "--teacher", teacher[0], "--steps", 1, "--warmup", 0, "--batch", 1, "--seq", 48]
    flags += ["--data", write_rows(tmp_path / "one.jsonl", [{"input_ids": ids}]), "--valid-split", 0, "--lr", 1e-3]
    flags += ["--optimizer", "adamw", "--schedule", "constant", "--precision", "fp32", "--device", device]
    octavo("train", "--model", tmp_path / "head", *flags, "--out", tmp_path / "run")
    (step,) = metrics(tmp_path / "run")
    norm = torch.cat([weight.grad.flatten() for weight in reference.parameters()]).norm().item()
    assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
    trained = read_tensors(tmp_path / "run/model")
    for name, weight in reference.named_parameters():  # AdamW's first step is the gradient's sign
        clear = weight.grad.abs() > weight.grad.abs().max() / 100
        assert torch.equal((weight - trained[name]).sign()[clear], weight.grad.sign()[clear]), name


@torch.no_grad()
def steps_in_pytorch(reference, teacher, ids, length):
    """Each step's allowed, proposed and accepted draft tokens, from a prompt of this length."""
    of_model, known, steps = reference.read_model(teacher, ids), length + 1, []
    hit_rate, usual_doubt = 0.75, 0.4
    while known < len(ids):
        added, chain, doubts, chances = of_model[: known - 1], [], [], [1]
        allowed = min(3, len(ids) - known - 1)
        while len(chain) < allowed and (not chain or chances[-2] * hit_rate**2 >= 0.25):
            likeliest, token = reference.predict(ids[:known] + chain, added)[-1].softmax(0).max(0)
            added = torch.cat([added, reference.project("own", reference.last_states[-1:])])
            chain.append(token.item())
            doubts.append(1 - likeliest.item())
            chances.append(chances[-1] * max(1 - doubts[-1] * (1 - hit_rate) / usual_doubt, 0))
        proposed = sum(chance >= 0.1 for chance in chances[1:])
        accepted = next((at for at in range(proposed) if chain[at] != ids[known + at]), proposed)
        for at in range(min(accepted + 1, len(chain))):
            hit_rate += ((chain[at] == ids[known + at]) - hit_rate) / 16
            usual_doubt += (doubts[at] - usual_doubt) / 16
        steps.append((allowed, proposed, accepted))
        known += accepted + 1
    return steps


@pytest.mark.parametrize("flags", [[], ["--step-tokens", 16], layout(1, 2)], ids=str)
def test_its_drafts_are_those_of_pytorch(octavo, device, teacher, outputs, head, flags):
    settings = read_json(head / "model/config.json")
    assert settings.items() >= {key: value for key, value in read_json(FIXTURE).items() if key != "rope_theta"}.items()
    reference = Head(settings)
    reference.load_state_dict(read_tensors(head / "model"))
    steps = []
    flags = ["--precision", "fp32", "--draft", head, "--draft-tokens", 3, "--share-prefixes", "off", *flags]
    with Server(octavo, teacher[0], *flags, device=device) as server:
        for ids in outputs[:6]:  # too short for it to back off
            body = {"prompt": ids[:30], "max_tokens": 13, "temperature": 0, "ignore_eos": True}
            server.json("/v1/completions", body)
            steps += steps_in_pytorch(reference, teacher[1], ids[:43], 30)
            allowed, proposed, accepted = zip(*steps, strict=True)
            server.wait_for(proposed_tokens_total=sum(proposed), accepted_tokens_total=sum(accepted))
    assert 3 in proposed
    assert sum(proposed) < sum(allowed)
    assert set(accepted) >= {0, 1, 2}


def test_it_leaves_every_output_as_it_is(octavo, device, teacher, head):
    with Server(octavo, teacher[0], "--precision", "fp32", device=device) as server:
        expected = answers(server)
    for flags in ([], ["--draft-tokens", 6, "--cache-tokens", 256]):
        with Server(octavo, teacher[0], "--precision", "fp32", "--draft", head, *flags, device=device) as server:
            check_same_answers(server, expected)


def test_it_is_distilled_and_drafts_in_fp8(octavo, fp8_device, teacher, outputs, distil, head, tmp_path):
    octavo(*distil, "--steps", 150, "--precision", "fp8", "--device", fp8_device, "--out", tmp_path / "run")
    first, *_, last = (line["loss"] for line in metrics(tmp_path / "run"))
    assert last < first / 2

    def scores(**flags):
        with Model(teacher[0], device=fp8_device, precision="fp8", context=64, flags=flags) as model:
            return model.generate_batch(PROMPTS, temperature=0, max_tokens=20, min_tokens=20)

    alone = scores()
    for draft in (tmp_path / "run", "ngram", teacher[0]):
        for helped, own in zip(scores(draft=draft), alone, strict=True):
            # Up to and with the first token that differs, where two were nearly equal.
            same = next((at for at in range(20) if helped.ids[at] != own.ids[at]), 19) + 1
            assert helped.logprobs[:same] == pytest.approx(own.logprobs[:same], abs=0.1)


def test_its_run_resumes_and_shards_like_any_other(octavo, distil, tmp_path):
    flags = [*distil, "--steps", 6, "--save-every", 3, "--precision", "fp32", "--device", "cpu", "--optimizer", "adamw"]
    octavo(*flags, "--out", tmp_path / "whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed", ignore=shutil.ignore_patterns("step-6", "model", "best"))
    assert "Resuming from" in octavo("train", "--resume", "--out", tmp_path / "resumed").stderr
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole")
    for zero in (1, 3):
        octavo(*flags, *layout(2, zero=zero), "--batch", 2, "--out", tmp_path / f"zero-{zero}")
    sharded, whole = ([line["loss"] for line in metrics(tmp_path / f"zero-{zero}")] for zero in (3, 1))
    assert sharded == pytest.approx(whole, rel=1e-4)
    assert whole[0] == pytest.approx(metrics(tmp_path / "whole")[0]["loss"], rel=0.05)


def test_a_head_is_refused_where_it_cannot_work(octavo, teacher, head, corpus, tmp_path):
    for command in (["generate", "--prompt", "a"], ["eval", "--data", corpus / "valid.txt"]):
        assert "cannot run alone" in octavo.refuses(*command, "--model", head)
    assert "--teacher" in octavo.refuses("train", "--model", "draft-head", "--data", corpus, "--out", tmp_path / "run")
    save_random_model(llama(64, 4, 2, 96, 0), tmp_path / "other")
    command = ["generate", "--prompt", "a", "--model"]
    assert "train one for this model" in octavo.refuses(*command, tmp_path / "other", "--draft", head)
    for change, words in [({"read_layers": [2, 0]}, "rising order"), ({"format_version": 2}, "update Octavo")]:
        own = shutil.copytree(head / "model", tmp_path / "own", dirs_exist_ok=True)
        edit_json(own / "config.json", **change)
        assert words in octavo.refuses(*command, teacher[0], "--draft", own)
