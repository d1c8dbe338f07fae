"""Jobs on several ranks, and small models whose layers two or four of them can split."""

import contextlib
import os
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, HYV3Config, Qwen3Config

from objectives import TEXT
from styles import NO_TOKENS, gpt2, llama
from tuning import make_tokenizer

os.environ.update(OCTAVO_SHARE_GPU="1", OMPI_MCA_orte_execute_quiet="1")

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 21}
# No vocabulary divides evenly.
SPLITTABLE = {
    "llama": llama(64, 8, 4, 96, 341, attention_bias=True, mlp_bias=True, max_position_embeddings=256),
    "qwen3": llama(48, 4, 2, 64, 343, Qwen3Config, head_dim=32, tie_word_embeddings=True, max_position_embeddings=256),
    "gpt2": gpt2(64, 2, 128, 341),
    # A dense layer and two mixtures. Each of four ranks has fewer experts than a token chooses.
    "mixture": HYV3Config(
        hidden_size=40, num_hidden_layers=3, intermediate_size=48, vocab_size=341, **HEADS, **EXPERTS, **NO_TOKENS
    ),
}


def layout(data=1, tensor=1, zero=0, experts=1):
    """`experts` are among the data-parallel ranks."""
    split = ["--expert-parallel", experts] if experts > 1 else ["--tensor-parallel", tensor]
    return ["--gpus", data * tensor, *split, *(["--zero", zero] if zero else [])]


def splittable_model(style, folder, seed=0):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(SPLITTABLE[style], dtype=torch.float32)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(float(weight.dim() == 1 and name.endswith("weight")), 0.12)
    model.config.eos_token_id = model.generation_config.eos_token_id = 1
    model.save_pretrained(folder)
    make_tokenizer("bytes", TEXT).save_pretrained(folder)
    return folder


def tensors_in(folder, name="model"):
    return {key: value for file in folder.glob(f"{name}*.safetensors") for key, value in load_file(file).items()}


def rank_processes(launcher):
    """The process ids of the ranks under a process of the test's own, in their order."""
    found, parents = {}, [launcher.pid]
    for parent in parents:
        with contextlib.suppress(OSError):
            for task in Path(f"/proc/{parent}/task").iterdir():
                parents += map(int, (task / "children").read_text().split())
            for entry in Path(f"/proc/{parent}/environ").read_bytes().split(b"\0"):
                if entry.startswith(b"OMPI_COMM_WORLD_RANK="):
                    found[int(entry.partition(b"=")[2])] = parent
    return [found[rank] for rank in sorted(found)]
