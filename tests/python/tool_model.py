"""A small model that has learnt a few conversations with tools by heart, as transformers renders them."""

import json

import torch
from transformers import AutoModelForCausalLM

from styles import llama
from tuning import make_tokenizer

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}"
    "{% for m in messages %}<|turn|>{{ m.role + '\\n' }}"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<|call|>{{ call.function | tojson }}<|/call|>{% endfor %}<|done|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>{{ 'assistant\\n' }}{% endif %}"
)
SCHEMA = {"type": "object", "properties": {"port": {}, "day": {}}}  # whose keys are not sorted
FUNCTIONS = [{"name": "tide", "parameters": SCHEMA}, {"name": "moon", "description": "Phase"}]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
CALLS = [("tide", '{"port": "Zoë", "day": 3}'), ("moon", "{}")]
GARBLED = '<|call|>{"name": "tide", "arguments": {"port": }}<|/call|>'


def user(text):
    return {"role": "user", "content": text}


def answer(content="", calls=(), **more):
    functions = [{"function": {"name": name, "arguments": json.loads(arguments)}} for name, arguments in calls]
    return {"role": "assistant", "content": content, "tool_calls": functions, **more}


RESULTS = {"tide": "4 m", "moon": "full"}
LOOP = [
    user("Sail?"),
    answer(calls=CALLS, reasoning_content="Ask both."),
    *({"role": "tool", "content": result} for result in RESULTS.values()),
    answer("Yes, at six."),
]
CHATS = [
    LOOP,
    [user("Hi"), answer("Ahoy.")],
    [user("Hi"), answer(calls=CALLS[1:])],
    [user("Hi"), answer(calls=CALLS[:1])],
    [user("Mumble"), answer(GARBLED)],
]
WEIGHTS = [1, 6, 2, 1, 1]  # so a greeting gets text unless a call is asked for, and then one of the moon


def train_tool_model(folder):
    """Returns its tokenizer."""
    tokenizer = make_tokenizer("bytes", f"{json.dumps(FUNCTIONS)} {GARBLED} assistant user tool\n" * 9)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|call|>", "<|/call|>"]})
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATE
    rows = [tokenizer.apply_chat_template(chat, tools=TOOLS, return_dict=False) for chat in CHATS]
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    weights = (ids[:, 1:] != 0) * torch.tensor(WEIGHTS)[:, None]
    torch.manual_seed(0)
    config = llama(64, 2, 1, 96, len(tokenizer), eos_token_id=1, max_position_embeddings=256)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 250)
    for _ in range(250):
        losses = torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.mT, ids[:, 1:], reduction="none")
        optimizer.zero_grad()
        (losses * weights).mean().backward()
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer
