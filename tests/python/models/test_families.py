"""Every family and RoPE scaling through the whole product, against transformers, past its window and its context."""

import copy
import functools
import json
import random
import shutil

import pytest
import torch
import torch.nn.functional as F
from peft import PeftModel
from safetensors.torch import load_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    Gemma3Config,
    Mistral3Config,
    PixtralVisionConfig,
    SiglipVisionConfig,
)

from model_tools import (
    byte_tokenizer,
    edit_json,
    generate,
    largest_error,
    log_probabilities,
    read_json,
    read_tensors,
    relative_error,
    save_random_model,
    with_rounding,
)
from octavo import Model
from ranks import layout, tensors_in
from runs import alarms, health, metrics
from steps import FP8, by_transformers, errors, make_job, overall_error, run_ours
from styles import FAMILIES, LONG_FACTORS, random_model
from tuning import write_rows

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

# transformers' dynamic scaling remembers a long sequence until a short one comes, so the two alternate.
LONG_PACKED = {"tokens": 90, "longest": 40, "documents": 5, "equal_rows": False}, [[40, 9, 33], [4, 30]]
LONG_ROWS = {"tokens": 80, "longest": 40, "documents": 2, "equal_rows": True}, [[40, 40]]
PROMPT = "The old heron painted forty kettles."
TOKENS = torch.arange(40, 100)[None]
EXAMPLES = [{"prompt": PROMPT[:cut], "completion": PROMPT[cut:]} for cut in (3, 11, 20, 30)]
FP32_STEPS = ["--steps", 2, "--lr", 1e-3, "--warmup", 0, "--seq", 40, "--precision", "fp32"]

each_family = pytest.mark.parametrize("family", FAMILIES)
# Those whose layers are wired otherwise than Llama's, which the other files test.
each_structure = pytest.mark.parametrize(
    "family", ["gemma2", "gemma3", "hunyuan", "phi4-longrope", "ministral3", "olmo2", "qwen3.5"]
)


def load(folder):
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    model, report = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not any(report.values())
    return model.eval()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        save_random_model(FAMILIES[family], folder)
        return folder

    return save


@each_family
def test_prompts_decoding_and_beams_match_transformers(saved, device, family):
    with Model(saved(family), device=device, precision="fp32") as ours:
        greedy = ours.generate(PROMPT, max_tokens=20, temperature=0, prompt_logprobs=True)
        beams = ours.generate(PROMPT, max_tokens=12, beams=3)
    prompt = torch.tensor([greedy.prompt_ids])
    settings = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "return_dict_in_generate": True}
    expected = log_probabilities(load(saved(family)), greedy.prompt_ids)
    assert greedy.prompt_logprobs == pytest.approx(expected.tolist(), abs=2e-4)
    theirs = load(saved(family)).generate(prompt, max_new_tokens=20, output_logits=True, **settings)
    assert greedy.ids == theirs.sequences[0, len(PROMPT) :].tolist()
    assert greedy.logprobs == pytest.approx(torch.cat(theirs.logits).log_softmax(-1).amax(-1).tolist(), abs=2e-4)
    theirs = load(saved(family)).generate(prompt, max_new_tokens=12, num_beams=3, **settings)
    assert beams.ids == theirs.sequences[0, len(PROMPT) :].tolist()


@each_family
@pytest.mark.parametrize("rows", [LONG_ROWS, LONG_PACKED], ids=["rows", "packed"])
def test_gradients_match_transformers(driver, tmp_path, device, family, rows):
    model = random_model(family)
    model.save_pretrained(tmp_path / "model")
    job = make_job(model, rows)
    loss, grads = by_transformers(model, job["steps"][0])
    result = run_ours(driver, tmp_path, job, device)
    assert result["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert {name: error for name, error in errors(result["moments"], grads).items() if not error < 2e-5} == {}


@each_family
def test_a_fine_tune_and_its_adapter_load_in_transformers(octavo, saved, tmp_path, device, family):
    data = write_rows(tmp_path / "rows.jsonl", EXAMPLES)
    train = ["train", "--model", saved(family), "--data", data, *FP32_STEPS, "--batch", 4, "--device", device]
    octavo(*train, "--out", tmp_path / "full")
    octavo(*train, "--lora-rank", 4, "--lr", 1e-2, "--out", tmp_path / "lora")
    adapted = PeftModel.from_pretrained(load(saved(family)), tmp_path / "lora/adapter")
    for run, models in (("full", [load(tmp_path / "full/model")]), ("lora", [load(tmp_path / "lora/model"), adapted])):
        with Model(tmp_path / run, device=device, precision="fp32") as ours:
            done = ours.generate(PROMPT, max_tokens=1, prompt_logprobs=True)
        for model in models:
            assert done.prompt_logprobs == pytest.approx(log_probabilities(model, done.prompt_ids).tolist(), abs=2e-4)
        assert sum(done.prompt_logprobs) > log_probabilities(load(saved(family)), done.prompt_ids).sum() + 1


@each_family
def test_its_exports_load_in_transformers(octavo, saved, tmp_path, family):
    exact = load(saved(family))(TOKENS).logits
    octavo("export", "--model", saved(family), "--format", "bf16", "--out", tmp_path / "bf16")
    torch.testing.assert_close(load(tmp_path / "bf16")(TOKENS).logits, exact, rtol=0, atol=1e-5)
    if "gpt2" not in family:
        octavo("export", "--model", saved(family), "--format", "fp8", "--out", tmp_path / "fp8")
        unavoidable = relative_error(with_rounding(load(saved(family)), "fp8")(TOKENS).logits, exact)
        assert relative_error(load(tmp_path / "fp8")(TOKENS).logits, exact) < 1.25 * unavoidable


@each_family
def test_a_draft_a_cached_prefix_and_a_small_cache_change_no_output(saved, device, family):
    context = 70 if "gpt2" in family else 200
    prompts = [(PROMPT * 5)[:length] for length in (5, context - 45, context - 35, context - 45)]
    options = {"device": device, "precision": "fp32", "context": context}
    expected = []
    for seed, prompt in enumerate(prompts, 1):
        with Model(saved(family), **options) as ours:
            expected.append(ours.generate(prompt, max_tokens=30, temperature=1, seed=seed))
    for more in ({"flags": {"draft": saved(family)}}, {"flags": {"draft": saved("llama")}}, {"cache_tokens": 256}):
        with Model(saved(family), **options, **more) as ours:
            for _ in range(2):
                for done, alone in zip(
                    ours.generate_batch(prompts, max_tokens=30, temperature=1, seed=1), expected, strict=True
                ):
                    assert done.ids == alone.ids
                    assert done.logprobs == pytest.approx(alone.logprobs, abs=2e-4)


@each_structure
@pytest.mark.parametrize("rows", [[[200, 200]], [[290, 9, 90]]], ids=["rows", "packed"])
def test_bf16_gradients_are_as_close_to_fp32_as_pytorchs(driver, tmp_path, device, family, rows):
    model = random_model(family)
    model.save_pretrained(tmp_path / "model")
    shape = {"tokens": 400, "longest": max(rows[0]), "documents": len(rows[0]), "equal_rows": len(set(rows[0])) == 1}
    job = make_job(model, (shape, rows), activations="bf16", weights="bf16")
    exact = by_transformers(model, job["steps"][0])[1]
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits.float())
    model.to(torch.bfloat16).model.rotary_emb = random_model(family).model.rotary_emb  # its angles stay in FP32
    theirs = {name: grad.float() for name, grad in by_transformers(model, job["steps"][0])[1].items()}
    assert overall_error(run_ours(driver, tmp_path, job, device)["moments"], exact) < 1.25 * overall_error(
        theirs, exact
    )


@each_structure
def test_serving_in_bf16_and_fp8_loses_only_their_rounding(saved, fp8_device, family):
    def error(found, model):
        return (torch.as_tensor(found) - log_probabilities(model, ids)).norm()

    exact = load(saved(family))
    for precision, rounded in (("bf16", load(saved(family)).bfloat16()), ("fp8", with_rounding(exact, "fp8"))):
        with Model(saved(family), device=fp8_device, precision=precision, cache_tokens=1024) as ours:
            done = ours.generate(PROMPT * 4, max_tokens=100, temperature=1, seed=2, prompt_logprobs=True)
        ids = done.prompt_ids + done.ids
        # The FP8 cache rounds too, which that model leaves out.
        assert error(done.prompt_logprobs + done.logprobs, exact) < 1.5 * error(log_probabilities(rounded, ids), exact)


@each_structure
def test_the_guard_watches_a_default_fine_tune(octavo, saved, corpus, tmp_path, fp8_device, family):
    flags = ["--data", corpus / "valid.txt", "--seq", 64, "--batch", 4, "--steps", 8, "--lr", 1e-3, "--health-every", 4]
    octavo("train", "--model", saved(family), *flags, "--device", fp8_device, "--out", tmp_path)
    assert metrics(tmp_path)[-1]["loss"] < metrics(tmp_path)[0]["loss"]
    assert (bool(health(tmp_path)), alarms(tmp_path)) == (True, [])


@each_structure
def test_zero_and_tensor_parallelism_follow_one_rank(octavo, saved, tmp_path, device, family):
    data = write_rows(tmp_path / "rows.jsonl", EXAMPLES)
    train = ["train", "--model", saved(family), "--data", data, *FP32_STEPS, "--batch", 1, "--global-batch", 4]
    for name, flags in (("one", []), ("four", [*layout(2, 2, 3), "--recompute"])):
        octavo(*train, "--device", device, *flags, "--out", tmp_path / name)
    ours, one = (tensors_in(tmp_path / name / "checkpoints/step-2", "first_moments") for name in ("four", "one"))
    assert max(errors(ours, one).values()) < 1e-3


@each_structure
@pytest.mark.parametrize("objective", ["distill", "dpo", "grpo"])
def test_the_objectives_match_pytorch(octavo, saved, tmp_path, device, family, objective):
    teacher = saved("llama")
    rows, more = {
        "distill": (EXAMPLES[:1], ["--teacher", teacher]),
        "dpo": ([{"prompt": "The", "chosen": PROMPT[3:20], "rejected": " miller"}], ["--preference-beta", 0.1]),
        # Past LongRoPE's switch, before which tokens are sampled with other frequencies than score the whole.
        "grpo": ([{"prompt": PROMPT[:26], "reference": PROMPT}], ["--reward", "chrf", "--max-tokens", 9]),
    }[objective]
    flags = ["--objective", objective, "--data", write_rows(tmp_path / "rows.jsonl", rows), *more, *FP32_STEPS]
    first = ["--steps", 1, "--batch", 1, "--beta1", 0, "--clip", 0, "--device", device, "--out", tmp_path / "run"]
    octavo("train", "--model", saved(family), *flags, *first)
    if objective == "grpo":  # the engine that samples and the trainer agree
        assert metrics(tmp_path / "run")[0]["logprob_gap"] < 1e-4
        return

    def answer(model, text):
        ids = torch.tensor([*byte_tokenizer()("The" + text).input_ids, 256])
        return model(ids[None]).logits[0, 2:-1].log_softmax(-1), ids[3:]

    model = load(saved(family))
    if objective == "distill":
        own, taught = (answer(one, PROMPT[3:])[0] for one in (model, load(teacher)))
        F.kl_div(own, taught.detach(), log_target=True, reduction="batchmean").backward()
    else:
        chosen, rejected = (
            -F.nll_loss(*answer(model, rows[0][side]), reduction="sum") for side in ("chosen", "rejected")
        )
        (-F.logsigmoid(0.1 * (chosen - rejected - (chosen - rejected).detach()))).backward()
    ours = load_file(tmp_path / "run/checkpoints/step-1/first_moments.safetensors")
    assert max(errors(ours, {name: weight.grad for name, weight in model.named_parameters()}).values()) < 2e-4


def test_longrope_reads_a_sequence_anew_when_it_outgrows_the_original_context(saved, device):
    with Model(saved("phi4-longrope"), device=device, precision="fp32") as ours:
        done = ours.generate(PROMPT[:18], max_tokens=12, temperature=1, seed=1)
    model = load(saved("phi4-longrope"))
    with torch.no_grad():
        steps = [model(torch.tensor([done.prompt_ids + done.ids[:index]])).logits[0, -1] for index in range(12)]
    assert done.logprobs == pytest.approx(torch.stack(steps).log_softmax(-1)[range(12), done.ids].tolist(), abs=2e-4)


def test_a_windowed_layer_holds_only_its_window(octavo, saved, device):
    prompt = "".join(random.Random(0).choices("abcdefg ", k=700))
    flags = ["--prompt", prompt, "--device", device, "--cache-tokens", 480]
    assert largest_error(generate(octavo, saved("gemma3"), *flags), load(saved("gemma3"))) < 2e-4
    assert "--cache-tokens" in octavo.refuses("generate", "--model", saved("olmo2"), *flags, "--context", 720)


@pytest.mark.parametrize("family", ["gemma3", "ministral3"])
def test_the_text_model_loads_from_beside_a_vision_tower(octavo, tmp_path, device, family):
    text = copy.deepcopy(FAMILIES[family])
    text.update({"vocab_size": 257, "eos_token_id": 256})
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "gemma3":
        config = Gemma3Config(text_config=text, vision_config=SiglipVisionConfig(**tower), mm_tokens_per_image=4)
    else:
        config = Mistral3Config(text_config=text, vision_config=PixtralVisionConfig(**tower), image_token_index=300)
    torch.manual_seed(0)
    whole = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for weight in whole.parameters():
            weight.copy_((weight + 0.05 * torch.randn_like(weight)).bfloat16())
    whole.save_pretrained(tmp_path / "whole")
    byte_tokenizer().save_pretrained(tmp_path / "whole")
    assert largest_error(generate(octavo, tmp_path / "whole", "--device", device), whole) < 2e-4

    octavo("export", "--model", tmp_path / "whole", "--format", "bf16", "--out", tmp_path / "text")
    assert not any("vision" in name for name in read_tensors(tmp_path / "text"))
    torch.testing.assert_close(load(tmp_path / "text")(TOKENS).logits, whole(TOKENS).logits, rtol=0, atol=1e-5)

    flags = ["--data", write_rows(tmp_path / "rows.jsonl", EXAMPLES), *FP32_STEPS, "--batch", 4, "--lr", 1e-2]
    octavo(
        "train", "--model", tmp_path / "whole", *flags, "--lora-rank", 4, "--device", device, "--out", tmp_path / "run"
    )
    result = generate(octavo, tmp_path / "run/adapter", "--device", device)
    assert largest_error(result, whole) > 0.02
    assert largest_error(result, load(tmp_path / "run/model")) < 2e-4
    assert largest_error(result, PeftModel.from_pretrained(whole, tmp_path / "run/adapter")) < 2e-4


def test_a_special_token_may_lie_beyond_the_models_vocabulary(octavo, saved, tmp_path, device):
    folder, tokenizer = shutil.copytree(saved("gemma3"), tmp_path / "model"), byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image_soft_token>"]})
    tokenizer.save_pretrained(folder)
    assert largest_error(generate(octavo, folder, "--device", device), load(folder)) < 2e-4
    flags = ["--data", write_rows(tmp_path / "rows.jsonl", EXAMPLES), *FP32_STEPS, "--device", device]
    octavo("train", "--model", folder, *flags, "--out", tmp_path / "run")
    assert generate(octavo, tmp_path / "run", "--device", device, "--cache-precision", "fp8")["ids"]
    assert "257" in octavo.refuses("generate", "--model", folder, "--prompt", "<image_soft_token>", "--json")


def test_a_template_that_only_the_processor_has_is_used_and_exported(octavo, saved, tmp_path):
    folder = shutil.copytree(saved("ministral3"), tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "[{{ messages[0].content }}]"}))
    result = octavo.json("generate", "--model", folder, "--chat", "--prompt", "Hi", "--max-tokens", 1)
    assert result["prompt_ids"] == byte_tokenizer()("[Hi]").input_ids
    octavo("export", "--model", folder, "--out", tmp_path / "out")
    assert (tmp_path / "out/chat_template.jinja").read_text() == "[{{ messages[0].content }}]"


def test_longrope_is_exported_in_the_only_form_that_transformers_4_reads(octavo, saved, tmp_path):
    octavo("export", "--model", saved("phi4-longrope"), "--out", tmp_path)
    assert read_json(tmp_path / "config.json")["rope_scaling"] == {"type": "longrope", **LONG_FACTORS}


@torch.no_grad()
def with_outliers(model):
    """As in Gemma 3: the stream is large, one of its channels is past 100,000 and a hundred times the others, and the
    norms that read it scale those back up."""
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model.model.embed_tokens.weight *= 2**10
    model.model.embed_tokens.weight[:, 5] = 2**14
    for name, weight in model.named_parameters():
        if "post_" in name:
            weight.copy_(((1 + weight) * 2**10 - 1).bfloat16())
        elif name.endswith(("input_layernorm.weight", "pre_feedforward_layernorm.weight", "model.norm.weight")):
            weight.copy_(((1 + weight) * 2**3 - 1).bfloat16())
            weight[5] = 0
    assert model(TOKENS, output_hidden_states=True).hidden_states[1].abs().max() > 1e5
    return model


@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_outliers_in_gemmas_stream_cost_fp8_no_more_than_llama_pays(driver, tmp_path, fp8_device, recipe):
    def distance_from_bf16(model):
        model.save_pretrained(tmp_path / "model")
        job = make_job(model, LONG_ROWS, steps=2, activations="bf16", weights="bf16", recipe=recipe)
        bf16, fp8 = (run_ours(driver, tmp_path, job | more, fp8_device)["moments"] for more in ({}, FP8))
        matrices = [name for name in bf16 if "proj" in name]
        return overall_error(*({name: grads[name] for name in matrices} for grads in (fp8, bf16)))

    gemma, llama = with_outliers(copy.deepcopy(random_model("gemma3"))), random_model("llama")
    assert distance_from_bf16(gemma) < 1.25 * distance_from_bf16(llama)


@pytest.mark.parametrize(
    ("family", "changes", "name"),
    [
        ("gemma2", {"hidden_activation": "relu"}, "hidden_activation"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"layer_types": ["chunked_attention", "full_attention"]}, "layer_types"),
        ("hunyuan", {"use_cla": True}, "use_cla"),
        ("phi4-longrope", {"rope_scaling": {"type": "longrope", "long_factor": [1, 2]}}, "long_factor"),
        ("olmo2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama-yarn", {"rope_scaling": {"rope_type": "proportional"}}, "rope_type"),
    ],
)
def test_arithmetic_that_is_not_implemented_is_refused_by_name(octavo, tmp_path, family, changes, name):
    FAMILIES[family].save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    assert name in octavo.refuses("info", "--model", tmp_path)
