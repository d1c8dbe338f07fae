"""Model folders as transformers saves them, and Octavo's log-probabilities beside a reference's."""

import copy
import json

import torch
from safetensors.torch import load, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from styles import new_model

PROMPT = "Zoë counted seven"
TEMPLATE = "{% for message in messages %}{{ message.content }}<|endoftext|>{% endfor %}"


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>", chat_template=TEMPLATE)


def save_random_model(config, folder, **options):
    """Returns the model."""
    config = copy.deepcopy(config)
    config.update({"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256})
    torch.manual_seed(0)
    model = new_model(config, 0.5 / config.hidden_size**0.5)
    model.save_pretrained(folder, **options)
    byte_tokenizer().save_pretrained(folder)
    return model


def read_json(file):
    return json.loads(file.read_text())


def edit_json(file, **changes):
    file.write_text(json.dumps(read_json(file) | changes))


def read_tensors(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load(file.read_bytes()).items()}


def edit_tensors(file, changes):
    """None removes a tensor."""
    tensors = load(file.read_bytes()) | changes
    file.unlink()
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, file, {"format": "pt"})


def block_amaxes(weight):
    return torch.nn.functional.max_pool2d(weight.abs()[None], 128, ceil_mode=True)[0]


def spread_blocks(scales, weight):
    return torch.kron(scales, torch.ones(128, 128))[: weight.shape[0], : weight.shape[1]]


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def with_rounding(model, kind):
    """The model with the rounding that the format asks for. Only `fp8` rounds the inputs on a CPU."""

    def rounded(values, scales):
        return (values / scales).to(torch.float8_e4m3fn).float() * scales

    def row_scales(values):
        return values.abs().amax(-1, keepdim=True) / 448

    model = copy.deepcopy(model)
    for layer in model.model.layers.modules():
        if not isinstance(layer, torch.nn.Linear):
            continue
        weight = layer.weight.data
        if kind == "fp8":
            layer.weight.data = rounded(weight, row_scales(weight).bfloat16().float())
            layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0], row_scales(inputs[0])))
        else:
            layer.weight.data = rounded(weight, spread_blocks(block_amaxes(weight) / 448, weight))
    return model


def generate(octavo, name, *flags, **options):
    settings = ["--prompt", PROMPT, "--max-tokens", 12, "--temperature", 1, "--precision", "fp32"]
    return octavo.json("generate", "--model", name, *settings, *flags, **options)


@torch.no_grad()
def log_probabilities(model, ids):
    ids = torch.tensor(ids)
    return -torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1].float(), ids[1:], reduction="none")


def largest_error(result, reference):
    """Between the log-probabilities of a generation and those that a PyTorch model gives the same tokens."""
    with torch.no_grad():
        logits = reference(torch.tensor([result["prompt_ids"] + result["ids"]])).logits
    expected = logits[0, len(result["prompt_ids"]) - 1 : -1].log_softmax(-1)[range(len(result["ids"])), result["ids"]]
    return (torch.tensor(result["logprobs"]) - expected).abs().max().item()
