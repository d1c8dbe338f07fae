"""octavo.pytorch.convert on plain modules and on transformers' models."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint
import transformers
from torch import nn

import octavo.pytorch as te
from octavo.common.recipe import DelayedScaling, Float8CurrentScaling
from plain_layers import assert_close, distance, randomized
from serving import chat_model

CONFIGS = {
    "llama": transformers.LlamaConfig(
        vocab_size=19,
        hidden_size=40,
        intermediate_size=50,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    ),
    "gpt2": transformers.GPT2Config(
        vocab_size=19,
        n_embd=40,
        n_layer=2,
        n_head=2,
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
        bos_token_id=0,
        eos_token_id=0,
    ),
}
ROWS = (torch.arange(19)[:, None] + torch.arange(12)) % 19


def new_model(family, device):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[family]).to(device)


def results(model):
    rows = ROWS[:4].to(model.device)  # over all rows each token is as frequent, and the last bias's gradient cancels
    out = model(rows, labels=rows)
    grads = torch.autograd.grad(out.loss, list(model.parameters()))
    return {"logits": out.logits} | dict(zip(dict(model.named_parameters()), grads, strict=True))


@pytest.mark.parametrize("family", CONFIGS)
def test_a_converted_model_keeps_its_results_keys_and_ties(fp8_device, family):
    model = new_model(family, fp8_device)
    expected, keys, parameters = results(model), list(model.state_dict()), list(model.parameters())
    report = te.convert(model)
    assert (len(report.converted), list(report.skipped)) == ({"llama": 14, "gpt2": 8}[family], ["lm_head"])
    assert te.convert(model, head=True).converted == ("lm_head",)
    assert all(isinstance(model.get_submodule(name), te.Linear) for name in report.converted)
    assert list(model.state_dict()) == keys
    assert all(ours is own for ours, own in zip(model.parameters(), parameters, strict=True))
    assert model.lm_head.weight is model.get_input_embeddings().weight
    for one in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(results(one), expected)
    with te.autocast(recipe=Float8CurrentScaling()):
        in_fp8 = results(model)
    assert distance(in_fp8["logits"], expected["logits"]) > 0.005
    assert_close(in_fp8, expected, 0.2)
    assert list(model.state_dict()) == keys


def test_what_is_skipped_is_reported_and_left_alone():
    class Own(nn.Linear):
        pass

    shared = nn.Linear(4, 4)
    model = nn.ModuleDict(
        {
            "first": shared,
            "again": shared,
            "attention": nn.MultiheadAttention(4, 2),
            "own": Own(4, 4),
            "wide": nn.Linear(4, 4, dtype=torch.float64),
            "gates": nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)),
            "delegates": nn.Linear(4, 4),
        }
    )
    with pytest.raises(ValueError, match="'gate'"):
        te.convert(model, skip=["gate"])
    report = te.convert(model, skip=["gates"])
    assert report.converted == ("first", "delegates")
    assert list(report.skipped) == ["attention", "attention.out_proj", "own", "wide", "gates.0", "gates.1"]
    assert "wide: its weight is torch.float64" in str(report)
    assert [name for name, module in model.named_modules() if isinstance(module, te.Linear)] == list(report.converted)
    assert model["again"] is model["first"]
    assert te.convert(nn.Linear(2, 2)).converted == ("",)


def test_experts_are_reported_as_skipped():
    sizes = {"vocab_size": 19, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes, num_attention_heads=8))
    report = te.convert(model)
    holders = {name.rpartition(".")[0] for name, weight in model.named_parameters() if weight.dim() > 1}
    assert {*report.converted, *report.skipped} == holders - {"model.embed_tokens"}
    assert "no linear layer" in report.skipped["model.layers.0.mlp.experts"]


@pytest.mark.parametrize("skip", [[], ["proj"], ["layernorm_qkv"], ["layernorm_mlp"], ["self_attention"]])
def test_octavos_own_layers_take_the_recipe_unless_they_are_skipped(fp8_device, skip):
    torch.manual_seed(0)
    layer = randomized(te.TransformerLayer(32, 48, 2, hidden_dropout=0, attention_dropout=0, device=fp8_device))
    expected, x = copy.deepcopy(layer), torch.randn(5, 2, 32, device=fp8_device)
    names = ["self_attention.layernorm_qkv", "self_attention.proj", "layernorm_mlp"]
    left = [name for name in names if set(skip) & set(name.split("."))]
    for module in (expected.get_submodule(name) for name in names if name not in left):
        module.forward = te.autocast(recipe=Float8CurrentScaling())(module.forward)
    layer(x)
    assert list(te.convert(layer, recipe=Float8CurrentScaling(), skip=skip).skipped) == left
    assert max(distance(layer(x), expected(x)) for _ in range(2)) < 2e-3


def test_a_task_head_is_skipped_so_that_its_adapter_loads(tmp_path):
    peft, config = pytest.importorskip("peft"), CONFIGS["llama"]
    trained, model = (transformers.LlamaForSequenceClassification(config) for _ in range(2))
    peft.get_peft_model(trained, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained(tmp_path)
    assert list(te.convert(model, recipe=DelayedScaling()).skipped) == ["score"]
    peft.PeftModel.from_pretrained(model, tmp_path)
    assert "score" in te.convert(transformers.LlamaForSequenceClassification(config), head=True).converted


def test_peft_adapts_a_converted_model(fp8_device):
    peft = pytest.importorskip("peft")
    model = new_model("llama", fp8_device)
    te.convert(model, recipe=DelayedScaling())
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    adapted(ROWS.to(fp8_device), labels=ROWS.to(fp8_device)).loss.backward()
    assert {
        "lora" in name for name, weight in adapted.named_parameters() if weight.grad is not None and weight.grad.any()
    } == {True}


@pytest.mark.parametrize(
    ("family", "recipe"), [("llama", DelayedScaling(amax_history_len=4)), ("gpt2", Float8CurrentScaling())]
)
def test_the_trainer_trains_and_resumes_a_converted_model(fp8_device, family, recipe, tmp_path):
    def train(folder, is_fp8=True, resumed=None):
        model = new_model(family, fp8_device)
        te.convert(model, recipe=recipe if is_fp8 else None)
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            max_steps=30,
            save_steps=20,
            learning_rate=1e-2,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            bf16=fp8_device == "cuda",
            use_cpu=fp8_device == "cpu",
            report_to=[],
            disable_tqdm=True,
        )
        rows = [{"input_ids": row, "labels": row} for row in ROWS.repeat(16, 1)]
        transformers.Trainer(model, arguments, train_dataset=rows).train(resumed)
        return model

    model = train("whole")
    assert (
        distance(train("resumed", resumed=str(tmp_path / "whole/checkpoint-20")).lm_head.weight, model.lm_head.weight)
        < 1e-6
    )
    assert distance(train("plain", is_fp8=False).lm_head.weight, model.lm_head.weight) > 1e-3
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "whole/checkpoint-30")
    for one in (model, loaded):
        assert one.eval()(ROWS.to(one.device)).logits.argmax(-1).cpu().equal((ROWS + 1) % 19)


def test_delayed_scales_reach_a_fresh_model_and_the_engine_passes_over_them(octavo, tmp_path):
    base, rows = chat_model(tmp_path / "model"), torch.tensor([[5, 9, 7, 8]])
    trained, fresh = base.model.train(), copy.deepcopy(base.model)
    for model in (trained, fresh):
        te.convert(model, recipe=DelayedScaling())
    (3 * trained(ROWS, labels=ROWS).loss).backward()
    torch.distributed.checkpoint.save(trained.state_dict(), checkpoint_id=tmp_path / "state")
    torch.distributed.checkpoint.load(state := fresh.state_dict(), checkpoint_id=tmp_path / "state")
    fresh.load_state_dict(state)
    assert torch.equal(fresh(rows).logits, trained(rows).logits)

    generate = ["generate", "--model", base.folder, "--prompt", "The", "--temperature", 0, "--max-tokens", 3]
    before = octavo.json(*generate)["ids"]
    trained.save_pretrained(base.folder)
    assert octavo.json(*generate)["ids"] == before
