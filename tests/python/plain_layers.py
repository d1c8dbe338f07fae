"""Transformer Engine's layers in plain PyTorch, on parameters of their names. It shares no code with Octavo."""

import torch
import torch.nn.functional as F

import emulation
from octavo.common import recipe

FULL = dict.fromkeys(["fp8_gemm_fprop", "fp8_gemm_dgrad", "fp8_gemm_wgrad"], recipe.MMParams())
RECIPES = {
    "delayed": recipe.DelayedScaling(amax_history_len=2, margin=1, **FULL),
    "current": recipe.Float8CurrentScaling(**FULL),
    "block": recipe.Float8BlockScaling(),
}
ACTIVATIONS = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "qgelu": lambda x: x * (1.702 * x).sigmoid(),
    "relu": F.relu,
    "srelu": lambda x: F.relu(x) ** 2,
    "silu": F.silu,
}
GATES = {"geglu": "gelu", "qgeglu": "qgelu", "reglu": "relu", "sreglu": "srelu", "swiglu": "silu"}


def randomized(layer):
    with torch.no_grad():
        for name, weight in layer.named_parameters():
            is_gain = weight.dim() == 1 and name.endswith("weight")
            weight.copy_(torch.randn(weight.shape) * (0.2 if weight.dim() == 1 else weight.shape[1] ** -0.5) + is_gain)
    return layer


def distance(ours, expected):
    ours, expected = ours.detach().cpu().double(), expected.detach().cpu().double()
    assert ours.shape == expected.shape
    return float((ours - expected).norm() / expected.norm().clamp(min=1e-30))


def outcome(run, parameters, inputs, seed=0):
    """The outputs, and all gradients, by name. Those of the keys' biases are zero but for rounding."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = run(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    draw = torch.Generator().manual_seed(seed)
    sum((y * torch.randn(y.shape, generator=draw).bfloat16().to(y)).sum() for y in outputs).backward()
    found = {f"output {index}": y for index, y in enumerate(outputs)}
    found |= {f"input {index}": x.grad for index, x in enumerate(inputs)}
    for name, weight in parameters.items():
        found[name], weight.grad = weight.grad, None
    return {name: value for name, value in found.items() if "key_bias" not in name and value is not None}


def distances(ours, expected):
    assert ours.keys() == expected.keys()
    return {name: distance(ours[name], expected[name]) for name in expected}


def assert_close(ours, expected, tolerance=2e-5):
    far = {name: gap for name, gap in distances(ours, expected).items() if not gap <= tolerance}
    assert not far, far


def attention(q, k, v, hidden, scale=None, bias=0):
    """On bshd. `hidden` broadcasts to [batch, heads, queries, keys]."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[-1] ** -0.5) + bias
    weights = scores.masked_fill(hidden, -1e30).softmax(-1).masked_fill(hidden, 0)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)


def future(queries, keys=None):
    return torch.ones(queries, keys or queries, dtype=torch.bool).triu(1)


def turned(x, positions, size, interleaved=False):
    """On bshd, as complex numbers."""
    angles = positions[:, None, None] * 10000.0 ** (-torch.arange(0, size, 2) / size)
    pairs = x[..., :size].unflatten(-1, (-1, 2)) if interleaved else x[..., :size].unflatten(-1, (2, -1)).mT
    pairs = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.polar(torch.ones(1), angles))
    return torch.cat(((pairs if interleaved else pairs.mT).flatten(-2), x[..., size:]), -1)


class Plain:
    """Has FP32 copies of a layer's parameters, on the CPU. `options` are the arguments that made that layer."""

    def __init__(self, layer, options, recipe_name=None, device="cpu"):
        self.parameters = {name: w.detach().cpu().float().requires_grad_() for name, w in layer.named_parameters()}
        self.options, self.recipe_name, self.scales = options, recipe_name, {}
        self.product = emulation.tensor_core_product if device == "cuda" else emulation.exact_product

    def update(self):
        for scales in self.scales.values():
            for scale in scales:
                scale.update()

    def linear(self, x, prefix, parts=("",), adds_bias=True):
        weight = torch.cat([self.parameters[f"{prefix}{part}weight"] for part in parts])
        rows = x.reshape(-1, x.shape[-1])
        if self.recipe_name is None:
            y = rows @ weight.T
        elif self.recipe_name == "block":
            y = emulation.BlockProduct.apply(rows, weight, None, self.product)
        else:
            job = {"history": 2, "margin": int(self.recipe_name == "delayed"), "recipe": self.recipe_name}
            scales = [emulation.Scale(dtype, job) for dtype in (emulation.E4M3, emulation.E4M3, emulation.E5M2)]
            y = emulation.Fp8Product.apply(rows, weight, self.scales.setdefault(prefix, scales), self.product)
        if self.options.get("bias", True) and adds_bias:
            y = y + torch.cat([self.parameters[f"{prefix}{part}bias"] for part in parts])
        return y.view(*x.shape[:-1], -1)

    def norm(self, x, prefix, eps=1e-5):
        gain = self.parameters[prefix + "weight"] + self.options.get("zero_centered_gamma", False)
        if prefix + "bias" not in self.parameters:
            return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * gain
        return F.layer_norm(x, gain.shape, gain, self.parameters[prefix + "bias"], eps)

    def mlp(self, x, prefix="", adds_bias=True):
        """Gives the norm's output too."""
        normalized, name = self.norm(x, prefix + "layer_norm_"), self.options.get("activation", "gelu")
        wide = self.linear(normalized, prefix + "fc1_")
        if name in GATES:
            gate, value = wide.chunk(2, -1)
            return self.linear(ACTIVATIONS[GATES[name]](gate) * value, prefix + "fc2_", adds_bias=adds_bias), normalized
        return self.linear(ACTIVATIONS[name](wide), prefix + "fc2_", adds_bias=adds_bias), normalized

    def heads(self, x, prefix, names, counts):
        if not self.options.get("fuse_qkv_params"):
            y = self.linear(x, prefix, [name + "_" for name in names])
        else:
            y = self.linear(x, prefix)
        y = y.unflatten(-1, (sum(counts), -1))
        if not self.options.get("fuse_qkv_params") or not self.options.get("qkv_weight_interleaved", True):
            return y.split(counts, 2)
        owners = torch.tensor(
            [part for part, count in enumerate(counts) for _ in range(count // counts[-1])] * counts[-1]
        )
        return [y[:, :, owners == part] for part in range(len(counts))]

    def multi_head(self, x, prefix, hidden, positions=None, encoded=None):
        """On bshd. Gives the norm's output too."""
        queries = self.options["num_attention_heads"]
        keys = self.options.get("num_gqa_groups", queries)
        entrance = prefix + ("layernorm_qkv." if encoded is None else "layernorm_query.")
        has_norm = entrance + "layer_norm_weight" in self.parameters
        x = self.norm(x, entrance + "layer_norm_") if has_norm else x
        if encoded is None:
            q, k, v = self.heads(
                x, entrance if has_norm else prefix + "qkv.", ["query", "key", "value"], [queries, keys, keys]
            )
        else:
            (q,) = self.heads(x, entrance, ["query"], [queries])
            k, v = self.heads(encoded, prefix + "key_value.", ["key", "value"], [keys, keys])
        if self.options.get("qk_norm_type"):
            q, k = self.norm(q, prefix + "q_norm.", 1e-6), self.norm(k, prefix + "k_norm.", 1e-6)
        if positions is not None:
            interleaved = self.options.get("rotary_pos_interleaved", False)
            q, k = (turned(one, positions, one.shape[-1], interleaved) for one in (q, k))
        return self.linear(attention(q, k, v, hidden), prefix + "proj."), x

    def transformer(self, x, hidden, positions=None, encoded=None, hidden_encoded=None):
        """On bshd."""

        def added(x, branch):
            return branch[0] + (branch[1] if self.options.get("apply_residual_connection_post_layernorm") else x)

        attended = self.multi_head(x, "self_attention.", hidden, positions)
        if self.options.get("parallel_attention_mlp"):
            return x + attended[0] + self.mlp(x, "layernorm_mlp.")[0]
        x = added(x, attended)
        if encoded is not None:
            x = added(x, self.multi_head(x, "inter_attention.", hidden_encoded, encoded=encoded))
        x = added(x, self.mlp(x, "layernorm_mlp."))
        return self.norm(x, "layernorm.") if self.options.get("output_layernorm") else x
