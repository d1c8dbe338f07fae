"""DeepSpeed's ZeRO on two ranks."""

import functools

import pytest
import torch

import framework_runs
import octavo.pytorch as te
from framework_runs import STEPS, assert_follows, gemms, whole_and_resumed
from plain_layers import RECIPES, distance


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    with framework_runs.workers(2, tmp_path_factory) as workers:
        yield workers


def deepspeed_on_gloo():
    """Or it would first compile collectives of its own."""
    import deepspeed

    deepspeed.comm.torch.build_shm_op = lambda: None
    return deepspeed


def three_runs(_, folder, *flags):
    deepspeed_on_gloo()
    run = functools.partial(framework_runs.run, "deepspeed")
    return run(folder / "fp32", "--fp32", *flags), *whole_and_resumed(run, folder, *flags)


@pytest.mark.parametrize("flags", ["--stage=1", "--stage=2", "--stage=3", "--stage=3 --zero-init"])
def test_an_unchanged_script_trains_in_fp8_and_resumes(on_ranks, flags, tmp_path):
    for fp32, fp8, resumed in on_ranks(three_runs, tmp_path, *flags.split()):
        assert_follows(fp8, fp32, 8)
        assert resumed == fp8.losses[STEPS // 2 :]


def convert_after_sharding(_):
    import transformers

    deepspeed = deepspeed_on_gloo()
    zero = {"stage": 3, "stage3_param_persistence_threshold": 0}
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero, "zero_allow_untested_optimizer": True}

    def new_model():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.GELU(), transformers.Conv1D(16, 48))

    with deepspeed.zero.Init(config_dict_or_path=config):
        sharded = new_model()
    whole = new_model()
    with deepspeed.zero.GatheredParameters(list(sharded.parameters())):
        whole.load_state_dict(sharded.state_dict())
    for model in (sharded, whole):
        assert te.convert(model, recipe=RECIPES["current"]) == te.Conversion(("0", "2"), {})
    assert (sharded[2].in_features, sharded[2].out_features) == (48, 16)
    engine, *_ = deepspeed.initialize(
        model=sharded, optimizer=torch.optim.SGD(sharded.parameters(), 1), config=config | {"gradient_clipping": 0}
    )
    optimizer = torch.optim.SGD(whole.parameters(), 1)
    gemms.clear()
    for x in torch.randn(4, 4, 32):
        ours, expected = engine(x), whole(x)
        assert distance(ours, expected) < 1e-5
        engine.backward(ours.square().mean())
        engine.step()
        expected.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert gemms == {"forward": 16, "backward": 16}


def test_a_model_is_converted_after_zero_init(on_ranks):
    on_ranks(convert_after_sharding)
