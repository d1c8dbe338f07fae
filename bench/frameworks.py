"""A pre-training step under a framework, in BF16 and with its FP8 switch, with Octavo in Transformer Engine's place.

PYTHONPATH=python python3 bench/frameworks.py accelerate|megatron SHAPE [--seconds 5]

Accelerate trains transformers' model, and Megatron-Core its own GPT with its own optimizer and its fusions of RoPE, the
MLP and the loss. It prints JSON for each.
"""

import argparse
import gc
import json
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import octavo.pytorch as te
from torch_baseline import steady_seconds
from training_step import PRESETS, Step

Run = Callable[[], Tensor]


def random_rows(step: Step, device: torch.device | str) -> Tensor:
    return torch.randint(step.shape.vocabulary, (step.micro_batches, step.rows, step.length), device=device)


def under_accelerate(step: Step, fp8: bool) -> Run:
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState
    from transformers import AutoConfig, AutoModelForCausalLM

    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(mixed_precision="fp8" if fp8 else "bf16")
    with accelerator.device:
        config = AutoConfig.for_model(**step.shape.config(), use_cache=False)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call, unused-ignore]
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True))

    def run() -> Tensor:
        for ids in random_rows(step, accelerator.device):
            loss: Tensor = model(ids, labels=ids).loss
            accelerator.backward(loss / step.micro_batches)
        accelerator.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return run


def under_megatron(step: Step, fp8: bool) -> Run:
    from megatron.core import distributed, parallel_state, tensor_parallel
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
    from megatron.core.pipeline_parallel import get_forward_backward_func
    from megatron.core.transformer import TransformerConfig

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(init_method=f"file://{tempfile.mkdtemp()}/store", rank=0, world_size=1)
        parallel_state.initialize_model_parallel()
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    shape, precision = step.shape, {"bf16": True, "params_dtype": torch.bfloat16}
    config = TransformerConfig(
        num_layers=shape.layers,
        hidden_size=shape.hidden_size,
        num_attention_heads=shape.heads,
        num_query_groups=shape.kv_heads,
        ffn_hidden_size=shape.mlp,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        bias_activation_fusion=True,
        apply_rope_fusion=True,
        cross_entropy_loss_fusion=True,
        cross_entropy_fusion_impl="te",
        add_bias_linear=False,
        normalization="RMSNorm",
        hidden_dropout=0,
        attention_dropout=0,
        fp8="hybrid" if fp8 else None,
        fp8_amax_history_len=16,
        finalize_model_grads_func=distributed.finalize_model_grads,
        **precision,
    )
    layer = get_gpt_layer_with_transformer_engine_spec(use_te_op_fuser=True)
    gpt = GPTModel(config, layer, shape.vocabulary, step.length, position_embedding_type="rope").cuda()
    model = distributed.DistributedDataParallel(config, distributed.DistributedDataParallelConfig(), gpt)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-4, **precision), [model])

    def forward(batches: Iterator[Tensor], model: Any) -> tuple[Tensor, Any]:
        ids = next(batches)
        return model(ids, None, None, labels=ids.roll(-1, 1)), lambda own: (own.mean(), {"loss": own.mean().detach()})

    def run() -> Tensor:
        model.zero_grad_buffer()
        optimizer.zero_grad()
        sizes = {"num_microbatches": step.micro_batches, "seq_length": step.length, "micro_batch_size": step.rows}
        rows = iter(random_rows(step, "cuda"))
        reports = get_forward_backward_func()(forward_step_func=forward, data_iterator=rows, model=model, **sizes)
        optimizer.step()
        loss: Tensor = reports[-1]["loss"]
        return loss

    return run


FRAMEWORKS = {"accelerate": under_accelerate, "megatron": under_megatron}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("shape", choices=PRESETS)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    te.replace_transformer_engine()
    step = PRESETS[options.shape]
    for precision in ("bf16", "fp8"):
        seconds = steady_seconds(FRAMEWORKS[options.framework](step, precision == "fp8"), options.seconds)
        print(
            json.dumps({"precision": precision, "step_ms": seconds * 1e3, "tokens_per_second": step.tokens / seconds})
        )
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
