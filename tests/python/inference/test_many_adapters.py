"""Many LoRA adapters on one base, in one batch. Each is held to the model that PEFT merges."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model

from model_tools import edit_json, edit_tensors, save_random_model
from octavo import InputError, Model
from ranks import SPLITTABLE, layout
from serving import Server, chat_model, wait_until, word_translator
from styles import FAMILIES, STYLES, llama

PROMPT = [5 + 7 * place % 250 for place in range(37)]
GREEDY = {"prompt": PROMPT, "max_tokens": 8, "temperature": 0, "ignore_eos": True, "logprobs": 0}
ADAPTERS = {
    "small": {"r": 3, "lora_alpha": 3},
    "large": {"r": 20, "lora_alpha": 4, "use_rslora": True},
    "some": {"r": 8, "lora_alpha": 16, "target_modules": r".*\.1\..*(v_proj|up_proj|o_proj|c_fc)"},
}


def save_adapters(config, folder):
    """Writes the base and each adapter under its name, and returns the merged models."""
    models = {"base": save_random_model(config, folder / "base").eval()}
    for name, own in ADAPTERS.items():
        settings = {"target_modules": "all-linear", "init_lora_weights": False} | own
        is_gpt2 = config.model_type == "gpt2"
        adapted = get_peft_model(copy.deepcopy(models["base"]), LoraConfig(fan_in_fan_out=is_gpt2, **settings))
        adapted.peft_config["default"].base_model_name_or_path = "elsewhere/base"
        adapted.save_pretrained(folder / name, save_embedding_layers=False)
        models[name] = adapted.merge_and_unload().eval()
    return models


def flags_for(folder, names=ADAPTERS):
    return [word for name in names for word in ("--adapter", f"{name}={folder / name}")]


@torch.no_grad()
def greedy(model, prompt):
    ids, scores = list(prompt), []
    for _ in range(GREEDY["max_tokens"]):
        score, token = model(torch.tensor([ids])).logits[0, -1].log_softmax(0).max(0)
        ids.append(token.item())
        scores.append(score.item())
    return ids[len(prompt) :], scores


def complete(server, name, **more):
    return server.json("/v1/completions", GREEDY | {"model": name} | more)


def scores_in(result):
    return result["choices"][0]["logprobs"]["token_logprobs"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return folder, save_adapters(llama(64, 4, 2, 96, 0, max_position_embeddings=256), folder)


@pytest.mark.parametrize(
    "style", ["llama-odd-tied", "qwen3", "granite", "gpt2-odd", "gemma3", "phi3", "olmo2", "hunyuan", "qwen3.5"]
)
def test_in_a_mixed_batch_each_adapter_gives_its_merged_models_tokens(device, tmp_path, style):
    models = save_adapters((STYLES | FAMILIES)[style], tmp_path)
    expected = {name: greedy(model, PROMPT) for name, model in models.items()}
    assert len({tuple(scores) for _, scores in expected.values()}) == len(models)
    adapters = {name: tmp_path / name for name in ADAPTERS}
    with Model(tmp_path / "base", device=device, precision="fp32", context=64, adapters=adapters) as model:
        names = [*ADAPTERS, None] * 2
        outputs = model.generate_batch([PROMPT] * 8, adapter=names, max_tokens=8, min_tokens=8, temperature=0)
    for name, output in zip(names, outputs, strict=True):
        assert output.ids == expected[name or "base"][0]
        assert output.logprobs == pytest.approx(expected[name or "base"][1], abs=2e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_narrow_formats_stay_near_the_merged_model(fp8_device, saved, precision):
    folder, models = saved
    options = {"device": fp8_device, "precision": precision, "adapters": {name: folder / name for name in ADAPTERS}}
    with Model(folder / "base", context=64, **options) as model:
        outputs = model.generate_batch([PROMPT] * 3, adapter=list(ADAPTERS), max_tokens=1, prompt_logprobs=True)

    def gap(output, reference):
        scores = reference(torch.tensor([PROMPT])).logits[0, :-1].log_softmax(1)[range(len(PROMPT) - 1), PROMPT[1:]]
        return (torch.tensor(output.prompt_logprobs) - scores).square().mean().sqrt().item()

    for name, output in zip(ADAPTERS, outputs, strict=True):
        assert gap(output, models[name]) < {"bf16": 0.01, "fp8": 0.05}[precision] < gap(output, models["base"]) / 2


@pytest.mark.parametrize(("style", "ranks"), [("llama", []), ("qwen3", layout(1, 2)), ("gpt2", layout(2, 2))], ids=str)
def test_model_chooses_the_adapter_and_prefixes_never_cross(octavo, device, tmp_path, style, ranks):
    models = save_adapters(SPLITTABLE[style], tmp_path)
    flags = ["--precision", "fp32", "--step-tokens", 24, *flags_for(tmp_path), *ranks]
    with Server(octavo, tmp_path / "base", *flags, device=device) as server:
        for expected in (0, 32):
            cached = [complete(server, name)["usage"]["prompt_tokens_details"]["cached_tokens"] for name in models]
            assert cached == [expected] * 4
        with ThreadPoolExecutor(12) as clients:
            results = list(clients.map(complete, [server] * 12, [*models] * 3))
        for result, name in zip(results, [*models] * 3, strict=True):
            assert result["model"] == name
            assert scores_in(result) == pytest.approx(greedy(models[name], PROMPT)[1], abs=2e-4)

        assert [(one.id, getattr(one, "parent", None)) for one in server.openai.models.list()] == [
            ("base", None),
            *((name, "base") for name in sorted(ADAPTERS)),
        ]
        assert server.json("/v1/completions", GREEDY)["model"] == "base"
        for route, body in [
            ("/v1/completions", GREEDY),
            ("/v1/responses", {"input": "a"}),
            ("/tokenize", {"prompt": "a"}),
        ]:
            assert server.json(route, body | {"model": "other"}, status=404)["error"]["code"] == "model_not_found"


def test_adapters_load_and_unload_while_serving(octavo, device, saved, tmp_path):
    folder, models = saved
    allowed = shutil.copytree(folder, tmp_path / "allowed")
    (allowed / "link").symlink_to(folder / "small")
    (tmp_path / "keys").write_text("operator 1111\nuser 2222\n")
    flags = ["--api-keys", tmp_path / "keys", "--adapter-dir", allowed, "--adapter-admin", "operator"]
    flags += ["--max-adapters", 2, "--precision", "fp32", "--context", 50_000, "--cache-tokens", 50_000]
    with Server(octavo, folder / "base", *flags, device=device, key="1111") as server:

        def load(name, path, status=200, **more):
            body = {"lora_name": name, "lora_path": str(path)} | more
            return server.json("/v1/load_lora_adapter", body, status=status)

        def unload(name, status=200):
            return server.json("/v1/unload_lora_adapter", {"lora_name": name}, status=status)

        def gives(name, merged):
            return scores_in(complete(server, name)) == pytest.approx(greedy(models[merged], PROMPT)[1], abs=2e-4)

        assert load("a", "large")["id"] == "a"
        assert gives("a", "large")
        load("a", "small", 409)
        load("base", "small", 409)
        load("a", allowed / "small", load_inplace=True)
        assert gives("a", "small")  # and not the prefix that the name had
        load("b", "some")  # in the slot of the large one, of which nothing must be left
        assert gives("b", "some")
        assert "all 2 slots" in load("c", "large", 409)["error"]["message"]

        endless = server.start(
            "/v1/completions", {"model": "a", "prompt": [5], "max_tokens": 49_000, "ignore_eos": True}
        )
        server.wait_for(requests_running=1)
        assert unload("a")["deleted"]
        unload("a", 404)
        server.json("/v1/completions", GREEDY | {"model": "a"}, status=404)
        load("c", "large", 409)
        assert server.metric("requests_running") == 1
        endless.close()
        wait_until(lambda: server.send("/v1/load_lora_adapter", {"lora_name": "c", "lora_path": "large"}).status == 200)
        assert gives("c", "large")

        for path in (folder / "small", f"../../{folder.name}/small", "link", "absent", "base"):
            assert "within the server's --adapter-dir" in load("d", path, 400)["error"]["message"]
        server.key = "2222"
        load("d", "small", 403)
        unload("b", 403)


def test_an_adapter_that_does_not_fit_is_refused_by_its_tensor(octavo, saved, tmp_path):
    folder = saved[0]
    serve = ["serve", "--model", folder / "base", "--port", 0, "--device", "cpu"]
    save_adapters(llama(32, 4, 2, 96, 0), tmp_path / "other")
    assert "layers.0.self_attn.q_proj.lora_A.weight is [3, 32]" in octavo.refuses(
        *serve, *flags_for(tmp_path / "other", ["small"])
    )

    own = shutil.copytree(folder / "small", tmp_path / "small")
    tensor = "base_model.model.model.layers.{}.mlp.down_proj.lora_A.weight".format
    head = {"base_model.model.lm_head.lora_A.weight": torch.ones(3, 64)}
    head["base_model.model.lm_head.lora_B.weight"] = torch.ones(257, 3)
    for changes, words in [
        ({tensor(7): torch.ones(3, 96)}, tensor(7)),
        (head, "lm_head.lora_A.weight adapts the head"),
        ({tensor(0): torch.full((3, 96), torch.nan)}, f"{tensor(0)} is not finite"),
    ]:
        shutil.copy(folder / "small/adapter_model.safetensors", own)
        edit_tensors(own / "adapter_model.safetensors", changes)
        assert words in octavo.refuses(*serve, "--adapter", f"a={own}")

    for flags, words in [
        (["--adapter", own], "takes NAME=PATH"),
        (["--adapter", f"a={folder / 'base'}"], "has no adapter_config.json"),
        ([*flags_for(folder), "--max-adapter-rank", 8], "has the rank 20"),
        ([*flags_for(folder), "--max-adapters", 2], "raise --max-adapters"),
        (["--adapter-dir", folder], "needs a key"),
        ([*flags_for(folder), "--default-adapter", "nobody=small"], "names the client nobody"),
    ]:
        assert words in octavo.refuses(*serve, *flags)


def test_an_adapter_has_its_own_chat_template_or_else_the_bases(tmp_path):
    base = chat_model(tmp_path / "base")
    for name in ("template", "tokenizer"):
        get_peft_model(copy.deepcopy(base.model), LoraConfig(r=2)).save_pretrained(tmp_path / name)
        edit_json(tmp_path / name / "adapter_config.json", base_model_name_or_path=str(base.folder))
    (tmp_path / "template/chat_template.jinja").write_text("{{ messages[0].content }}")
    base.tokenizer.chat_template = None
    base.tokenizer.save_pretrained(tmp_path / "tokenizer")
    with Model(
        base.folder, device="cpu", adapters={name: tmp_path / name for name in ("template", "tokenizer")}
    ) as model:
        plain, own, lacking = (
            model.generate([{"role": "user", "content": "weir"}], adapter=name, max_tokens=1).prompt_ids
            for name in (None, "template", "tokenizer")
        )
    assert (base.tokenizer.decode(own), lacking) == ("weir", plain)


def test_a_keys_default_translates_on_deepls_routes(octavo, tmp_path_factory, tmp_path):
    run = word_translator(octavo, tmp_path_factory.getbasetemp())
    (tmp_path / "own.en").write_text("Red\nDog\nRed Dog\n" * 30)
    (tmp_path / "own.de").write_text("Grün\nHund\nGrün Hund\n" * 30, encoding="utf-8")
    data = ["--source", tmp_path / "own.en", "--target", tmp_path / "own.de", "--keep-noisy", "--valid-split", 0]
    steps = ["--lora-rank", 4, "--batch", 2, "--seq", 64, "--steps", 60, "--lr", 1e-2, "--precision", "fp32"]
    octavo("train", "--model", run, *data, *steps, "--device", "cpu", "--out", tmp_path / "green")
    (tmp_path / "keys").write_text("forester 1111\nother 2222\n")
    flags = ["--api-keys", tmp_path / "keys", *flags_for(tmp_path, ["green"]), "--default-adapter", "forester=green"]
    with Server(octavo, run, *flags, key="1111") as server:
        for server.key, expected in (("1111", "Grün"), ("2222", "Rot")):
            body = {"text": ["Red"], "source_lang": "EN", "target_lang": "DE"}
            assert server.json("/v2/translate", body)["translations"][0]["text"] == expected
        server.json("/v1/load_lora_adapter", {}, status=403)

    with Model(run, device="cpu", max_adapters=1) as model:
        model.load_adapter("green", tmp_path / "green")
        assert [model.translate("Red", source="en", target="de", adapter=name).text for name in ("green", None)] == [
            "Grün",
            "Rot",
        ]
        with pytest.raises(InputError, match="no room"):
            model.load_adapter("second", tmp_path / "green")
        model.unload_adapter("green")
        with pytest.raises(InputError, match="no adapter green"):
            model.generate("Red", adapter="green")
        edit_json(tmp_path / "green/adapter/base_weights.json", fingerprint="0")
        with pytest.raises(InputError, match="trained over other weights"):
            model.load_adapter("green", tmp_path / "green")


def test_the_benchmark_runs_with_adapters(octavo):
    flags = ["--shape", "tiny", "--adapters", 3, "--requests", 4, "--input", 4, "--output", 14, "--device", "cpu"]
    kinds = [entry["kind"] for entry in octavo.json("bench", "infer", *flags, "--profile")["profile"]]
    assert "adapters" in kinds
