"""FP8 checkpoints in each published format, quantized here in PyTorch."""

import copy
import json
import shutil

import pytest
import torch
from transformers import FbgemmFp8Config

from model_tools import (
    PROMPT,
    block_amaxes,
    edit_json,
    edit_tensors,
    generate,
    largest_error,
    read_json,
    save_random_model,
    spread_blocks,
)
from styles import llama

KEPT = "model.layers.1.mlp.down_proj"  # which the checkpoints leave unquantized
QUERY = "model.layers.0.self_attn.q_proj"


def compressed_tensors(strategy, dynamic, **weights):
    fp8 = {"type": "float", "num_bits": 8, "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": fp8 | {"strategy": strategy, "dynamic": False} | weights,
        "input_activations": fp8 | {"strategy": "token" if dynamic else "tensor", "dynamic": dynamic},
    }
    method = {"quant_method": "compressed-tensors", "format": "float-quantized", "quantization_status": "compressed"}
    return method | {"config_groups": {"group_0": group}, "ignore": ["lm_head", KEPT]}


def fp8(scheme, **more):
    return {"quant_method": "fp8", "activation_scheme": scheme, "ignored_layers": ["lm_head", KEPT], **more}


FBGEMM = FbgemmFp8Config(modules_to_not_convert=["lm_head", KEPT]).to_dict()
# Each has a config or ModelOpt's algorithm, what shares a scale, the scale's name, and the other scales of a layer.
FORMATS = {
    "dynamic": (compressed_tensors("channel", True), "row", "weight_scale", []),
    "block": (fp8("dynamic", fmt="e4m3", weight_block_size=[128, 128]), "block", "weight_scale_inv", []),
    "static": (compressed_tensors("tensor", False), (1,), "weight_scale", ["input_scale"]),
    "per-tensor": (fp8("static"), (), "weight_scale", ["input_scale"]),
    "modelopt": ("FP8", (), "weight_scale", ["input_scale"]),
    "modelopt-channels": ("FP8_PER_CHANNEL_PER_TOKEN", "row", "weight_scale", []),
    "modelopt-blocks": ("fp8_pb_wo", "block", "weight_scale", []),
    "fbgemm": (FBGEMM, "row", "weight_scale", []),
    "compressed-blocks": (compressed_tensors("block", True, block_structure=[128, 128]), "block", "weight_scale", []),
}


def scales_of(weight, sharing, dtype):
    """Returns them as stored, and spread over the weight. They are uneven, so that a misplaced one shows."""
    if sharing == "row":
        amax = weight.abs().amax(1, keepdim=True)
    elif sharing == "block":
        amax = block_amaxes(weight)
    else:
        amax = weight.abs().max().reshape(sharing)
    stored = (amax / 448 * (1.1 + 2 * torch.rand(amax.shape))).to(dtype)
    return stored, spread_blocks(stored.float(), weight) if sharing == "block" else stored.float()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return folder, save_random_model(llama(160, 4, 2, 300, 0), folder)


@pytest.fixture
def quantize(source, tmp_path):
    def write(name, dtype=torch.float32):
        """Returns the checkpoint's folder, and a model with its real values."""
        config, sharing, scale_name, others = FORMATS[name]
        folder, model = shutil.copytree(source[0], tmp_path / name), copy.deepcopy(source[1])
        tensors = {}
        torch.manual_seed(0)
        for path, layer in model.model.layers.named_modules(prefix="model.layers"):
            if not isinstance(layer, torch.nn.Linear) or path == KEPT:
                continue
            stored, spread = scales_of(layer.weight.data, sharing, dtype)
            codes = (layer.weight.data / spread).to(torch.float8_e4m3fn)
            layer.weight.data = codes.float() * spread
            if name.startswith("modelopt-"):
                stored = stored[:, 0] if sharing == "row" else stored[:, None, :, None]
            tensors |= {f"{path}.weight": codes, f"{path}.{scale_name}": stored}
            tensors |= {f"{path}.{other}": torch.full(sharing, 0.02) for other in others}
            if name == "modelopt" and path.endswith(("k_proj", "v_proj")):
                tensors[f"{path}.{path[-6]}_scale"] = torch.tensor(1.0)
        edit_tensors(folder / "model.safetensors", tensors)
        if isinstance(config, dict):
            edit_json(folder / "config.json", quantization_config=config)
        else:
            settings = {"quant_algo": config, "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head", KEPT]}
            (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
        return folder, model

    return write


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_as_its_real_values(octavo, device, source, quantize, name, dtype):
    folder, model = quantize(name, dtype)
    result = generate(octavo, folder, "--device", device)
    assert largest_error(result, model) < 2e-4 < largest_error(result, source[1])


def rounded_by_token(x, block):
    """As the engine casts a layer's input. Blocks have scales that are powers of two."""
    parts = []
    for part in x.split(128 if block else x.shape[-1], -1):
        scale = part.abs().amax(-1, keepdim=True) / 448
        scale = scale.log2().ceil().exp2() if block else scale
        parts.append((part / scale).to(torch.float8_e4m3fn).float() * scale)
    return torch.cat(parts, -1)


@pytest.mark.parametrize("name", FORMATS)
def test_inference_in_fp8_takes_a_checkpoints_own_codes(octavo, fp8_device, quantize, tmp_path, name):
    """A second rounding of the weights, as of the same real values in BF16, is much further from them."""
    folder, model = quantize(name)
    octavo("export", "--model", folder, "--format", "bf16", "--out", tmp_path / "plain")
    for path, layer in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(layer, torch.nn.Linear) and path != KEPT:
            layer.register_forward_pre_hook(lambda _, x: rounded_by_token(x[0], FORMATS[name][1] == "block"))

    def error_of(served):
        flags = ["--prompt", PROMPT * 8, "--max-tokens", 1, "--prompt-logprobs", "--cache-precision", "bf16"]
        result = octavo.json("generate", "--model", served, *flags, "--precision", "fp8", "--device", fp8_device)
        ids = torch.tensor(result["prompt_ids"])
        expected = model(ids[None]).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        return (torch.tensor(result["prompt_logprobs"]) - expected).norm().item()

    assert error_of(folder) < 0.75 * error_of(tmp_path / "plain")


@pytest.mark.parametrize("name", ["block", "modelopt"])
def test_what_is_made_from_a_checkpoint_is_not_called_quantized(octavo, quantize, corpus, tmp_path, name):
    folder, model = quantize(name)
    sizes = ["--steps", 1, "--batch", 1, "--seq", 16, "--lr", 1e-12, "--precision", "fp32", "--device", "cpu"]
    octavo("train", "--model", folder, "--data", corpus / "valid.txt", *sizes, "--out", tmp_path / "run")
    octavo("export", "--model", folder, "--format", "bf16", "--out", tmp_path / "plain")
    for made in (tmp_path / "run/model", tmp_path / "plain"):
        assert "quantization_config" not in read_json(made / "config.json")
        assert not (made / "hf_quant_config.json").exists()
    assert largest_error(generate(octavo, tmp_path / "run"), model) < 2e-4


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("dynamic", {f"{QUERY}.weight_scale": None}, [f"{QUERY}.weight_scale", "missing"]),
        ("block", {f"{QUERY}.weight_scale_inv": None}, [f"{QUERY}.weight_scale_inv", "missing"]),
        ("dynamic", {f"{KEPT}.weight_scale": torch.ones(160, 1)}, [f"{KEPT}.weight_scale", "nothing uses"]),
        ("dynamic", {f"{QUERY}.input_scale": torch.ones(1)}, [f"{QUERY}.input_scale", "nothing uses"]),
        ("dynamic", {f"{QUERY}.weight_scale": torch.ones(1, 160)}, [QUERY, "[1, 160]", "[160, 1]"]),
        ("block", {f"{QUERY}.weight_scale_inv": torch.ones(1, 1)}, [QUERY, "[1, 1]", "[2, 2]"]),
        ("static", {f"{QUERY}.weight_scale": torch.tensor([torch.nan])}, [QUERY, "nan"]),
        ("static", {f"{QUERY}.weight_scale": torch.ones(1, dtype=torch.uint8)}, [QUERY, "U8"]),
        ("static", {f"{QUERY}.weight": torch.ones(160, 160, dtype=torch.int8)}, [QUERY, "I8"]),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(octavo, quantize, name, changes, words):
    folder, _ = quantize(name)
    edit_tensors(folder / "model.safetensors", changes)
    message = octavo.refuses("generate", "--model", folder, "--prompt", "The")
    assert all(word in message for word in ["model.safetensors", *words]), message


@pytest.mark.parametrize(
    ("config", "word"),
    [
        (None, "no quantization_config"),
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"load_in_8bit": True}, "load_in_8bit"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        (compressed_tensors("channel", True) | {"format": "nvfp4-pack-quantized"}, "nvfp4"),
        (compressed_tensors("channel", True, type="int"), '"int"'),
        (compressed_tensors("channel", True, symmetric=False), "symmetric"),
        (compressed_tensors("group", True), '"group"'),
        (fp8("dynamic", weight_block_size=[128, 0]), "weight_block_size"),
    ],
)
def test_another_method_is_refused_by_name(octavo, quantize, config, word):
    folder, _ = quantize("dynamic")
    edit_json(folder / "config.json", quantization_config=config)
    assert word in octavo.refuses("generate", "--model", folder, "--prompt", "The")
