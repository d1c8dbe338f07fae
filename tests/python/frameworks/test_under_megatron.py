"""Megatron-Core's GPT on two ranks follows the same model in Megatron's own plain PyTorch layers."""

import functools
import gc
import zlib
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import cuda_on_cpu
import framework_runs
from framework_runs import STEPS, assert_follows, whole_and_resumed

LAYOUTS = {
    "data": [],
    "tensor": ["--tensor=2"],
    "sequence": ["--tensor=2", "--sequence-parallel"],
    "pipeline": ["--pipeline=2"],
}
EXPERTS = {"num_moe_experts": 4, "add_bias_linear": False, "moe_router_load_balancing_type": "aux_loss"}
EXPERTS |= {"moe_aux_loss_coeff": 0.01, "moe_token_dispatcher_type": "alltoall"}


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    with framework_runs.workers(2, tmp_path_factory) as workers:
        yield workers


@functools.cache
def script():
    """With weights and data that do not depend on the layout."""
    cuda_on_cpu.install()
    import with_megatron
    from megatron.core.dist_checkpointing import ShardedTensor

    new_model, batch = with_megatron.new_model, with_megatron.toy.batch

    @torch.no_grad()
    def start_weights(model):
        for shard in model.module.sharded_state_dict().values():
            if isinstance(shard, ShardedTensor):
                key = shard.key.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")  # as the plain layers do
                generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
                is_gain = "norm" in shard.key and shard.key.endswith("weight")
                whole = torch.randn(shard.global_shape, generator=generator) * 0.05 + is_gain
                sizes = (1,) * shard.prepend_axis_num + shard.local_shape
                part = tuple(slice(first, first + size) for first, size in zip(shard.global_offset, sizes, strict=True))
                shard.data.copy_(whole[part].view(shard.local_shape))
        return model

    with_megatron.new_model = lambda *args, **changes: start_weights(new_model(*args, **changes))
    with_megatron.toy.batch = lambda step, _: batch(step)
    return with_megatron


def run(*args, **options):
    script()
    done = framework_runs.run("megatron", *args, **options)
    # Megatron leaves most of its groups, and each has threads that poll.
    for group in set(dist.distributed_c10d._world.pg_map) - {dist.group.WORLD}:
        dist.destroy_process_group(group)
    gc.collect()
    return done


def run_once(_, folder, flags, changes, spec=None):
    """`spec` has further arguments for the layers' spec, or is "local" for the layers without Transformer Engine."""
    own = script().get_gpt_layer_with_transformer_engine_spec
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec

    make = (
        (lambda experts, **_: get_gpt_layer_local_spec(experts))
        if spec == "local"
        else functools.partial(own, **spec or {})
    )
    with (
        mock.patch.object(script(), "get_gpt_layer_with_transformer_engine_spec", make),
        mock.patch.object(script().dist_checkpointing, "save"),
    ):
        return run(folder, *flags, **changes)


def run_and_resume(_, folder, flags, changes):
    return whole_and_resumed(run, folder, *flags, **changes)


@pytest.fixture(scope="module")
def plain(on_ranks, tmp_path_factory):
    @functools.cache
    def run_plain(**changes):
        return on_ranks(run_once, tmp_path_factory.mktemp("plain"), ["--fp32"], changes, "local")[-1]

    return run_plain


@pytest.mark.parametrize("layout", LAYOUTS)
def test_without_fp8_it_computes_the_same(on_ranks, plain, layout, tmp_path):
    ours = on_ranks(run_once, tmp_path, ["--fp32", *LAYOUTS[layout]], {})[-1]
    assert ours.losses == pytest.approx(plain().losses, rel=1e-4)


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        *((layout, "--recipe=delayed") for layout in LAYOUTS),
        ("sequence", "--recipe=tensorwise"),
        ("pipeline", "--recipe=blockwise"),
        *(("data", f"--recipe={recipe} --fp8-weights") for recipe in ("delayed", "tensorwise", "blockwise")),
    ],
)
def test_an_unchanged_script_trains_in_fp8_and_resumes(on_ranks, plain, layout, flags, tmp_path):
    fp8, resumed = on_ranks(run_and_resume, tmp_path, [*flags.split(), *LAYOUTS[layout]], {})[-1]
    assert_follows(fp8, plain(), 8 if layout == "pipeline" else 16)  # of two micro-batches
    assert resumed == fp8.losses[STEPS // 2 :]


@pytest.mark.parametrize(
    ("changes", "spec"),
    [
        ({"apply_rope_fusion": True}, {}),
        ({"cross_entropy_loss_fusion": True, "cross_entropy_fusion_impl": "te"}, {}),
        ({}, {"use_te_op_fuser": True}),
    ],
)
def test_the_fused_options_compute_the_same(on_ranks, plain, changes, spec, tmp_path):
    ours = on_ranks(run_once, tmp_path, ["--fp32", *LAYOUTS["sequence"]], changes, spec)[-1]
    assert ours.losses == pytest.approx(plain().losses, rel=1e-3)  # Transformer Engine's GELU is the tanh kind


@pytest.mark.parametrize("recipe", ["delayed", "tensorwise"])
def test_recomputation_changes_no_loss(on_ranks, recipe, tmp_path):
    flags = [f"--recipe={recipe}", *LAYOUTS["sequence"]]
    changes = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    kept, recomputed = (on_ranks(run_once, tmp_path / str(len(given)), flags, given)[-1] for given in ({}, changes))
    assert recomputed.forward_gemms == 2 * kept.forward_gemms
    assert recomputed.losses == kept.losses


def test_experts_on_two_ranks(on_ranks, plain, tmp_path):
    fused = EXPERTS | {"expert_model_parallel_size": 2, "moe_router_fusion": True, "moe_permute_fusion": True}
    expected = plain(**EXPERTS).losses
    assert on_ranks(run_once, tmp_path / "fp32", ["--fp32"], fused)[-1].losses == pytest.approx(expected, rel=1e-4)
    fp8, resumed = on_ranks(run_and_resume, tmp_path, ["--recipe=tensorwise"], fused)[-1]
    assert fp8.backward_gemms > STEPS * 8  # those of attention
    assert fp8.losses == pytest.approx(expected, rel=0.03, abs=0.03)
    assert resumed == fp8.losses[STEPS // 2 :]
