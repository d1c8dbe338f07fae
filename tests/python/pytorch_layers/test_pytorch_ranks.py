"""Two processes of DDP, FSDP2 and tensor parallelism follow one. Each test gives both ranks a function to run."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import octavo.pytorch as te
from plain_layers import RECIPES, assert_close, distance, outcome, randomized
from workers import Workers

DELAYED = RECIPES["delayed"]


def start(rank, device, store):
    torch.set_num_threads(1)
    # NCCL takes two ranks on one GPU only as two hosts.
    os.environ.update(NCCL_HOSTID=str(rank), NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")
    if device == "cuda":
        torch.cuda.set_device(0)
    dist.init_process_group("nccl" if device == "cuda" else "gloo", f"file://{store}", rank=rank, world_size=2)


@pytest.fixture(scope="module")
def on_ranks(fp8_device, tmp_path_factory):
    def run(function, *given):
        if fp8_device == "cpu" and torch.__version__ < "2.7" and ("fsdp" in given or function is keep_no_weight):
            pytest.skip("this PyTorch's FSDP2 does not run on the CPU")
        return workers(function, fp8_device, *given)

    with Workers(2, start, lambda: (fp8_device, tmp_path_factory.mktemp("ranks") / "store")) as workers:
        yield run


def new_model(device, **options):
    torch.manual_seed(0)
    options = {"num_gqa_groups": 2, "hidden_dropout": 0, "attention_dropout": 0, "device": device} | options
    return randomized(torch.nn.Sequential(*(te.TransformerLayer(32, 48, 4, **options) for _ in range(2))))


def alone(recipe):
    recipe = copy.copy(recipe)
    recipe.reduce_amax = False
    return recipe


def follow_by_data(rank, device, wrapper, name):
    single, model = new_model(device), new_model(device)
    if wrapper == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        mesh = dist.device_mesh.init_device_mesh(device, (2,))
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
    for step in range(4):
        # The ranks' amaxes differ. Their largest is one process's, but for the factor of two in each rank's loss.
        x = (torch.randn(6, 4, 32) * torch.tensor([1, 1, 4, 4])[:, None]).to(device)
        if step == 0:
            x[:, :2] = x[:, 2:]  # calibration sees one rank's rows
        grads = []
        for module, rows, recipe in (
            (single, x, name and alone(RECIPES[name])),
            (model, x.chunk(2, 1)[rank], RECIPES.get(name)),
        ):
            with te.fp8_autocast(name is not None, fp8_recipe=recipe, fp8_group=dist.group.WORLD):
                y = module(rows)
            y.square().mean().backward()
            own = {
                key.removeprefix("module."): weight.grad
                for key, weight in module.named_parameters()
                if "key_bias" not in key
            }
            grads.append(
                {key: grad.full_tensor() if hasattr(grad, "full_tensor") else grad for key, grad in own.items()}
            )
            torch.optim.SGD(module.parameters(), 0.02).step()
            module.zero_grad()
        assert_close(grads[1], grads[0], 0.04 if name else 2e-5)
    states = [value.tolist() for key, value in model.state_dict().items() if key.endswith("_extra_state")]
    dist.all_gather_object(both := [None, None], states)
    assert both[0] == both[1]


@pytest.mark.parametrize("recipe", [None, "delayed"])
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_data_parallel_ranks_follow_one_process_and_share_their_scales(on_ranks, wrapper, recipe):
    assert on_ranks(follow_by_data, wrapper, recipe) == [None, None]


def keep_no_weight(rank, device, name):
    layer = te.Linear(256, 256, parameters_split=("a", "b"), device=device)
    model = torch.nn.Sequential(layer)
    for module in (layer, model):
        fully_shard(module, mesh=dist.device_mesh.init_device_mesh(device, (2,)))
    kept = []
    watched = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x)
    with watched, te.autocast(name is not None, recipe=RECIPES.get(name)):
        y = model(torch.randn(4, 256, device=device, requires_grad=True))
    assert sum(tensor.untyped_storage().nbytes() for tensor in kept) < 256 * 256 / 4
    y.sum().backward()


@pytest.mark.parametrize("recipe", [None, "delayed", "block"])
def test_under_fsdp_no_copy_of_a_weight_outlasts_the_forward_pass(on_ranks, recipe):
    assert on_ranks(keep_no_weight, recipe) == [None, None]


def share_of(name, whole, part, rank, gated):
    if not getattr(part, "tensor_model_parallel", False):
        return whole
    halves = whole.chunk(2 if gated and "fc1" in name else 1)
    return torch.cat([half.chunk(2, part.partition_dim)[rank] for half in halves])


def follow_by_tensor(rank, device, options, by_sequence, name):
    single, gated = new_model(device, **options), options.get("activation") == "swiglu"
    model = new_model(device, **options, tp_size=2, set_parallel_mode=True, sequence_parallel=by_sequence)
    parts = dict(model.named_parameters())
    for layer in model:
        layer.set_tensor_parallel_group(dist.group.WORLD)
    with torch.no_grad():
        for key, whole in single.named_parameters():
            parts[key].copy_(share_of(key, whole, parts[key], rank, gated))

    def own_rows(x):
        return x.chunk(2)[rank] if by_sequence else x

    def errors(module, x, take, recipe, exact):
        with te.autocast(recipe is not None, recipe=recipe):
            y = module(x := x.clone().requires_grad_())
        y.square().sum().backward()
        found = {"y": y, "x": x.grad} | {key: w.grad for key, w in module.named_parameters() if "key_bias" not in key}
        for key, weight in module.named_parameters():
            if getattr(weight, "sequence_parallel", False):
                dist.all_reduce(parts[key].grad)
        module.zero_grad()
        return {key: distance(value, take(key, exact[key])) for key, value in found.items()} if exact else found

    def share(key, whole):
        return share_of(key, whole, parts[key], rank, gated) if key in parts else own_rows(whole)

    for _ in range(2):
        x = torch.randn(10, 3, 32, device=device)
        exact = errors(single, x, None, None, None)
        ours = errors(model, own_rows(x), share, RECIPES.get(name), exact)
        own = errors(single, x, lambda _, whole: whole, name and alone(RECIPES[name]), exact)
        assert {key: gap for key, gap in ours.items() if not gap <= 2e-5 + 1.5 * max(own.values())} == {}
        assert name is None or ours["y"] > own["y"] / 2


@pytest.mark.parametrize("recipe", [None, "delayed"])
@pytest.mark.parametrize("by_sequence", [False, True])
@pytest.mark.parametrize("options", [{}, {"activation": "swiglu", "normalization": "RMSNorm", "fuse_qkv_params": True}])
def test_tensor_parallel_ranks_follow_one_process(on_ranks, options, by_sequence, recipe):
    assert on_ranks(follow_by_tensor, options, by_sequence, recipe) == [None, None]


def follow_with_linears(rank, device):
    torch.manual_seed(0)
    whole = randomized(torch.nn.Sequential(te.Linear(10, 12, device=device), te.Linear(12, 7, device=device)))
    shared = {"tp_group": dist.group.WORLD, "device": device}
    split = torch.nn.Sequential(
        te.Linear(10, 12, parallel_mode="column", **shared), te.Linear(12, 7, parallel_mode="row", **shared)
    )
    parts = dict(split.named_parameters())
    split.load_state_dict({key: share_of(key, w, parts[key], rank, False) for key, w in whole.named_parameters()})
    x = torch.randn(5, 10, device=device)
    expected = outcome(whole, dict(whole.named_parameters()), [x])
    expected = {key: share_of(key, value, parts.get(key), rank, False) for key, value in expected.items()}
    assert_close(outcome(split, parts, [x]), expected)

    with te.autocast(recipe=DELAYED):  # one rank has no rows, and both must come to each reduction
        y = whole(x[: 5 * rank])
    y.sum().backward()
    dist.all_gather_object(both := [None, None], whole[0].get_extra_state().tolist())
    assert both[0] == both[1] != te.Linear(10, 12).get_extra_state().tolist()


def test_column_and_row_layers_follow_one_process(on_ranks):
    assert on_ranks(follow_with_linears) == [None, None]


def train_fp8_weights(rank, device):
    torch.manual_seed(rank)
    with te.quantized_model_init():
        layer = te.LayerNormMLP(32, 48, device=device)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer, first = te.optimizers.FusedAdam(model.parameters(), 0.01), layer.fc1_weight.float().detach()
    for _ in range(3):
        with te.autocast(recipe=DELAYED):
            loss = model(torch.randn(5, 32, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert distance(layer.fc1_weight.float(), first) > 0.3
    return layer.fc1_weight.float().tolist()


def test_ddp_keeps_fp8_weights_alike(on_ranks):
    first, second = on_ranks(train_fp8_weights)
    assert first == second


def gather_and_scatter(rank, device):
    x = torch.full((2, 3), rank + 1.0, device=device, requires_grad=True)
    whole = te.ops.AllGather()(x)
    own = te.ops.Sequential(te.ops.ReduceScatter(), te.ops.AllReduce())(whole)
    own.sum().backward()
    return whole[:, 0].tolist(), own[:, 0].tolist(), x.grad[:, 0].tolist()


def test_the_collective_operations(on_ranks):
    assert on_ranks(gather_and_scatter) == [([1, 1, 2, 2], [6, 6], [2, 2])] * 2
