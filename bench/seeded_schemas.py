"""Random JSON schemas of the kinds that applications send."""

import random
from typing import Any

Schema = dict[str, Any]

NAMES = ["id", "name", "city", "tags", "price", "is_open", "größe", "a b", 'say "hi"', "items", "type", "path/to"]
PATTERNS = [r"^[A-Z]{2}-\d{3}$", r"^(red|green|blue)+$", r"^\w+@\w+\.org$", r"^.{2,5}$", r"^[^ ]{1,4} \S[\^-~]$"]
FORMATS = ["date", "uuid", "ipv4", "email"]


def _leaf(rng: random.Random) -> Schema:
    low = rng.randint(-500, 500)
    leaves: list[Schema] = [
        {"type": "string"},
        {"type": "string", "minLength": rng.randint(0, 3), "maxLength": rng.randint(3, 40)},
        {"type": "string", "pattern": rng.choice(PATTERNS)},
        {"type": "string", "format": rng.choice(FORMATS)},
        {"type": "integer"},
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + rng.randint(1, 2000)},
        {"type": "number"},
        {"type": "number", "minimum": low / 4, "maximum": low / 4 + rng.randint(1, 90) / 8},
        {"type": "boolean"},
        {"type": ["string", "null"]},
        {"enum": rng.sample([*NAMES, 3, None, True, 2.5, "line\nbreak", "back\\slash"], rng.randint(1, 6))},
        {"const": rng.choice(NAMES)},
    ]
    return rng.choice(leaves)


def _object(rng: random.Random, depth: int) -> Schema:
    names = rng.sample(NAMES, rng.randint(1, 5))
    return {
        "type": "object",
        "properties": {name: _value(rng, depth - 1) for name in names},
        "required": [name for name in names if rng.random() < 0.7],
        "additionalProperties": rng.random() < 0.1,
    }


def _value(rng: random.Random, depth: int) -> Schema:
    kind = rng.random() if depth > 0 else 1
    if kind < 0.15:
        return _object(rng, depth)
    if kind < 0.3:
        return {"type": "array", "items": _value(rng, depth - 1), "minItems": rng.randint(0, 2), "maxItems": 4}
    if kind < 0.38:
        return {"anyOf": [_value(rng, depth - 1), _leaf(rng)]}
    return {"$ref": "#/$defs/node"} if kind < 0.43 else _leaf(rng)


def seeded_schema(seed: int) -> Schema:
    rng = random.Random(seed)
    link = {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}
    node = {"type": "object", "properties": {"value": _leaf(rng), "next": link}, "required": ["value", "next"]}
    return _object(rng, 3) | {"$defs": {"node": node}}
