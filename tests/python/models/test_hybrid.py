"""Qwen3.5's delta-nets and mixtures against transformers. test_families.py has what they share with other families."""

import copy
import functools
import json

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from transformers import (
    AutoModelForImageTextToText,
    Qwen3_5Config,
    Qwen3_5ForCausalLM,
    Qwen3_5MoeConfig,
    Qwen3_5MoeTextConfig,
    Qwen3_5TextConfig,
)

from emulation import Emulation
from mixtures import ONE_BATCH, load, loss_sum_at_once, ours_fixture, random_mixture
from model_tools import (
    block_amaxes,
    byte_tokenizer,
    edit_json,
    generate,
    largest_error,
    log_probabilities,
    read_json,
    read_tensors,
    relative_error,
    spread_blocks,
    with_rounding,
)
from octavo import Model
from ranks import layout, tensors_in
from runs import metrics
from serving import Server
from steps import assert_some_seed_is_exact, backward, by_transformers, errors, make_job, overall_error
from styles import hybrid
from tuning import write_rows

SIZES = {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
FULL_ROPE = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 1.0}
HYBRIDS = {
    "dense": hybrid("dda", **SIZES),
    # It ends in a delta-net, turns whole heads, and has no size that is a multiple of 16.
    "odd": hybrid(
        "ad",
        delta=(1, 3, 7, 9),
        hidden_size=30,
        head_dim=6,
        linear_conv_kernel_dim=3,
        attention_bias=True,
        tie_word_embeddings=True,
        rope_parameters=FULL_ROPE,
        **SIZES,
    ),
    "mixture": hybrid("da", Qwen3_5MoeTextConfig, shared_expert_intermediate_size=20, **EXPERTS, **SIZES),
    # The published heads, which a GPU takes in chunks.
    "wide": hybrid("da", delta=(1, 2, 128, 128), hidden_size=128, head_dim=256, intermediate_size=128, **SIZES),
}
LENGTHS = [131, 1, 65, 3]
PACKED = {"tokens": 208, "longest": 131, "documents": 5, "equal_rows": False}, [LENGTHS]
PROMPT = "The old heron painted forty kettles, and the miller sold them all by noon."
TOKENS = torch.arange(40, 110)[None]
EXAMPLES = [{"prompt": PROMPT[:cut], "completion": PROMPT[cut : cut + 9]} for cut in (3, 11, 20, 30)]
FP32_STEPS = ["--steps", 2, "--warmup", 0, "--seq", 40, "--precision", "fp32"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name, seed=0):
        folder = tmp_path_factory.mktemp(name)
        random_mixture(HYBRIDS[name], seed).save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def ours(driver, tmp_path):
    run = ours_fixture(driver, tmp_path)

    def loss_and_gradients(*arguments):
        result = run(*arguments)
        return result["losses"][0], result["moments"]

    return loss_and_gradients


@pytest.mark.parametrize("name", ["dense", "odd", "mixture"])
def test_packed_gradients_match_transformers_on_each_document_alone(ours, device, name):
    model = random_mixture(HYBRIDS[name])
    job = make_job(model, PACKED)
    expected_loss, expected = by_transformers(model, job["steps"][0])
    loss, grads = ours(model, job, device)
    assert loss == pytest.approx(expected_loss, abs=1e-5)
    assert {key: error for key, error in errors(grads, expected).items() if not error < 2e-5} == {}


def test_packed_and_unpacked_examples_give_the_same_loss_and_gradients(ours, device):
    model = random_mixture(HYBRIDS["dense"])
    packed = make_job(model, PACKED)
    batch = packed["steps"][0][0]
    pieces = {key: torch.tensor(batch[key]).split(LENGTHS) for key in ("tokens", "targets", "weights")}
    apart = [
        {key: parts[row].tolist() for key, parts in pieces.items()} | {"lengths": [length]}
        for row, length in enumerate(LENGTHS)
    ]
    shape = {"tokens": 131, "longest": 131, "documents": 1, "equal_rows": True}
    (loss, grads), (alone, expected) = (
        ours(model, job, device) for job in (packed, packed | {"shape": shape, "steps": [apart]})
    )
    assert loss == pytest.approx(alone, abs=1e-6)
    assert max(errors(grads, expected).values()) < 2e-5


def test_bf16_gradients_at_the_published_head_sizes_are_as_close_to_fp32_as_pytorchs(ours, device):
    model = random_mixture(HYBRIDS["wide"])
    job = make_job(model, PACKED, activations="bf16", weights="bf16")
    exact = by_transformers(model, job["steps"][0])[1]
    found = ours(model, job, device)[1]
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits.float())
    theirs = {key: grad.float() for key, grad in by_transformers(model.bfloat16(), job["steps"][0])[1].items()}
    assert overall_error(found, exact) < 1.25 * overall_error(theirs, exact)


def emulate_fp8(model, emulation):
    """In the projections that Octavo casts, with one GEMM for those that it fuses."""

    def fuse(parent, *names):
        modules, outputs = [getattr(parent, name) for name in names], []

        def forward(x):
            if not outputs:
                whole = emulation.fused(id(modules[0]), x.flatten(0, 1), *modules).unflatten(0, x.shape[:2])
                outputs.extend(whole.split([module.out_features for module in modules], -1))
            return outputs.pop(0).contiguous()

        for module in modules:
            module.forward = forward

    for layer in model.model.layers:
        if layer.block_type == "linear_attention":
            fuse(layer.linear_attn, "in_proj_qkv", "in_proj_z")
            fuse(layer.linear_attn, "out_proj")
        else:
            fuse(layer.self_attn, "q_proj", "k_proj", "v_proj")
            fuse(layer.self_attn, "o_proj")
        fuse(layer.mlp, "gate_proj", "up_proj")
        fuse(layer.mlp, "down_proj")


@pytest.mark.parametrize("recipe", ["delayed", "current", "block"])
def test_fp8_gradients_are_those_of_transformers_with_fp8_projections(ours, fp8_device, recipe):
    def attempt(seed):
        model = random_mixture(hybrid("da", hidden_size=32, intermediate_size=24), seed)
        job = make_job(model, ONE_BATCH, seed=seed, fp8_blocks=True, recipe=recipe)
        loss, grads = ours(model, job, fp8_device)
        exact = by_transformers(model, job["steps"][0])[1]
        emulate_fp8(model, Emulation(model, job, fp8_device))
        emulated = backward(model, job["steps"][0], functools.partial(loss_sum_at_once, model))
        return {"losses": [loss], "moments": grads}, emulated, exact

    assert_some_seed_is_exact(attempt)


@pytest.mark.parametrize("name", ["dense", "odd", "mixture"])
def test_a_request_gives_transformers_tokens_however_it_is_run(saved, device, name):
    prompts = [PROMPT[:3], PROMPT, PROMPT[:50] + " No.", PROMPT[:50] + " Yes, all of them.", "ab" * 30]
    asked = {"max_tokens": 40, "min_tokens": 40, "temperature": 0}
    options = {"device": device, "precision": "fp32", "context": 128}
    with Model(saved(name), **options, flags={"share-prefixes": "off"}) as model:
        alone = [model.generate(prompt, **asked) for prompt in prompts]
        beams = model.generate(PROMPT, max_tokens=20, beams=3)
    reference = load(saved(name))
    for done in alone:
        expected = log_probabilities(reference, done.prompt_ids + done.ids)[-40:]
        assert done.logprobs == pytest.approx(expected.tolist(), abs=2e-4)

    for more in (
        {},
        {"flags": {"step-tokens": 17}},
        {"cache_tokens": 160},
        {"flags": {"draft": "ngram"}},
        {"flags": {"draft": saved(name, 1), "step-tokens": 24}},
    ):
        with Model(saved(name), **options, **more) as model:
            for _ in range(2):
                for done, expected in zip(model.generate_batch(prompts, **asked), alone, strict=True):
                    assert done.ids == expected.ids
                    assert done.logprobs == pytest.approx(expected.logprobs, abs=2e-4)
            assert model.generate(PROMPT, max_tokens=20, beams=3).ids == beams.ids


def test_split_ranks_reuse_a_prefix_and_accept_all_that_the_model_drafts_for_itself(octavo, saved, device):
    prompt = list(PROMPT.encode())
    expected = load(saved("dense")).generate(
        torch.tensor([prompt]), min_new_tokens=41, max_new_tokens=41, output_logits=True, return_dict_in_generate=True
    )
    flags = ["--precision", "fp32", "--context", 128, "--draft", saved("dense"), "--draft-tokens", 3, *layout(1, 2)]
    with Server(octavo, saved("dense"), *flags, device=device) as server:
        for turn, cached in ((1, 0), (2, 64)):
            body = {"prompt": prompt, "max_tokens": 41, "min_tokens": 41, "temperature": 0, "logprobs": 0}
            done = server.json("/v1/completions", body)
            scores = torch.cat(expected.logits).log_softmax(-1)[range(41), expected.sequences[0, -41:]]
            assert done["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(scores.tolist(), abs=2e-4)
            assert done["usage"]["prompt_tokens_details"]["cached_tokens"] == cached
            server.wait_until_idle()
            assert server.metric("accepted_tokens_total") == server.metric("proposed_tokens_total") > 41 / 2 * turn


def published_folder(name, folder):
    """With a vision tower, a layer for multi-token prediction, and stacked experts. Returns the whole model."""
    tower = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "num_position_embeddings": 4}
    text = copy.deepcopy(HYBRIDS[name])
    config = (Qwen3_5MoeConfig if name == "mixture" else Qwen3_5Config)(
        text_config=text.to_dict(), vision_config=tower | {"out_hidden_size": text.hidden_size}, image_token_id=300
    )
    whole = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    whole.set_experts_implementation("eager")
    own = random_mixture(text)
    whole.model.language_model.load_state_dict(own.model.state_dict())
    whole.lm_head.load_state_dict(own.lm_head.state_dict())
    whole.save_pretrained(folder)
    tensors = whole.state_dict() | {"mtp.fc.weight": torch.zeros(2, 2)}
    save_file(
        {key: t if key.endswith("A_log") else t.bfloat16() for key, t in tensors.items()}, folder / "model.safetensors"
    )
    byte_tokenizer().save_pretrained(folder)
    return whole


@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_a_published_folder_is_served_exported_and_adapted(octavo, tmp_path, device, name):
    whole = published_folder(name, tmp_path / "whole")
    assert largest_error(generate(octavo, tmp_path / "whole", "--device", device), whole) < 2e-4

    exact = whole(TOKENS).logits
    octavo("export", "--model", tmp_path / "whole", "--format", "bf16", "--out", tmp_path / "text")
    torch.testing.assert_close(load(tmp_path / "text")(TOKENS).logits, exact, rtol=0, atol=1e-5)

    flags = ["--data", write_rows(tmp_path / "rows.jsonl", EXAMPLES), *FP32_STEPS, "--batch", 4, "--lr", 1e-2]
    flags += ["--lora-rank", 4, "--device", device]
    octavo("train", "--model", tmp_path / "whole", *flags, "--out", tmp_path / "run")
    result = generate(octavo, tmp_path / "run/adapter", "--device", device)
    assert largest_error(result, whole) > 0.02
    assert largest_error(result, load(tmp_path / "run/model")) < 2e-4
    adapted = PeftModel.from_pretrained(whole, tmp_path / "run/adapter")
    assert largest_error(result, adapted) < 2e-4
    with Model(
        tmp_path / "whole", device=device, precision="fp32", adapters={"own": tmp_path / "run/adapter"}
    ) as model:
        done = model.generate(PROMPT, adapter="own", max_tokens=9, prompt_logprobs=True)
    expected = log_probabilities(adapted, done.prompt_ids + done.ids)
    assert done.prompt_logprobs + done.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_an_adapter_on_every_projection_has_pefts_gradients(octavo, saved, tmp_path, device, name):
    torch.manual_seed(1)
    settings = LoraConfig(r=3, init_lora_weights=False, target_modules=r".*(_attn\.\w*proj\w*|shared_expert_gate)")
    adapted = get_peft_model(load(saved(name)), settings).eval()
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    data = write_rows(tmp_path / "ids.jsonl", [{"input_ids": TOKENS[0].tolist()}])
    flags = [
        "--seq",
        69,
        "--batch",
        1,
        "--steps",
        1,
        "--clip",
        0,
        "--beta1",
        0,
        "--precision",
        "fp32",
        "--device",
        device,
    ]
    octavo("train", "--model", tmp_path / "adapter", "--data", data, *flags, "--out", tmp_path / "run")
    adapted(TOKENS, labels=TOKENS).loss.backward()
    expected = {key.replace(".default", ""): w.grad for key, w in adapted.named_parameters() if w.requires_grad}
    assert max(errors(tensors_in(tmp_path / "run/checkpoints/step-1", "first_moments"), expected).values()) < 1e-4


@pytest.mark.parametrize("name", ["wide", "mixture"])
def test_an_official_fp8_checkpoint_keeps_its_gates_as_they_are(octavo, saved, tmp_path, fp8_device, name):
    published_folder(name, tmp_path / "fp8")
    tensors, exact = {}, {}
    for key, weight in read_tensors(saved(name)).items():
        wrapped = key.replace("model.", "model.language_model.", 1)
        tensors[wrapped], exact[key] = weight.bfloat16(), weight
        if weight.dim() == 2 and key.split(".")[-2].endswith(("_proj", "_qkv", "_z")):
            tensors[wrapped + "_scale_inv"] = scales = block_amaxes(weight) / 448
            tensors[wrapped] = (weight / spread_blocks(scales, weight)).to(torch.float8_e4m3fn)
            exact[key] = tensors[wrapped].float() * spread_blocks(scales, weight)
    save_file(tensors, tmp_path / "fp8/model.safetensors")
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    edit_json(tmp_path / "fp8/config.json", quantization_config=method)
    HYBRIDS[name].save_pretrained(tmp_path / "exact")
    save_file(exact, tmp_path / "exact/model.safetensors", {"format": "pt"})
    reference = load(tmp_path / "exact")
    assert largest_error(generate(octavo, tmp_path / "fp8", "--device", fp8_device), reference) < 2e-4

    with Model(tmp_path / "fp8", device=fp8_device, precision="fp8", context=200) as model:
        done = model.generate(PROMPT, max_tokens=60, min_tokens=60, temperature=1, seed=1, prompt_logprobs=True)
    expected = log_probabilities(reference, done.prompt_ids + done.ids)
    rounded = log_probabilities(with_rounding(reference, "fp8"), done.prompt_ids + done.ids)
    assert relative_error(torch.tensor(done.prompt_logprobs + done.logprobs), expected) < 1.5 * relative_error(
        rounded, expected
    )


def test_an_fp8_export_leaves_the_gates_out(octavo, saved, tmp_path):
    octavo("export", "--model", saved("wide"), "--format", "fp8-block", "--out", tmp_path)
    kept = read_json(tmp_path / "config.json")["quantization_config"]["modules_to_not_convert"]
    assert kept == ["lm_head", *(f"model.layers.0.linear_attn.in_proj_{gate}" for gate in "ba")]
    types = {key.partition("linear_attn.")[2]: tensor.dtype for key, tensor in read_tensors(tmp_path).items()}
    assert [types[key] for key in ("in_proj_qkv.weight", "in_proj_a.weight", "A_log")] == [
        torch.float8_e4m3fn,
        torch.bfloat16,
        torch.float32,
    ]


@pytest.mark.parametrize(
    ("name", "flags", "ranks"),
    [
        ("dense", ["--optimizer", "muon"], layout(1, 2)),
        ("dense", ["--lora-rank", 4], [*layout(1, 2), "--recompute"]),
        ("mixture", ["--optimizer", "muon", "--balance-loss", 0], [*layout(2, 1, 3), "--recompute"]),
        ("mixture", ["--lora-rank", 4], [*layout(2, experts=2), "--recompute-mlp"]),
    ],
)
def test_several_ranks_train_as_one_does(octavo, saved, tmp_path, device, name, flags, ranks):
    train = ["train", "--model", saved(name), "--data", write_rows(tmp_path / "rows.jsonl", EXAMPLES), *FP32_STEPS]
    for run, more in (("one", []), ("two", ranks)):
        octavo(
            *train,
            "--lr",
            1e-3,
            "--batch",
            1,
            "--global-batch",
            4,
            *flags,
            *more,
            "--device",
            device,
            "--out",
            tmp_path / run,
        )
    two, one = (tensors_in(tmp_path / run / "checkpoints/step-2", "first_moments") for run in ("two", "one"))
    assert overall_error(two, one) < 1e-3


def test_plan_counts_its_parameters_and_splits_only_whole_key_heads(octavo, saved, tmp_path):
    plan = octavo.json("plan", "--model", saved("dense"), "--gpus", 2)
    assert plan["parameters"] == load(saved("dense")).num_parameters()
    with torch.device("meta"):
        published = Qwen3_5ForCausalLM(Qwen3_5TextConfig())  # whose defaults are those of the 9B model
    assert octavo.json("plan", "--model", "qwen3.5-9b", "--gpus", 4)["parameters"] == published.num_parameters()
    HYBRIDS["wide"].save_pretrained(tmp_path)
    flags = ["--model", tmp_path / "config.json", "--gpus", 2, "--tensor-parallel", 2]
    assert "delta-net's 1 key heads" in octavo.refuses("plan", *flags)


def test_it_learns_from_random_weights_in_fp8(octavo, corpus, tmp_path, fp8_device):
    HYBRIDS["dense"].save_pretrained(tmp_path)
    flags = ["--data", corpus / "valid.txt", "--seq", 70, "--batch", 4, "--steps", 25, "--lr", 5e-3, "--vocab", 257]
    octavo("train", "--model", tmp_path / "config.json", *flags, "--device", fp8_device, "--out", tmp_path / "run")
    assert metrics(tmp_path / "run")[-1]["loss"] < metrics(tmp_path / "run")[0]["loss"] - 1.5
    rates = load(tmp_path / "run/model").model.layers[0].linear_attn.A_log
    assert len(set(rates.tolist())) == len(rates)


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_types": ["linear_attention"] * 3},
        {"layer_types": ["sliding_attention"] * 3},
        {"linear_num_key_heads": 3},
        {"linear_key_head_dim": 256},
        {"linear_conv_kernel_dim": 5},
        {"attn_output_gate": False},
    ],
    ids=json.dumps,
)
def test_what_is_not_implemented_is_refused_by_name(octavo, tmp_path, changes):
    HYBRIDS["dense"].save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    assert next(iter(changes)) in octavo.refuses("bench", "train", "--shape", tmp_path / "config.json")
