"""Mixtures of experts through the whole product, against transformers."""

import functools
import json
import math
import shutil
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, HYV3Config, MixtralConfig, Qwen3MoeConfig
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from conftest import ROOT, first_gpu
from emulation import E4M3, exact_product, tensor_core_product
from mixtures import (
    BIAS,
    IDS,
    MIXTURES,
    ONE_BATCH,
    PROMPT,
    WIDE,
    GroupedProduct,
    assert_is_served_as,
    each_mixture,
    emulated_experts,
    in_blocks,
    load,
    loss_sum_at_once,
    losses,
    mixture,
    ours_fixture,
    random_mixture,
    saved_fixture,
    served,
    train_fixture,
)
from model_tools import (
    block_amaxes,
    byte_tokenizer,
    edit_json,
    edit_tensors,
    log_probabilities,
    read_tensors,
    relative_error,
    save_random_model,
    spread_blocks,
)
from objectives import flags_for
from octavo import Model
from ranks import layout
from runs import alarms, curve, health, metrics, read_log, weights
from steps import PACKED, ROWS, assert_some_seed_is_exact, backward, by_transformers, errors, make_job
from styles import llama

saved = pytest.fixture(saved_fixture, scope="module")
train = pytest.fixture(train_fixture)
ours = pytest.fixture(ours_fixture)


def assert_matches(result, loss, grads):
    assert result["losses"][0] == pytest.approx(loss, abs=1e-5)
    assert {name: error for name, error in errors(result["moments"], grads).items() if not error < 2e-5} == {}


@each_mixture
def test_a_batch_of_requests_matches_transformers(saved, device, family):
    with Model(saved(family), device=device, precision="fp32") as model:
        batch = model.generate_batch([PROMPT, "Zoë", PROMPT[5:]], max_tokens=10, temperature=1, prompt_logprobs=True)
    reference = load(saved(family))
    for done in batch:
        expected = log_probabilities(reference, done.prompt_ids + done.ids).tolist()
        assert done.prompt_logprobs + done.logprobs == pytest.approx(expected, abs=2e-4)


def test_in_fp8_a_request_does_not_depend_on_its_neighbours(saved):
    settings = {"max_tokens": 10, "temperature": 0}
    with Model(saved("hy"), device="cpu", precision="fp8") as model:
        alone = model.generate("Zoë", **settings)
        among = model.generate_batch([PROMPT, "Zoë", PROMPT[5:]], **settings)[1]
    assert (among.ids, among.logprobs) == (alone.ids, pytest.approx(alone.logprobs, abs=0.02))


@each_mixture
@pytest.mark.parametrize(("rows", "recompute"), [(ROWS, False), (PACKED, True)], ids=["rows", "packed-recomputed"])
def test_gradients_match_transformers(ours, device, family, rows, recompute):
    model = random_mixture(MIXTURES[family])
    job = make_job(model, rows, recompute=recompute)
    assert_matches(ours(model, job, device), *by_transformers(model, job["steps"][0]))


def test_experts_may_get_every_token_or_none(ours, device):
    model = random_mixture(MIXTURES["hy"])
    model.model.layers[1].mlp.e_score_correction_bias[[0, 3, 6]] = 9
    job = make_job(model, PACKED)
    result = ours(model, job, device)
    assert_matches(result, *by_transformers(model, job["steps"][0]))
    in_fp8 = ours(model, job | {"fp8_blocks": True, "steps": job["steps"] * 3}, device)
    assert in_fp8["grad_norms"] == pytest.approx(result["grad_norms"] * 3, rel=0.1)
    for grads in (result["moments"], in_fp8["moments"]):
        used = grads["model.layers.1.mlp.experts.down_proj"].flatten(1).any(1)
        assert used.nonzero().flatten().tolist() == [0, 3, 6]


def watch_routers(model):
    """The list that each router then adds its logits and its choices to."""
    seen = []
    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(lambda _module, _inputs, out: seen.append((out[0], out[2])))
    return seen


@pytest.mark.parametrize("family", ["mixtral", "hy"])
def test_the_auxiliary_loss_is_the_mean_of_each_layers_own(ours, device, family):
    model = random_mixture(MIXTURES[family])
    job = make_job(model, (ROWS[0], [[13, 13], [13]]), balance_loss=0.7)
    result = ours(model, job, device)
    seen = watch_routers(model)

    def of_layer(logits, chosen):
        tokens, experts = logits.shape
        if family == "mixtral":
            return load_balancing_loss_func((logits,), experts, chosen.shape[1])
        shares = F.normalize(logits.sigmoid(), p=1).mean(0)
        return experts * shares @ (chosen.flatten().bincount(minlength=experts) / tokens)

    def loss_sum(batch):
        seen.clear()
        usual = loss_sum_at_once(model, batch)
        auxiliary = 0.7 * torch.stack([of_layer(*layer) for layer in seen]).mean() / 2
        return usual + (auxiliary - auxiliary.detach()) * sum(sum(one["weights"]) for one in job["steps"][0])

    assert_matches(result, *backward(model, job["steps"][0], loss_sum))


@pytest.mark.parametrize("recipe", ["delayed", "current", "block"])
def test_fp8_experts_match_an_emulation(ours, fp8_device, recipe):
    # Hopper's tensor cores keep fewer bits of a sum. At odd widths they would take only some of the products.
    on_tensor_cores = fp8_device == "cuda" and first_gpu()["compute_capability"] == "9.0"
    product, narrow = (tensor_core_product, "qwen3") if on_tensor_cores else (exact_product, "granite")

    def attempt(seed):
        model = random_mixture(WIDE if recipe == "block" else MIXTURES[narrow], seed)
        job = make_job(model, ONE_BATCH, seed=seed, fp8_blocks=True, recipe=recipe, in_bf16={"names": ["self_attn"]})
        result, exact = ours(model, job, fp8_device), by_transformers(model, job["steps"][0])[1]
        grouped = in_blocks if recipe == "block" else GroupedProduct.apply
        for name, module in model.named_modules():
            if name.endswith(".experts"):
                module.forward = functools.partial(emulated_experts, module, grouped, product)
        return result, backward(model, job["steps"][0], functools.partial(loss_sum_at_once, model)), exact

    assert_some_seed_is_exact(attempt)


@each_mixture
def test_a_fine_tune_and_an_export_load_in_transformers(octavo, saved, train, tmp_path, device, family):
    base = load(saved(family))
    octavo("export", "--model", saved(family), "--out", tmp_path / "export")
    torch.testing.assert_close(load(tmp_path / "export").state_dict(), base.state_dict(), rtol=0, atol=0)
    run = train(saved(family), "run", "--steps", 2, "--precision", "fp32", "--device", device)
    tuned = load(run / "model")
    assert_is_served_as(run, device, tuned)
    assert metrics(run)[0]["loss"] == pytest.approx(base(IDS, labels=IDS).loss.item(), abs=1e-4)
    assert tuned(IDS, labels=IDS).loss < metrics(run)[1]["loss"] < metrics(run)[0]["loss"]
    torch.testing.assert_close(dict(tuned.named_buffers()), dict(base.named_buffers()), rtol=0, atol=0)


def test_muon_orthogonalizes_each_expert_alone(saved, train, device):
    flags = ["--steps", 1, "--optimizer", "muon", "--weight-decay", 0, "--precision", "fp32", "--device", device]
    after, model = load(train(saved("granite"), "run", *flags) / "model"), load(saved("granite"))
    model(IDS, labels=IDS).loss.backward()
    stack, moved = (one.model.layers[0].block_sparse_moe.experts.down_proj for one in (model, after))
    for expert, start in enumerate(stack.detach()):
        alone = start.clone()
        alone.grad = stack.grad[expert]
        torch.optim.Muon([alone], 1e-3, 0, adjust_lr_fn="match_rms_adamw").step()
        assert relative_error(moved[expert] - start, alone - start) < 0.05


def test_a_mixture_teaches_a_dense_student(saved, train, tmp_path, device):
    student = save_random_model(llama(32, 2, 1, 48, 257), tmp_path / "student")
    flags = ["--objective", "distill", "--teacher", saved("hy"), "--precision", "fp32", "--device", device]
    run = train(tmp_path / "student", "run", "--steps", 1, *flags)
    taught, own = (model(IDS[:, :-1]).logits.flatten(0, 1).log_softmax(-1) for model in (load(saved("hy")), student))
    expected = F.kl_div(own, taught, reduction="batchmean", log_target=True)
    assert losses(run) == pytest.approx([expected.item()], abs=1e-4)


def test_dpo_and_grpo_train_a_mixture(octavo, saved, tmp_path, device):
    base = SimpleNamespace(folder=saved("qwen3"))
    flags = ["--steps", 3, "--lr", 1e-3, "--warmup", 0, "--precision", "fp32", "--device", device]
    octavo(*flags_for("dpo", base, base, tmp_path), *flags, "--out", tmp_path / "dpo")
    first, second, third = losses(tmp_path / "dpo")
    assert third < second < first == pytest.approx(math.log(2), abs=1e-4)
    octavo(*flags_for("grpo", base, base, tmp_path), *flags, "--reward", "chrf", "--out", tmp_path / "grpo")
    # The engine samples from the weights that the trainer has, at every step.
    assert all(line["logprob_gap"] < 1e-4 for line in metrics(tmp_path / "grpo"))
    assert metrics(tmp_path / "grpo")[0]["grad_norm"] > 0


def test_the_loads_are_logged_and_move_the_bias(octavo, saved, train, tmp_path, device):
    run = train(saved("hy"), "run", "--steps", 1, "--balance-rate", 0.25, "--precision", "fp32", "--device", device)
    model = load(saved("hy"))
    seen = watch_routers(model)
    model(IDS[:, :-1])
    loads = seen[0][1].flatten().bincount(minlength=7).float()
    assert read_log(run / "experts.jsonl") == [{"format_version": 1, "step": 1, "loads": {"1": loads.tolist()}}]
    assert metrics(run)[0]["max_expert_load"] == pytest.approx((loads.max() / loads.mean()).item())
    moved = read_tensors(run / "model")[BIAS] - read_tensors(saved("hy"))[BIAS]
    torch.testing.assert_close(moved, 0.25 * (loads.mean() - loads).sign())
    drawn = octavo.json("report", run, "--out", tmp_path / "report.html")["experts"][0]["loads"]
    assert [column[0] for column in drawn] == pytest.approx((loads / loads.mean()).tolist(), rel=1e-4)
    assert "<h2>Experts</h2>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("family", "setting"), [("mixtral", "balance-loss = 0.01"), ("hy", "balance-rate = 0.001")])
def test_a_run_from_random_weights_is_balanced_and_resumes_bit_for_bit(saved, train, fp8_device, family, setting):
    model = saved(family) / "config.json"
    flags = ["--tokenizer", saved(family), "--steps", 4, "--deterministic", "--device", fp8_device]
    whole = train(model, "whole", *flags)
    assert setting in (whole / "run.toml").read_text()
    assert 0 < health(whole)[0]["layers"]["layers.1.mlp"] < 0.2
    train(model, "parts", *flags, "--stop-at", 2)
    parts = train(model, "parts", *flags, "--resume")
    assert (curve(parts), weights(parts)) == (curve(whole), weights(whole))


def test_data_parallel_ranks_follow_one_rank(saved, train):
    flags = ["--steps", 3, "--balance-rate", 0.01, "--precision", "fp32", "--device", "cpu"]
    one = train(saved("hy"), "one", *flags)
    for zero in (0, 3):
        two = train(saved("hy"), f"zero-{zero}", *flags, *layout(2, zero=zero))
        assert losses(two) == pytest.approx(losses(one), abs=1e-4)
        assert read_log(two / "experts.jsonl") == read_log(one / "experts.jsonl")
        assert torch.equal(read_tensors(two / "model")[BIAS], read_tensors(one / "model")[BIAS])


def test_in_fp8_a_shard_may_end_inside_an_expert(saved, train):
    flags = ["--steps", 3, "--precision", "fp8", "--device", "cpu"]
    whole, *sharded = (train(saved("hy"), f"zero-{zero}", *flags, *layout(2, zero=zero)) for zero in (0, 1, 3))
    for run in sharded:
        assert losses(run) == pytest.approx(losses(whole), abs=1e-4)


@pytest.mark.parametrize("kind", ["blocks", "rows"])
def test_an_fp8_checkpoint_loads(saved, tmp_path, fp8_device, kind):
    plain, fp8 = (shutil.copytree(saved("wide"), tmp_path / name) for name in ("plain", "fp8"))
    stored, values = {}, {}
    for name, weight in read_tensors(plain).items():
        if name.endswith("_proj.weight"):
            scales = (block_amaxes(weight) if kind == "blocks" else weight.abs().amax(1, keepdim=True)) / 448
            spread = spread_blocks(scales, weight) if kind == "blocks" else scales
            stored |= {
                name: (weight / spread).to(E4M3),
                name + ("_scale_inv" if kind == "blocks" else "_scale"): scales,
            }
            values[name] = stored[name].float() * spread
    edit_tensors(plain / "model.safetensors", values)
    edit_tensors(fp8 / "model.safetensors", stored)
    method = (
        {"quant_method": "fp8", "weight_block_size": [128, 128]} if kind == "blocks" else {"quant_method": "fbgemm_fp8"}
    )
    edit_json(fp8 / "config.json", quantization_config=method)
    assert_is_served_as(fp8, fp8_device, load(plain))
    # Its codes are used as they are, so it loses no more than a cast of the same values.
    found = [served(folder, device=fp8_device, precision="fp8") for folder in (fp8, plain)]
    exact = log_probabilities(load(plain), found[0].prompt_ids)
    stored_error, cast_error = ((torch.tensor(done.prompt_logprobs) - exact).abs().median() for done in found)
    assert stored_error < 1.5 * cast_error < 0.5


@pytest.mark.parametrize("kind", ["fp8", "fp8-block"])
@pytest.mark.parametrize("config", [Qwen3MoeConfig, MixtralConfig, HYV3Config], ids=lambda config: config.model_type)
def test_an_fp8_export_loads_in_transformers_with_its_routers_unchanged(octavo, tmp_path, config, kind):
    sizes = {"head_dim": 64, "moe_intermediate_size": 128, "num_local_experts": 3, "num_experts_per_tok": 2}
    model = random_mixture(mixture(config, 128, 128, **sizes))
    model.save_pretrained(tmp_path / "model")
    octavo("export", "--model", tmp_path / "model", "--format", kind, "--out", tmp_path / "fp8")
    exported = load(tmp_path / "fp8", torch.bfloat16)
    assert exported(IDS).logits.isfinite().all()
    found = exported.state_dict()
    for name, weight in model.state_dict().items():
        # Three bits of mantissa cost a normal sample 2.7%.
        most = 0.03 if "_proj" in name else 0
        assert relative_error(found[name].float(), weight) <= most, name


def test_a_layer_for_multi_token_prediction_is_left_out(saved, tmp_path):
    folder = shutil.copytree(saved("hy"), tmp_path / "model")
    edit_tensors(folder / "model.safetensors", {"model.layers.2.eh_proj.weight": torch.ones(48, 96)})
    assert_is_served_as(folder, "cpu", load(saved("hy")))


@pytest.mark.parametrize(
    ("family", "flags", "words"),
    [
        ("mixtral", ["--lora-rank", 4, "--lora-targets", "gate"], "only routers"),
        ("mixtral", ["--balance-rate", 0.1], "--balance-loss"),
        ("mixtral", layout(tensor=2), "use --expert-parallel 1 or 2"),
        ("mixtral", layout(6, experts=3), "4 experts; on 6 ranks use --expert-parallel 1 or 2"),
        ("mixtral", ["--expert-parallel", 2], "pass --gpus 2"),
    ],
)
def test_training_refuses_what_a_mixture_cannot_do(octavo, saved, train, family, flags, words):
    assert words in train(saved(family), "run", "--steps", 1, "--device", "cpu", *flags, runner=octavo.refuses)


def test_granites_fp8_export_is_refused(octavo, saved, tmp_path):
    assert "--format bf16" in octavo.refuses(
        "export", "--model", saved("granite"), "--format", "fp8", "--out", tmp_path / "x"
    )


def test_the_guard_finds_an_outlier_among_the_experts(octavo, corpus, tmp_path, fp8_device):
    """Huge weights on dead channels: nothing to BF16, but they take all the range of each expert's FP8."""
    model = random_mixture(MIXTURES["qwen3"])
    experts = model.model.layers[1].mlp.experts
    experts.gate_up_proj.data[:, [0, 32]] = 0
    experts.down_proj.data[:, 0, 0] = 1e6
    model.save_pretrained(tmp_path / "model")
    byte_tokenizer().save_pretrained(tmp_path / "model")
    job = ["train", "--model", tmp_path / "model", "--data", corpus / "train.txt", "--batch", 4, "--seq", 32]
    job += ["--steps", 12, "--lr", 1e-5, "--device", fp8_device]
    done = octavo(*job, "--out", tmp_path / "guarded", "--json")
    assert "layers.1.mlp is 100% off" in done.stderr
    assert json.loads(done.stdout)["guard"].endswith("--bf16-layers 1")
    assert {tuple(alarm["layers"]) for alarm in alarms(tmp_path / "guarded")} == {("1",)}
    assert [line["step"] for line in metrics(tmp_path / "guarded")] == list(range(1, 13))
    assert "layers.1.mlp" not in health(tmp_path / "guarded")[-1]["layers"]


def test_a_stored_log_of_loads_is_read_and_a_newer_one_refused(octavo, saved, train, tmp_path):
    run = train(saved("hy"), "run", "--steps", 1, "--device", "cpu")
    stored = ROOT / "tests/fixtures/experts-v1.jsonl"
    assert (run / "experts.jsonl").read_text().startswith(stored.read_text().partition("[")[0])
    shutil.copy(stored, run / "experts.jsonl")
    report = ["report", run, "--out", tmp_path / "report.html"]
    drawn = octavo.json(*report)["experts"][0]["loads"]
    assert [column[0] for column in drawn] == pytest.approx([0, 0.5, 1, 1, 1, 1.5, 2])
    (run / "experts.jsonl").write_text(stored.read_text().replace('"format_version":1', '"format_version":2'))
    assert "experts.jsonl" in octavo.refuses(*report)


def test_the_benchmark_skews_the_routing(octavo, tmp_path):
    config = tmp_path / "config.json"
    mixture(Qwen3MoeConfig, moe_intermediate_size=8, num_experts=64, num_experts_per_tok=4).to_json_file(config)
    job = ["bench", "train", "--seq", 16, "--batch", 64, "--steps", 1, "--device", "cpu", "--routing"]
    even, skewed = (octavo.json(*job, kind, "--shape", config)["max_expert_load"] for kind in ("random", "skewed"))
    assert 1 < even < 3.5 < skewed
    assert "is dense" in octavo.refuses(*job, "skewed", "--shape", "tiny")


def test_the_large_presets_fit_an_h100(octavo):
    eighth = octavo.json("plan", "--model", "qwen3-moe-eighth", "--batch", 4, "--accumulate", 4, "--optimizer", "adamw")
    assert eighth["layouts"][0]["recompute"] == "none"
    assert eighth["layouts"][0]["memory_bytes"]["total"] < 39 * 2**30
    whole = octavo.json("plan", "--model", "qwen3-30b-a3b", "--lora-rank", 16)
    with torch.device("meta"):
        config = Qwen3MoeConfig(num_hidden_layers=48, head_dim=128)
        assert whole["parameters"] == AutoModelForCausalLM.from_config(config).num_parameters()
    assert whole["layouts"][0]["recompute"] == "none"


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mixtral", {"num_experts_per_tok": 5}),
        ("mixtral", {"router_jitter_noise": 0.1}),
        ("mixtral", {"num_experts": 3}),
        ("hy", {"mlp_layer_types": ["sparse"]}),
        ("hy", {"mlp_bias": True}),
    ],
    ids=json.dumps,
)
def test_a_bad_config_is_refused_by_its_key(octavo, saved, tmp_path, family, changes):
    folder = shutil.copytree(saved(family), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    assert next(iter(changes)) in octavo.refuses("info", "--model", folder)
