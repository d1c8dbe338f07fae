"""What `train` writes, as transformers sees it, and what transformers writes, as Octavo sees it."""

import json
import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from model_tools import edit_json, edit_tensors, largest_error, save_random_model
from styles import STYLES

PROMPT = "Zoë counted seven"


@pytest.fixture(scope="module", params=["tiny", *STYLES])
def run(request, octavo, device, small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = request.param
    if model in STYLES:
        STYLES[model].save_pretrained(folder)
        model = folder / "config.json"
    octavo(*small_run, "--model", model, "--device", device, "--steps", 60, "--lr", 1e-2, "--out", folder / "run")
    return folder / "run"


def load(run):
    model, report = AutoModelForCausalLM.from_pretrained(run / "model", dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    # For qwen2, AutoTokenizer sets the saved rules aside for Qwen's own.
    loader = PreTrainedTokenizerFast if model.config.model_type == "qwen2" else AutoTokenizer
    return model.eval(), loader.from_pretrained(run / "model")


def generate(octavo, model, *flags):
    return octavo.json("generate", "--model", model, "--prompt", PROMPT, "--max-tokens", 20, *flags)


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_log_probabilities_match_transformers(octavo, device, run, temperature):
    model, tokenizer = load(run)
    result = generate(octavo, run, "--device", device, "--precision", "fp32", "--temperature", temperature)
    assert result["prompt_ids"] == tokenizer(PROMPT).input_ids
    assert result["text"] == tokenizer.decode(result["ids"], skip_special_tokens=True)
    with torch.no_grad():
        logits = model(torch.tensor([result["prompt_ids"] + result["ids"]])).logits[
            0, len(result["prompt_ids"]) - 1 : -1
        ]
    expected = logits.log_softmax(-1)[range(len(logits)), result["ids"]]
    assert result["logprobs"] == pytest.approx(expected.tolist(), abs=2e-4)
    assert temperature > 0 or result["ids"] == logits.argmax(-1).tolist()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--repetition-penalty", 1.8], {"repetition_penalty": 1.8}),
        (["--beams", 4], {"num_beams": 4}),
        (["--beams", 3, "--length-penalty", 0], {"num_beams": 3, "length_penalty": 0.0}),
        (["--beams", 2, "--length-penalty", 2], {"num_beams": 2, "length_penalty": 2.0}),
    ],
    ids=["greedy", "beams", "short", "long"],
)
def test_greedy_output_and_beam_search_equal_transformers(octavo, device, run, tmp_path, flags, options):
    model, tokenizer = load(run)
    # The corpus never ends, so two frequent tokens stand in for the end token, and beams finish at many lengths.
    ends = [tokenizer.eos_token_id, tokenizer("at dawn.\n").input_ids[-1], tokenizer("in the rain").input_ids[-1]]
    folder = shutil.copytree(run / "model", tmp_path / "model")
    edit_json(folder / "generation_config.json", eos_token_id=ends)
    result = generate(octavo, folder, "--device", device, "--precision", "fp32", "--temperature", 0, *flags)
    prompt = torch.tensor([result["prompt_ids"]])
    settings = {"max_new_tokens": 20, "do_sample": False, "eos_token_id": ends, "pad_token_id": ends[0]}
    expected = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings, **options)
    assert result["ids"] == expected[0, prompt.shape[1] :].tolist()
    assert largest_error(result, model) < 2e-4


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 5e-3), ("fp8", 2e-2)])
def test_eval_matches_transformers(octavo, device, run, corpus, precision, tolerance):
    model, tokenizer = load(run)
    text = (corpus / "valid.txt").read_text(encoding="utf-8")
    ids = torch.tensor([*tokenizer(text).input_ids, tokenizer.eos_token_id])
    with torch.no_grad():
        logits = torch.cat([model(row[None]).logits[0] for row in ids[:-1].split(32)])
    loss = F.cross_entropy(logits, ids[1:]).item()
    flags = ["--device", device, "--precision", precision, "--batch", 7]
    result = octavo.json("eval", "--model", run, "--data", corpus / "valid.txt", *flags)
    assert loss < 0.6 * math.log(320)
    assert result["tokens"] == len(ids) - 1
    assert result["loss"] == pytest.approx(loss, abs=tolerance)
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]))
    assert result["bits_per_byte"] == pytest.approx(result["loss"] * (len(ids) - 1) / math.log(2) / len(text.encode()))


def test_a_model_saved_by_transformers_in_half_precision_shards_loads(octavo, device, run, tmp_path):
    model, _ = load(run)
    model.half().save_pretrained(tmp_path, max_shard_size="30KB")
    shutil.copy(run / "model/tokenizer.json", tmp_path)
    assert (tmp_path / "model.safetensors.index.json").exists()
    result = generate(octavo, tmp_path, "--device", device, "--precision", "fp32", "--max-tokens", 1)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    expected = model(torch.tensor([result["prompt_ids"]])).logits[0, -1].log_softmax(-1)[result["ids"][0]]
    assert result["logprobs"][0] == pytest.approx(expected.item(), abs=2e-4)


@pytest.fixture(scope="module")
def llama(octavo, small_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("llama")
    octavo(*small_run, "--device", "cpu", "--steps", 60, "--lr", 1e-2, "--out", out)
    return out


def test_a_prompt_longer_than_one_piece(octavo, device, llama, corpus):
    prompt = (corpus / "train.txt").read_text(encoding="utf-8")[:2600]
    result = generate(octavo, llama, "--prompt", prompt, "--max-tokens", 1, "--device", device, "--precision", "fp32")
    expected = load(llama)[0](torch.tensor([result["prompt_ids"]])).logits[0, -1].log_softmax(-1)[result["ids"][0]]
    assert len(result["prompt_ids"]) > 512
    assert result["logprobs"][0] == pytest.approx(expected.item(), abs=2e-3)


@pytest.mark.parametrize("flags", [["bf16"], ["fp8"], ["fp8", "--head-precision", "fp8"]])
def test_narrow_precisions_generate_nearly_the_same(octavo, device, llama, flags):
    greedy = ["--device", device, "--temperature", 0, "--prompt", "The old", "--max-tokens", 1]
    exact, narrow = (generate(octavo, llama, *greedy, "--precision", *chosen) for chosen in (["fp32"], flags))
    assert narrow["ids"] == exact["ids"]
    assert narrow["logprobs"] == pytest.approx(exact["logprobs"], abs=0.05)


def test_seeds_and_stop_strings(octavo, llama):
    first, again, other = (generate(octavo, llama, "--temperature", 2, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    whole = generate(octavo, llama, "--temperature", 0)
    stopped = generate(octavo, llama, "--temperature", 0, "--stop", "\n")
    assert (stopped["text"], stopped["finish_reason"]) == (whole["text"].partition("\n")[0], "stop")
    printed = octavo("generate", "--model", llama, "--prompt", PROMPT, "--max-tokens", 20, "--temperature", 0).stdout
    assert printed == PROMPT + whole["text"] + "\n"


PUBLISHED = [
    "gpt2",
    "SmolLM2-135M",
    "TinyLlama-1.1B-Chat-v1.0",
    "Meta-Llama-3.1-8B",
    "Llama-3.1-70B-Instruct-FP8",
    "Mistral-7B-Instruct-v0.3",
    "Mixtral-8x7B-v0.1",
    "Qwen2.5-7B-Instruct",
    "Qwen3-0.6B",
    "Qwen3-0.6B-Base",
    "Qwen3-8B",
    "Qwen3-32B-FP8",
]


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_configs_have_transformers_parameter_counts(octavo, shared_data, tmp_path, name):
    folder = shutil.copytree(shared_data("models") / name, tmp_path / name)
    (folder / "model.safetensors").touch()  # `info` reads no weights
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    assert octavo.json("info", "--model", folder)["model"]["parameters"] == model.num_parameters()


def edit_config(folder, **changes):
    edit_json(folder / "config.json", **changes)


def drop_tensor(folder):
    edit_tensors(folder / "model.safetensors", {"model.norm.weight": None})


def shrink_vocabulary(folder):
    edit_config(folder, vocab_size=300)
    tables = {name: torch.zeros(300, 128) for name in ("model.embed_tokens.weight", "lm_head.weight")}
    edit_tensors(folder / "model.safetensors", tables)


def index_as(folder, shard):
    (folder / "model.safetensors").rename(folder / "first.safetensors")
    index = {"weight_map": {"model.norm.weight": "first.safetensors", "lm_head.weight": shard}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def edit_bytes(folder, edit):
    file = folder / "model.safetensors"
    file.write_bytes(edit(file.read_bytes()))


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 2000000\n"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: edit_config(folder, model_type="mamba"), ["model_type", "mamba", '"llama"']),
        (lambda folder: edit_config(folder, hidden_act="relu"), ["hidden_act", "relu"]),
        (lambda folder: edit_config(folder, rope_scaling={"rope_type": "spiral"}), ["rope_type", "spiral"]),
        (lambda folder: edit_config(folder, hidden_size="wide"), ["hidden_size", "whole number"]),
        (lambda folder: edit_config(folder, num_key_value_heads=3), ["num_key_value_heads", "divide"]),
        (lambda folder: edit_config(folder, intermediate_size=100), ["gate_proj", "[384, 128]", "[100, 128]"]),
        (lambda folder: edit_config(folder, num_hidden_layers=1), ["model.layers.1"]),
        (shrink_vocabulary, ["tokenizer", "300"]),
        (lambda folder: (folder / "config.json").write_text("{\n,"), ["config.json", "line 2"]),
        (lambda folder: (folder / "model.safetensors").unlink(), ["model.safetensors"]),
        (drop_tensor, ["model.norm.weight"]),
        (lambda folder: index_as(folder, "second.safetensors"), ["lacks the shard second.safetensors", "again"]),
        (lambda folder: index_as(folder, "../other.safetensors"), ["index.json", "lm_head.weight", "own folder"]),
        (lambda folder: edit_bytes(folder, lambda data: data[:-9]), ["model.safetensors", "truncated", "again"]),
        (lambda folder: edit_bytes(folder, lambda data: b"\x7f" * 8 + data[8:]), ["model.safetensors", "claims"]),
        (lambda folder: edit_bytes(folder, lambda data: data.replace(b"[384,", b"[999,", 1)), ["gate_proj", "offsets"]),
        (lambda folder: edit_bytes(folder, lambda data: LFS_POINTER), ["model.safetensors", "git lfs pull"]),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            ["pytorch_model.bin", "pickles", "save_pretrained"],
        ),
    ],
)
def test_a_spoilt_model_is_refused_by_name(octavo, llama, tmp_path, spoil, words):
    folder = shutil.copytree(llama / "model", tmp_path / "model")
    spoil(folder)
    message = octavo.refuses("generate", "--model", folder, "--prompt", "The")
    assert all(word in message for word in words), message


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_head_may_be_stored_only_as_a_copy(octavo, tmp_path, dtype):
    head = save_random_model(STYLES["llama-odd-tied"], tmp_path).lm_head.weight.detach().to(dtype)
    expected = generate(octavo, tmp_path)
    edit_tensors(tmp_path / "model.safetensors", {"lm_head.weight": head})
    assert generate(octavo, tmp_path)["ids"] == expected["ids"]
    head[-1, -1] += 1
    edit_tensors(tmp_path / "model.safetensors", {"lm_head.weight": head})
    message = octavo.refuses("generate", "--model", tmp_path, "--prompt", "The")
    assert all(words in message for words in ("lm_head.weight differs", "tie_word_embeddings to false"))
