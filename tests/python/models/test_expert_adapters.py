"""LoRA on a mixture's experts, against PEFT."""

from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.utils import get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from mixtures import (
    IDS,
    PROMPT,
    assert_is_served_as,
    each_mixture,
    load,
    losses,
    saved_fixture,
    train_fixture,
)
from model_tools import edit_json, log_probabilities, relative_error
from objectives import flags_for
from octavo import InputError, Model
from runs import curve, metrics

saved = pytest.fixture(saved_fixture, scope="module")
train = pytest.fixture(train_fixture)

UP, DOWN = "experts.gate_up_proj", "experts.down_proj"
ON_ALL = {"target_modules": r".*(self_attn|shared_experts)\.\w+_proj", "target_parameters": [UP, DOWN]}
WEIGHTS = "adapter_model.safetensors"


def save_adapter(base, folder, **settings):
    torch.manual_seed(1)
    config = LoraConfig(**{"r": 3, "lora_alpha": 5, "init_lora_weights": False, "target_modules": []} | settings)
    adapted = get_peft_model(load(base), config)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


@each_mixture
def test_peft_loads_the_adapter_and_merges_it_as_octavo_does(saved, train, device, family):
    flags = ["--steps", 2, "--lora-rank", 3, "--lr", 0.02, "--precision", "fp32", "--device", device]
    run = train(saved(family), "run", *flags)
    adapted = PeftModel.from_pretrained(load(saved(family)), run / "adapter")
    torch.testing.assert_close(get_peft_model_state_dict(adapted), load_file(run / "adapter" / WEIGHTS), rtol=0, atol=0)
    assert_is_served_as(run / "adapter", device, adapted)
    base, merged = load(saved(family)).state_dict(), load(run / "model").state_dict()
    torch.testing.assert_close(merged, adapted.merge_and_unload().state_dict())
    changed = {name for name in base if not torch.equal(base[name], merged[name])}
    assert changed == {name for name in base if "_proj" in name}


@pytest.mark.parametrize(
    ("family", "settings", "flags"),
    [
        ("hy", ON_ALL, []),
        ("hy", ON_ALL, ["--recompute"]),
        ("granite", {"target_parameters": [UP]}, ["--recompute-mlp"]),
        ("mixtral", {"target_parameters": [DOWN]}, []),
    ],
)
def test_a_continued_adapter_has_pefts_gradients(saved, train, tmp_path, device, family, settings, flags):
    adapted = save_adapter(saved(family), tmp_path / "adapter", **settings)
    job = ["--steps", 1, "--clip", 0, "--beta1", 0, "--precision", "fp32", "--device", device, *flags]
    run = train(tmp_path / "adapter", "run", *job)
    loss = adapted(IDS, labels=IDS).loss
    loss.backward()
    assert losses(run) == pytest.approx([loss.item()], abs=1e-4)
    expected = {name.replace(".default", ""): w.grad for name, w in adapted.named_parameters() if w.requires_grad}
    found = load_file(run / "checkpoints/step-1/first_moments.safetensors")
    assert found.keys() == expected.keys()
    assert max(relative_error(found[name], expected[name]) for name in found) < 1e-4


@pytest.mark.parametrize("recipe", ["delayed", "block"])
def test_in_fp8_it_follows_fp32_and_resumes_bit_for_bit(saved, train, fp8_device, recipe):
    flags = ["--steps", 3, "--lora-rank", 4, "--lora-targets", "mlp", "--deterministic", "--device", fp8_device]
    exact = train(saved("hy"), "exact", *flags, "--precision", "fp32")
    whole = train(saved("hy"), "whole", *flags, "--recipe", recipe)
    for key, tolerance in (("loss", 0.01), ("grad_norm", 0.15)):
        assert [line[key] for line in metrics(whole)] == pytest.approx([one[key] for one in metrics(exact)], tolerance)
    train(saved("hy"), "parts", *flags, "--recipe", recipe, "--stop-at", 2)
    parts = train(saved("hy"), "parts", *flags, "--recipe", recipe, "--resume")
    assert curve(parts) == curve(whole)
    assert (parts / "adapter" / WEIGHTS).read_bytes() == (whole / "adapter" / WEIGHTS).read_bytes()


def test_grpo_samples_with_the_experts_adapters(octavo, saved, tmp_path, device):
    base = SimpleNamespace(folder=saved("qwen3"))
    flags = ["--steps", 3, "--lr", 0.03, "--warmup", 0, "--lora-rank", 2, "--lora-targets", "experts"]
    job = [*flags_for("grpo", base, base, tmp_path), "--reward", "chrf", "--precision", "fp32", "--device", device]
    octavo(*job, *flags, "--out", tmp_path / "run")
    assert all(line["logprob_gap"] < 1e-4 for line in metrics(tmp_path / "run"))
    assert metrics(tmp_path / "run")[0]["grad_norm"] > 0


def save_expert_by_expert(base, folder):
    """As PEFT wrote it under transformers 4, here on two of one layer's experts. Gives the merged model."""
    model, tensors = load(base), {}
    experts = model.model.layers[1].mlp.experts
    for module, weight in (("2.w3", experts.gate_up_proj.data[2, 40:]), ("1.w2", experts.down_proj.data[1])):
        a, b = 0.2 * torch.randn(3, weight.shape[1]), 0.2 * torch.randn(len(weight), 3)
        weight += 5 / 3 * b @ a
        name = f"base_model.model.model.layers.1.block_sparse_moe.experts.{module}"
        tensors |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}
    LoraConfig(r=3, lora_alpha=5, target_modules=["w2", "w3"], base_model_name_or_path=str(base)).save_pretrained(
        folder
    )
    save_file(tensors, folder / WEIGHTS)
    return model


@pytest.mark.parametrize("family", ["mixtral", "granite", "hy"])
def test_in_a_mixed_batch_each_adapter_gives_its_own_models_scores(saved, tmp_path, device, family):
    kinds = {"all": ON_ALL | {"r": 18}, "down": {"target_parameters": [DOWN]}, "none": {"target_modules": ["q_proj"]}}
    if family == "mixtral":
        kinds["doubled"] = {"target_modules": ["w1", "w3"], "use_rslora": True}
    models = {name: save_adapter(saved(family), tmp_path / name, **settings) for name, settings in kinds.items()}
    if family == "mixtral":
        models["apart"] = save_expert_by_expert(saved(family), tmp_path / "apart")
    for name, model in models.items():
        assert_is_served_as(tmp_path / name, device, model)

    adapters = {name: tmp_path / name for name in models}
    models[None] = load(saved(family))
    names = [*models, *models]
    prompts = [PROMPT[3 * index :] for index in range(len(names))]
    options = {"adapter": names, "max_tokens": 5, "temperature": 1, "prompt_logprobs": True}
    with Model(saved(family), device=device, precision="fp32", context=64, adapters=adapters) as model:
        batch = model.generate_batch(prompts, **options)
    for name, done in zip(names, batch, strict=True):
        expected = log_probabilities(models[name], done.prompt_ids + done.ids).tolist()
        assert done.prompt_logprobs + done.logprobs == pytest.approx(expected, abs=2e-4), name


def test_beside_fp8_experts_an_adapter_still_counts(saved, tmp_path, fp8_device):
    adapted = save_adapter(saved("qwen3"), tmp_path, target_parameters=[UP, DOWN], lora_alpha=20)
    with Model(saved("qwen3"), device=fp8_device, precision="fp8", context=64, adapters={"own": tmp_path}) as model:
        done = model.generate(PROMPT, adapter="own", max_tokens=1, prompt_logprobs=True)
    own, base = (
        (torch.tensor(done.prompt_logprobs) - log_probabilities(one, done.prompt_ids)).abs().median()
        for one in (adapted, load(saved("qwen3")))
    )
    assert own < 0.4 * base


def test_an_adapter_of_the_router_is_merged_but_not_served_beside_its_base(saved, train, tmp_path):
    adapted = save_adapter(saved("mixtral"), tmp_path / "adapter", target_modules="all-linear")
    assert_is_served_as(tmp_path / "adapter", "cpu", adapted)
    with pytest.raises(InputError, match="adapts a router"):
        Model(saved("mixtral"), device="cpu", context=64, adapters={"own": tmp_path / "adapter"})
    run = train(tmp_path / "adapter", "run", "--steps", 1, "--precision", "fp32", "--device", "cpu")
    assert losses(run) == pytest.approx([adapted(IDS, labels=IDS).loss.item()], abs=1e-4)
    assert not (run / "adapter").exists()


def test_an_adapter_of_another_rank_than_its_config_says_is_refused(octavo, saved, tmp_path):
    save_adapter(saved("granite"), tmp_path, target_parameters=[UP, DOWN])
    edit_json(tmp_path / "adapter_config.json", r=4)
    assert "experts.base_layer.lora_A.weight is [15, 48]" in octavo.refuses(
        "generate", "--model", tmp_path, "--prompt", "a"
    )
