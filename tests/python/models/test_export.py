"""What `export` writes, as transformers sees it."""

import logging
import os
import resource
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, FineGrainedFP8Config, GenerationConfig, Qwen3Config
from transformers.testing_utils import CaptureLogger

from model_tools import (
    TEMPLATE,
    edit_json,
    edit_tensors,
    generate,
    largest_error,
    read_json,
    read_tensors,
    relative_error,
    save_random_model,
    spread_blocks,
    with_rounding,
)
from runs import snapshot, start, wait_for
from styles import STRETCHED, STYLES, llama

CONFIGS = STYLES | {
    "whole-blocks": llama(256, 2, 1, 384, 0, Qwen3Config),
    "uneven": llama(192, 3, 1, 330, 0),
    # transformers divides its width evenly, and not as the format does.
    "part-blocks": llama(192, 2, 2, 256, 0, head_dim=64),
}
TOKENS = torch.arange(40, 100)[None]


def export(octavo, source, kind, out, **options):
    return octavo("export", "--model", source, "--format", kind, "--out", out, **options)


def load(folder):
    options = {"dtype": torch.float32, "output_loading_info": True}
    if read_json(folder / "config.json").get("quantization_config", {}).get("quant_method") == "fp8":
        options["quantization_config"] = FineGrainedFP8Config(dequantize=True)  # as it does where there is no GPU
    model, report = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not any(report.values())
    return model.eval()


@pytest.mark.parametrize("style", STYLES)
def test_bf16_holds_the_same_model(octavo, tmp_path, style):
    model = save_random_model(STYLES[style], tmp_path / "source")
    export(octavo, tmp_path / "source", "bf16", tmp_path / "out")
    assert {tensor.dtype for tensor in read_tensors(tmp_path / "out").values()} == {torch.bfloat16}
    torch.testing.assert_close(load(tmp_path / "out")(TOKENS).logits, model(TOKENS).logits, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("style", "kind"),
    [(style, "fp8") for style in CONFIGS if "gpt2" not in style and style != "part-blocks"]
    + [(style, "fp8-block") for style in CONFIGS if "blocks" in style],
)
def test_fp8_loads_and_is_close_to_the_source(octavo, tmp_path, style, kind):
    model = save_random_model(CONFIGS[style], tmp_path / "source")
    out = tmp_path / "out"
    export(octavo, tmp_path / "source", kind, out)
    loaded = load(out)
    exact = model(TOKENS).logits
    unavoidable = relative_error(with_rounding(model, kind)(TOKENS).logits, exact)
    assert relative_error(loaded(TOKENS).logits, exact) < 1.25 * unavoidable
    assert largest_error(generate(octavo, out), model) < 0.1

    tensors = read_tensors(out)
    for name, weight in model.named_parameters():
        if not name.endswith("proj.weight"):
            assert torch.equal(tensors[name], weight.bfloat16())
            continue
        if kind == "fp8":
            scales = tensors[f"{name}_scale"].float()
            assert scales.shape == (len(weight), 1)
        else:
            assert tensors[f"{name}_scale_inv"].shape == tuple(-(-size // 128) for size in weight.shape)
            scales = spread_blocks(tensors[f"{name}_scale_inv"], weight)
        real = tensors[name].float() * scales
        assert (tensors[name].dtype, tensors[name].float().abs().max()) == (torch.float8_e4m3fn, 448)
        assert relative_error(real, weight) < 0.03
        assert relative_error(loaded.get_parameter(name), real) < 2**-8  # transformers may pass it through BF16


def test_a_matrix_of_several_pieces_with_an_empty_row(octavo, tmp_path):
    config = llama(128, 2, 2, 33280, 0)
    config.num_hidden_layers = 1
    save_random_model(config, tmp_path / "source")
    name = "model.layers.0.mlp.up_proj.weight"
    weight = torch.randn(33280, 128) * torch.linspace(0, 0.1, 33280)[:, None]
    edit_tensors(tmp_path / "source/model.safetensors", {name: weight})
    for kind in ("fp8", "fp8-block"):
        export(octavo, tmp_path / "source", kind, tmp_path / kind)
        export(octavo, tmp_path / kind, "bf16", tmp_path / f"{kind}-back")
        back = read_tensors(tmp_path / f"{kind}-back")[name].float()
        assert not back[0].any()
        assert ((back - weight)[1:].norm(dim=1) / weight[1:].norm(dim=1)).max() < 0.05


def test_what_transformers_would_not_load_is_announced(octavo, tmp_path):
    save_random_model(STYLES["gpt2-tied"], tmp_path / "gpt2")
    for kind in ("fp8", "fp8-block"):
        message = octavo.refuses("export", "--model", tmp_path / "gpt2", "--format", kind, "--out", tmp_path / "out")
        assert "Conv1D" in message
        assert "--format bf16" in message
    model = save_random_model(llama(576, 2, 2, 128, 0, head_dim=64), tmp_path / "ragged")
    warning = export(octavo, tmp_path / "ragged", "fp8-block", tmp_path / "out").stderr
    assert all(word in warning for word in ["warning", "[128, 576]", "--format fp8 "]), warning
    assert largest_error(generate(octavo, tmp_path / "out"), model) < 0.1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (llama(192, 3, 1, 256, 0), "q_proj.weight has 192"),
        (llama(128, 2, 1, 256, 0), "k_proj.weight has 64"),
        (llama(128, 2, 2, 192, 0), "gate_proj.weight has 192"),
    ],
)
def test_blocks_that_vllm_would_refuse_are_refused(octavo, tmp_path, config, words):
    save_random_model(config, tmp_path / "source")
    message = octavo.refuses(
        "export", "--model", tmp_path / "source", "--format", "fp8-block", "--out", tmp_path / "out"
    )
    assert all(word in message for word in [words, "vLLM", "--format fp8,"]), message
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    save_random_model(STYLES["llama"], folder)
    return folder


@pytest.fixture
def source(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "source")


def test_the_tokenizer_and_the_settings_are_kept(octavo, source, tmp_path):
    edit_json(source / "config.json", octavo_note={"from": "en"}, pad_token_id=3)
    edit_json(source / "generation_config.json", do_sample=True, temperature=0.6, eos_token_id=[5, 256])
    out = tmp_path / "new/out"
    result = octavo.json("export", "--model", source, "--out", out, "--format", "fp8", "--device", "cpu")
    size = sum(tensor.nbytes for tensor in read_tensors(out).values())
    assert result == {"out": str(out), "format": "fp8", "bytes": size}
    config = read_json(out / "config.json")
    assert (config["octavo_note"], config["pad_token_id"]) == ({"from": "en"}, 3)
    assert config["dtype"] == config["torch_dtype"] == "bfloat16"
    assert (config["rope_parameters"], config["rope_scaling"], config["rope_theta"]) == (STRETCHED, STRETCHED, 500)
    generation = GenerationConfig.from_pretrained(out)
    assert (generation.do_sample, generation.temperature, set(generation.eos_token_id)) == (True, 0.6, {5, 256})
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert (tokenizer.chat_template, tokenizer.eos_token_id) == (TEMPLATE, 256)
    assert tokenizer("Zoë").input_ids == AutoTokenizer.from_pretrained(source)("Zoë").input_ids


def made_from(octavo, source, corpus, folder):
    """Every kind of model that Octavo writes."""
    train = ["train", "--model", source, "--data", corpus / "valid.txt", "--steps", 1, "--batch", 1, "--seq", 8]
    octavo(*train, "--device", "cpu", "--out", folder / "full")
    octavo(*train, "--device", "cpu", "--lora-rank", 1, "--out", folder / "lora")
    export(octavo, source, "fp8", folder / "fp8")
    export(octavo, folder / "lora/adapter", "bf16", folder / "merged")
    return [folder / name for name in ("full/model", "full/checkpoints/step-1", "lora/model", "fp8", "merged")]


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_whatever_is_made_from_a_model_samples_as_it_does(octavo, source, corpus, tmp_path, file):
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.1}
    settings |= {"repetition_penalty": 1.1, "suppress_tokens": [7]}
    edit_json(source / file, **settings)
    if file == "config.json":
        (source / "generation_config.json").unlink()
    for made in [*made_from(octavo, source, corpus, tmp_path), tmp_path / "lora/adapter"]:
        found = GenerationConfig.from_pretrained(made)
        assert {key: getattr(found, key) for key in settings} == settings, made


def test_transformers_takes_no_large_tokenizer_for_mistrals(octavo, corpus, tmp_path):
    source = tmp_path / "source"
    model = save_random_model(llama(4, 1, 1, 4, 0, tie_word_embeddings=True), source)
    model.resize_token_embeddings(100_300, mean_resizing=False)
    model.save_pretrained(source)
    edit_json(source / "config.json", transformers_version=None)
    tokenizer = read_json(source / "tokenizer.json")
    tokenizer["model"]["vocab"] |= {"<|endoftext|>": 256} | {f"word{index}": index for index in range(257, 100_300)}
    edit_json(source / "tokenizer.json", **tokenizer)

    def is_told_to_fix(folder):
        with CaptureLogger(logging.getLogger("transformers.tokenization_utils_tokenizers")) as log:
            AutoTokenizer.from_pretrained(folder)
        return "fix_mistral_regex" in log.out

    assert is_told_to_fix(source)
    assert [made for made in made_from(octavo, source, corpus, tmp_path) if is_told_to_fix(made)] == []


@pytest.mark.parametrize("fills", [False, True], ids=["new", "empty"])
def test_a_rerun_removes_what_a_killed_export_left_and_spares_a_live_one(octavo, source, tmp_path, fills):
    # Reading its tokenizer from a pipe holds an export just after it has made its hidden folder.
    held = shutil.copytree(source, tmp_path / "held")
    (held / "tokenizer.json").unlink()
    os.mkfifo(held / "tokenizer.json")
    out = tmp_path / "exports/out"
    (out if fills else out.parent).mkdir(parents=True)

    def hidden():
        return list(out.parent.rglob(".octavo-*"))

    with start(octavo, "export", "--model", held, "--out", out) as process:
        wait_for(process, hidden)
        export(octavo, source, "bf16", out.parent / "other")
        assert (process.poll(), len(hidden())) == (None, 1)
        process.kill()
    export(octavo, source, "bf16", out)
    assert hidden() == []
    assert snapshot(out) == snapshot(out.parent / "other")


def test_a_large_model_is_sharded(octavo, source, tmp_path):
    export(octavo, source, "fp8", tmp_path / "whole")
    export(octavo, source, "fp8", tmp_path / "shards", env=os.environ | {"OCTAVO_SHARD_BYTES": "40000"})
    index = read_json(tmp_path / "shards/model.safetensors.index.json")
    assert len(set(index["weight_map"].values())) > 2
    assert index["weight_map"].keys() == read_tensors(tmp_path / "whole").keys()
    assert torch.equal(load(tmp_path / "shards")(TOKENS).logits, load(tmp_path / "whole")(TOKENS).logits)
    assert generate(octavo, tmp_path / "shards") == generate(octavo, tmp_path / "whole")


def test_only_an_empty_folder_is_filled(octavo, source, tmp_path):
    (tmp_path / "out").mkdir(mode=0o700)
    folder = (tmp_path / "out").stat()
    done = octavo("export", "--model", source, "--precision", "fp8", "--out", ".", cwd=tmp_path / "out")
    assert "pass --format fp8" in done.stderr
    assert (tmp_path / "out").stat()[:2] == folder[:2]  # its mode and inode
    export(octavo, source, "bf16", tmp_path / "new")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "new")
    before = (tmp_path / "out/config.json").read_text()
    assert "not empty" in octavo.refuses("export", "--model", source, "--format", "fp8", "--out", tmp_path / "out")
    assert "is a file" in octavo.refuses("export", "--model", source, "--out", tmp_path / "out/config.json")
    assert (tmp_path / "out/config.json").read_text() == before


@pytest.mark.parametrize(("kind", "value"), [("bf16", torch.inf), ("fp8", torch.nan), ("fp8-block", -torch.inf)])
def test_weights_that_are_not_finite_leave_nothing(octavo, source, tmp_path, kind, value):
    save_random_model(CONFIGS["whole-blocks"], source)
    name = "model.layers.1.mlp.down_proj.weight"
    weight = read_tensors(source)[name].clone()
    weight[-1, -1] = value
    edit_tensors(source / "model.safetensors", {name: weight})
    message = octavo.refuses("export", "--model", source, "--format", kind, "--out", tmp_path / "out")
    assert f"{name} has values that are not finite" in message
    assert list(tmp_path.iterdir()) == [source]


def test_a_full_disk_leaves_nothing(octavo, source, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "full" in octavo.refuses("export", "--model", source, "--out", tmp_path / "out", status=1, preexec_fn=limit)
    assert list(tmp_path.iterdir()) == [source]
