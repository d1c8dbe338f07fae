"""Small random mixtures of experts, and their experts in FP8 in plain PyTorch."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GraniteMoeConfig, HYV3Config, MixtralConfig, Qwen3MoeConfig

from emulation import E4M3, E5M2, BlockProduct, flip, gated
from model_tools import byte_tokenizer, log_probabilities
from octavo import Model
from runs import metrics
from steps import ROWS, run_ours
from styles import MULTIPLIERS, NO_TOKENS, llama, new_model
from tuning import write_rows


def mixture(family, hidden_size=48, mlp=40, **more):
    return llama(hidden_size, 4, 2, mlp, 257, family, **NO_TOKENS, **more)


HY = {"head_dim": 16, "moe_intermediate_size": 24, "num_experts": 7, "num_experts_per_tok": 3, "num_shared_experts": 2}
MIXTURES = {
    "qwen3": mixture(
        Qwen3MoeConfig, moe_intermediate_size=32, num_experts=8, num_experts_per_tok=2, norm_topk_prob=True
    ),
    # It has more experts than a batch has choices, does not renormalize, and ends in a dense layer.
    "qwen3-odd": mixture(
        Qwen3MoeConfig, 40, moe_intermediate_size=11, num_experts=67, num_experts_per_tok=2, mlp_only_layers=[1]
    ),
    "mixtral": mixture(MixtralConfig, num_local_experts=4, sliding_window=7),
    "granite": mixture(GraniteMoeConfig, mlp=21, num_local_experts=5, tie_word_embeddings=True, **MULTIPLIERS),
    "hy": mixture(HYV3Config, **HY),
}
# Each expert is whole blocks of 128.
WIDE = mixture(Qwen3MoeConfig, 128, moe_intermediate_size=128, num_experts=4, num_experts_per_tok=2)
ONE_BATCH = ROWS[0], [[13, 13]]
PROMPT = "The old heron painted forty kettles."
IDS = torch.randint(256, (4, 24), generator=torch.Generator().manual_seed(0))
BIAS = "model.layers.1.mlp.expert_bias"

each_mixture = pytest.mark.parametrize("family", MIXTURES)


def random_mixture(config, seed=0):
    torch.manual_seed(seed)
    model = new_model(copy.deepcopy(config), 0.12)
    model.set_experts_implementation("eager")  # the others take no odd sizes
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
    return model


def load(folder, dtype=torch.float32):
    options = {"dtype": dtype, "experts_implementation": "eager", "output_loading_info": True}
    model, report = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not any(report.values())
    return model.eval()


def saved_fixture(tmp_path_factory):
    @functools.cache
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        random_mixture((MIXTURES | {"wide": WIDE})[family]).save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
        return folder

    return save


def train_fixture(octavo, tmp_path):
    """Every step is on all of IDS."""
    rows = write_rows(tmp_path / "ids.jsonl", [{"input_ids": row} for row in IDS.tolist()])

    def run(model, out, *flags, runner=octavo):
        job = ["--data", rows, "--seq", 23, "--global-batch", 4, "--warmup", 0, "--lr", 1e-3, "--schedule", "constant"]
        done = runner("train", "--model", model, *job, *flags, "--out", tmp_path / out)
        return tmp_path / out if runner is octavo else done

    return run


def losses(run):
    return [line["loss"] for line in metrics(run)]


def served(folder, **options):
    with Model(folder, **options) as model:
        return model.generate(PROMPT, max_tokens=1, prompt_logprobs=True)


def assert_is_served_as(folder, device, reference):
    done = served(folder, device=device, precision="fp32")
    assert done.prompt_logprobs == pytest.approx(log_probabilities(reference, done.prompt_ids).tolist(), abs=2e-4)


def loss_sum_at_once(model, batch):
    tokens, targets, shares = (torch.tensor(batch[key]) for key in ("tokens", "targets", "weights"))
    logits = model(tokens.view(len(batch["lengths"]), -1)).logits
    return F.cross_entropy(logits.flatten(0, 1), targets, reduction="none") @ shares


def codes_and_scale(x, dtype, dims=None):
    multiplier = torch.finfo(dtype).max / x.abs().amax(dims, keepdim=True)
    return (x * multiplier).to(dtype), 1 / multiplier


def part(cast, index):
    """Of the rows of a matrix with one scale, or of a stack with a scale for each matrix."""
    codes, scale = cast
    return codes[index], (scale[index] if codes.dim() == 3 else scale).reshape(())


class GroupedProduct(torch.autograd.Function):
    """With one scale for all the rows, and one for each expert's weight."""

    @staticmethod
    def forward(context, x, stack, experts, product):
        out = x.new_zeros(len(x), stack.shape[1])
        x, stack = codes_and_scale(x, E4M3), codes_and_scale(stack, E4M3, (1, 2))
        context.kept = x, stack, experts, product
        for expert in experts.unique():
            out[experts == expert] = product(part(x, experts == expert), part(stack, expert))
        return out

    @staticmethod
    def backward(context, grad):
        x, stack, experts, product = context.kept
        grad, x_grad, stack_grad = codes_and_scale(grad, E5M2), torch.zeros(x[0].shape), torch.zeros(stack[0].shape)
        for expert in experts.unique():
            own = experts == expert
            x_grad[own] = product(part(grad, own), flip(part(stack, expert)))
            stack_grad[expert] = product(flip(part(grad, own)), flip(part(x, own)))
        return x_grad, stack_grad, None, None


def in_blocks(x, stack, experts, product):
    out = x.new_zeros(len(x), stack.shape[1])
    for expert in experts.unique():
        out[experts == expert] = BlockProduct.apply(x[experts == expert], stack[expert], None, product)
    return out


def emulated_experts(module, grouped, product, x, chosen, shares):
    experts, shares = chosen.flatten(), shares.reshape(-1, 1)
    activated = gated(F.silu, grouped(x.repeat_interleave(chosen.shape[1], 0), module.gate_up_proj, experts, product))
    # A weight's gradient is taken before the last GEMM, so that the experts' outputs need not be kept.
    out = grouped(activated * (shares / shares.detach()), module.down_proj, experts, product) * shares.detach()
    return out.unflatten(0, chosen.shape).sum(1)


def ours_fixture(driver, tmp_path):
    """Runs a job. transformers reads the gradients as a model, since it holds experts otherwise than it saves them."""

    def run(model, job, device):
        model.save_pretrained(tmp_path / "model")
        result = run_ours(driver, tmp_path, job, device)
        save_file(result["moments"], tmp_path / "model/model.safetensors", {"format": "pt"})
        return result | {
            "moments": {name: w.detach().clone() for name, w in load(tmp_path / "model").named_parameters()}
        }

    return run
