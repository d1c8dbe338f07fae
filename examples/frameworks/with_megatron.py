"""Megatron-Core's GPT in FP8, with its own optimizer and its sharded checkpoints. Megatron needs a GPU for each rank.

python -m octavo.pytorch -m torch.distributed.run --nproc-per-node 2 \\
    examples/frameworks/with_megatron.py --out runs/megatron --tensor 2 --sequence-parallel
"""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import torch
import toy
from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig


def new_model(options: argparse.Namespace, **changes: Any) -> Any:
    dtype = torch.float32 if options.fp32 else torch.bfloat16
    config = TransformerConfig(
        num_layers=2,
        hidden_size=toy.WIDTH,
        num_attention_heads=4,
        hidden_dropout=0,
        attention_dropout=0,
        bf16=not options.fp32,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        fp8=None if options.fp32 else "e4m3" if options.recipe == "blockwise" else "hybrid",
        fp8_recipe=options.recipe,
        fp8_amax_history_len=16,
        fp8_amax_compute_algo="max",
        fp8_param=options.fp8_weights and not options.fp32,
        tensor_model_parallel_size=options.tensor,
        pipeline_model_parallel_size=options.pipeline,
        sequence_parallel=options.sequence_parallel,
        finalize_model_grads_func=finalize_model_grads,
        **changes,
    )
    model = GPTModel(
        config,
        get_gpt_layer_with_transformer_engine_spec(config.num_moe_experts, moe_grouped_gemm=True),
        toy.VOCABULARY,
        toy.LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        position_embedding_type="rope",
    )
    ddp = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True, use_distributed_optimizer=True, fp8_param_gather=config.fp8_param
    )
    return DistributedDataParallel(config, ddp, model.cuda())


def forward_step(batches: Iterator[torch.Tensor], model: Any) -> tuple[torch.Tensor, Any]:
    ids = next(batches).cuda()
    output = model(ids, None, None, labels=(ids + 1) % toy.VOCABULARY)
    return output, lambda losses: (losses.mean(), {"loss": losses.mean().item()})


def main(argv: list[str] | None = None, **changes: Any) -> list[float]:
    """`changes` are further fields of the TransformerConfig. Only the last pipeline stage has losses."""
    parser = toy.parser(__doc__)
    parser.add_argument("--recipe", choices=("delayed", "tensorwise", "blockwise"), default="delayed")
    parser.add_argument("--fp8-weights", action="store_true", help="hold and gather the weights in FP8")
    parser.add_argument("--tensor", type=int, default=1, help="tensor-parallel ranks")
    parser.add_argument("--pipeline", type=int, default=1, help="pipeline stages")
    parser.add_argument("--sequence-parallel", action="store_true")
    options = parser.parse_args(argv)
    if not torch.distributed.is_initialized():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group()
    experts = changes.get("expert_model_parallel_size", 1)
    parallel_state.initialize_model_parallel(options.tensor, options.pipeline, expert_model_parallel_size=experts)
    tensor_parallel.model_parallel_cuda_manual_seed(0)

    model = new_model(options, **changes)
    settings = {"bf16": model.config.bf16, "params_dtype": model.config.params_dtype, "fp8_recipe": options.recipe}
    optimizer = get_megatron_optimizer(
        OptimizerConfig(lr=toy.RATE, use_distributed_optimizer=True, **settings), [model]
    )

    def sharded_state(step: int, is_loading: bool) -> dict[str, Any]:
        metadata = {"distrib_optim_sharding_type": "dp_reshardable"}
        state = {"model": model.module.sharded_state_dict(), "step": step}
        return state | {"optimizer": optimizer.sharded_state_dict(state, is_loading=is_loading, metadata=metadata)}

    first, losses = 0, []
    if saved := sorted(options.out.glob("step-*")):
        state = dist_checkpointing.load(sharded_state(0, is_loading=True), str(saved[-1]))
        model.module.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]
    for step in range(first, options.steps):
        model.zero_grad_buffer()
        optimizer.zero_grad()
        reports = get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=iter(toy.batch(step, parallel_state.get_data_parallel_rank()).chunk(2)),
            model=model,
            num_microbatches=2,
            seq_length=toy.LENGTH,
            micro_batch_size=toy.BATCH // 2,
            forward_only=False,
        )
        optimizer.step()
        losses += [sum(report["loss"] for report in reports) / 2] if reports else []
    if first < options.steps:
        (folder := options.out / f"step-{options.steps:06}").mkdir(parents=True, exist_ok=True)
        dist_checkpointing.save(sharded_state(options.steps, is_loading=False), str(folder))
    parallel_state.destroy_model_parallel()
    return losses


if __name__ == "__main__":
    toy.show(main())
