"""Every model family in plain PyTorch, with FP8 linear layers. It shares no code with Octavo."""

import functools

import torch
import torch.nn.functional as F

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


class Scale:
    def __init__(self, dtype, job):
        self.dtype, self.length, self.margin = dtype, job["history"], job["margin"]
        self.is_current = job["recipe"] == "current"
        self.history, self.amax, self.multiplier = [], 0.0, None

    def fit(self, amax):
        self.multiplier = torch.tensor(torch.finfo(self.dtype).max * 2.0**-self.margin) / torch.tensor(amax)

    def cast(self, x):
        amax = x.abs().max().item()
        self.amax = max(self.amax, amax)
        if self.multiplier is None or self.is_current:
            self.fit(amax)
        largest = torch.finfo(self.dtype).max
        return (x * self.multiplier).clamp(-largest, largest).to(self.dtype), 1 / self.multiplier

    def update(self):
        self.history, self.amax = [self.amax, *self.history][: self.length], 0.0
        self.fit(max(self.history))


def exact_product(a, b):
    """a · bᵀ of two casts."""
    return (a[0].float() @ b[0].float().T) * (a[1] * b[1])


def tensor_core_product(a, b):
    """The same with the sums of the GPU, which keep fewer bits."""

    def on_gpu(x):
        return F.pad(x.view(torch.uint8), (0, -x.shape[1] % 16, 0, -x.shape[0] % 16)).contiguous().cuda().view(x.dtype)

    product = torch._scaled_mm(on_gpu(a[0]), on_gpu(b[0]).T, a[1].cuda(), b[1].cuda(), out_dtype=torch.float32)
    return product[: len(a[0]), : len(b[0])].cpu()


def flip(cast):
    return cast[0].T, cast[1]


def gated(activation, wide):
    gate, value = wide.chunk(2, 1)
    return activation(gate) * value


def capped(x, cap):
    return cap * torch.tanh(x / cap) if cap else x


class Fp8Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, scales, product):
        context.kept = scales[0].cast(x), scales[1].cast(weight), scales[2], product
        return product(*context.kept[:2])

    @staticmethod
    def backward(context, grad):
        x, weight, grad_scale, product = context.kept
        grad = grad_scale.cast(grad)
        return product(grad, flip(weight)), product(flip(grad), flip(x)), None, None


class GateOverFp8(torch.autograd.Function):
    """A gated activation and the linear layer after it, whose backward pass finds the former's inputs in FP8."""

    @staticmethod
    def forward(context, wide, weight, scales, product, activate):
        context.activate = activate
        codes, inverse = scales[3].cast(wide)
        cast_weight = scales[1].cast(weight)
        result = product(scales[0].cast(activate(wide)), cast_weight)
        context.kept = codes.float() * inverse, cast_weight, scales[0].multiplier, scales[2], product
        return result

    @staticmethod
    def backward(context, grad):
        wide, weight, multiplier, grad_scale, product = context.kept
        grad = grad_scale.cast(grad)
        activated, wide_grad = torch.autograd.functional.vjp(context.activate, wide, product(grad, flip(weight)))
        again = (activated * multiplier).clamp(-448, 448).to(E4M3), 1 / multiplier
        return wide_grad, product(flip(grad), flip(again)), None, None, None


def cast_blocks(x, height, parts=None):
    """The codes, and for each row the scale of each 128 columns. Blocks are `height` rows, and start anew in a part."""
    x = F.pad(x, (0, -x.shape[1] % 128)).unflatten(1, (-1, 128))
    bands = [band for part in x.split(parts or len(x)) for band in part.split(height)]
    amaxes = torch.cat([band.abs().amax((0, 2)).expand(len(band), -1) for band in bands])
    scales = torch.where(amaxes > 0, 2 ** (amaxes.double() / 448).log2().ceil(), 1).float()
    return (x / scales[..., None]).to(E4M3), scales


def block_product(a, b, product):
    one = torch.tensor(1.0)
    blocks = range(a[1].shape[1])
    return sum(product((a[0][:, k], one), (b[0][:, k], one)) * a[1][:, k, None] * b[1][:, k] for k in blocks)


class BlockProduct(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, parts, product):
        context.kept = x, weight, product
        return block_product(cast_blocks(x, 1), cast_blocks(weight, 128, parts), product)

    @staticmethod
    def backward(context, grad):
        x, weight, product = context.kept
        x_grad = block_product(cast_blocks(grad, 1), cast_blocks(weight.T, 128), product)
        return x_grad, block_product(cast_blocks(grad.T, 1), cast_blocks(x.T, 1), product), None, None


def lora_output(module, x):
    """What PEFT's wrapper of a linear layer adds to it, if this is one."""
    if not hasattr(module, "lora_A"):
        return x.new_zeros(len(x), getattr(module, "nf", None) or module.out_features)
    return module.lora_B["default"](module.lora_A["default"](x)) * module.scaling["default"]


class Emulation:
    """Runs on the parameters of a transformers model, and leaves its gradients there."""

    def __init__(self, model, job, device, in_bf16=()):
        self.model, self.job, self.scales, self.in_bf16 = model, job, {}, in_bf16
        self.product = tensor_core_product if device == "cuda" else exact_product

    def linear(self, name, x, weight, bias=None, parts=None):
        """`name` is "head", or the layer's number and the linear's within it."""
        if name in self.in_bf16 or not self.job["fp8_head" if name == "head" else "fp8_blocks"]:
            y = x @ weight.T
        elif self.job["recipe"] == "block":
            y = BlockProduct.apply(x, weight, parts, self.product)
        else:
            formats = E4M3, E4M3, E5M2 if self.job["hybrid"] else E4M3
            scales = self.scales.setdefault(name, [Scale(f, self.job) for f in formats])
            y = Fp8Product.apply(x, weight, scales, self.product)
        return y if bias is None else y + bias

    def fused(self, name, x, *modules):
        bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        weights = [module.weight for module in modules]
        y = self.linear(name, x, torch.cat(weights), bias, [len(weight) for weight in weights])
        return y + torch.cat([lora_output(module, x) for module in modules], 1)

    def down(self, name, wide, mlp):
        module, activate = mlp.down_proj, functools.partial(gated, mlp.act_fn)
        if not self.job.get("fp8_swiglu_inputs"):
            return self.fused(name, activate(wide), module)
        scales = self.scales.setdefault(name, [Scale(f, self.job) for f in (E4M3, E4M3, E5M2, E4M3)])
        y = GateOverFp8.apply(wide, module.weight, scales, self.product, activate)
        return y if module.bias is None else y + module.bias

    def update_scales(self):
        for scales in self.scales.values():
            for scale in scales:
                scale.update()

    def attend(self, q, k, v, positions, scale=None, window=None):
        """Each is [tokens, heads, size]."""
        rows = torch.arange(len(positions))
        visible = (rows <= rows[:, None]) & (rows >= (rows - positions)[:, None])
        if window:
            visible &= rows > rows[:, None] - window
        k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[2] ** -0.5)
        scores = capped(scores, getattr(self.model.config, "attn_logit_softcapping", None))
        return torch.einsum("hqk,khd->qhd", scores.masked_fill(~visible, -torch.inf).softmax(-1), v).flatten(1)

    def norms(self, layer):
        """Before and after the attention, and before and after the MLP."""
        none = torch.nn.Identity()
        if not hasattr(layer, "post_feedforward_layernorm"):
            return layer.input_layernorm, none, layer.post_attention_layernorm, none
        names = "input", "post_attention", "pre_feedforward", "post_feedforward"
        return (getattr(layer, f"{name}_layernorm", none) for name in names)

    def llama(self, tokens, positions):
        body, config = self.model.model, self.model.config
        x = body.embed_tokens(tokens) * getattr(config, "embedding_multiplier", 1)
        share = getattr(config, "residual_multiplier", 1)

        def turn(t, layer):
            kind = [config.layer_types[layer]] if config.model_type == "gemma3_text" else []
            cos, sin = (table[0, :, None] for table in body.rotary_emb(t, positions[None], *kind))
            low, high = t.chunk(2, -1)
            return t * cos + torch.cat((-high, low), -1) * sin

        for i, layer in enumerate(body.layers):
            attention, mlp = layer.self_attn, layer.mlp
            before_attention, after_attention, before_mlp, after_mlp = self.norms(layer)
            qkv = self.fused((i, 0), before_attention(x), attention.q_proj, attention.k_proj, attention.v_proj)
            heads = config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads
            q, k, v = qkv.unflatten(1, (-1, attention.head_dim)).split(heads, 1)
            if config.model_type == "olmo2":
                q, k = attention.q_norm(q.flatten(1)).view_as(q), attention.k_norm(k.flatten(1)).view_as(k)
            elif hasattr(attention, "q_norm"):
                q, k = attention.q_norm(q), attention.k_norm(k)
            if getattr(attention, "use_rope", True):
                q, k = turn(q, i), turn(k, i)
            window = getattr(attention, "sliding_window", getattr(config, "sliding_window", None))
            mixed = self.attend(q, k, v, positions, attention.scaling, window)
            x = x + share * after_attention(self.fused((i, 1), mixed, attention.o_proj))
            wide = self.fused((i, 2), before_mlp(x), mlp.gate_proj, mlp.up_proj)
            x = x + share * after_mlp(self.down((i, 3), wide, mlp))
        return body.norm(x)

    def gpt2(self, tokens, positions):
        def conv(name, x, module):
            return self.linear(name, x, module.weight.T, module.bias) + lora_output(module, x)

        body = self.model.transformer
        x = body.wte(tokens) + body.wpe(positions)
        for i, layer in enumerate(body.h):
            qkv = conv((i, 0), layer.ln_1(x), layer.attn.c_attn).unflatten(1, (3, self.model.config.n_head, -1))
            x = x + conv((i, 1), self.attend(*qkv.unbind(1), positions), layer.attn.c_proj)
            wide = conv((i, 2), layer.ln_2(x), layer.mlp.c_fc)
            x = x + conv((i, 3), F.gelu(wide, approximate="tanh"), layer.mlp.c_proj)
        return body.ln_f(x)

    def loss_sum(self, batch):
        tokens, targets, weights = (torch.tensor(batch[key]) for key in ("tokens", "targets", "weights"))
        positions = torch.cat([torch.arange(length) for length in batch["lengths"]])
        hidden = (self.gpt2 if self.model.config.model_type == "gpt2" else self.llama)(tokens, positions)
        counted = weights != 0
        logits = self.linear("head", hidden[counted], self.model.lm_head.weight)
        logits = logits / getattr(self.model.config, "logits_scaling", 1)
        logits = capped(logits, getattr(self.model.config, "final_logit_softcapping", None))
        return F.cross_entropy(logits, targets[counted], reduction="none") @ weights[counted]
