"""Puts the results beside their limits and their peers, as JSON or as Markdown."""

from dataclasses import asdict
from typing import Any

from .results import Results
from .row import Row

FLOOR = 1.4  # over its peer, for a training row of this hidden size or more:
FLOOR_SIZE = 1024
WORST = 5
COLUMNS = ["row", "load", "tokens a second", "share of the limit", "peer", "its tokens a second", "ratio"]

Entry = dict[str, Any]


def entry_of(row: Row, results: Results) -> Entry:
    own, peer, ceilings = results.figures(row, "octavo"), results.figures(row, "peer"), results.ceilings
    rate, peer_rate = own.get("tokens_per_second"), peer.get("tokens_per_second")
    limit = ceilings and 1 / sum(map(ceilings.seconds_for, row.work()))
    return {
        "name": row.name,
        "load": row.describe(),
        "shape": asdict(row.shape),
        "tokens_per_second": rate,
        "limit_tokens_per_second": limit,
        "share_of_limit": rate and limit and rate / limit,
        "peer": row.peer_name,
        "peer_tokens_per_second": peer_rate,
        "ratio": rate and peer_rate and rate / peer_rate,
        "has_floor": row.trains and row.peer_name is not None and row.shape.hidden_size >= FLOOR_SIZE,
        "figures": {"octavo": own, "peer": peer},
    }


def make_report(rows: list[Row], results: Results) -> dict[str, Any]:
    entries = [entry_of(row, results) for row in rows]

    def ranked(key: str, among: list[Entry]) -> list[Entry]:
        return sorted((entry for entry in among if entry[key] is not None), key=lambda entry: entry[key])

    floored = [entry for entry in entries if entry["has_floor"]]
    return {
        "seed": results.seed,
        "ceilings": results.ceilings and asdict(results.ceilings),
        "rows": entries,
        "furthest_from_limit": [entry["name"] for entry in ranked("share_of_limit", entries)[:WORST]],
        "under_floor": [entry["name"] for entry in ranked("ratio", floored) if entry["ratio"] < FLOOR],
        "not_compared": [entry["name"] for entry in floored if entry["ratio"] is None],
        "failed": [entry["name"] for entry in entries if any("error" in side for side in entry["figures"].values())],
    }


def table_line(entry: Entry) -> str:
    def cell(key: str, form: str, side: str | None = None) -> str:
        if entry[key] is not None:
            return form.format(entry[key])
        return "failed" if side and "error" in entry["figures"][side] else ""

    cells = [f"`{entry['name']}`", entry["load"], cell("tokens_per_second", "{:,.0f}", "octavo")]
    cells += [cell("share_of_limit", "{:.0%}"), cell("peer", "{}"), cell("peer_tokens_per_second", "{:,.0f}", "peer")]
    return f"| {' | '.join([*cells, cell('ratio', '{:.2f}×')])} |"


def describe_shape(shape: dict[str, Any]) -> str:
    sizes = "{layers} layers, hidden size {hidden_size:,}, {heads} / {kv_heads} heads of {head_size}, MLP {mlp:,}"
    return f"`{{model_type}}`, {sizes}, vocabulary {{vocabulary:,}}".format(**shape)


def as_markdown(report: dict[str, Any]) -> str:
    entries = {entry["name"]: entry for entry in report["rows"]}

    def listed(names: list[str], key: str, form: str) -> str:
        return ", ".join(f"`{name}` ({form.format(entries[name][key])})" for name in names) or "none"

    lines = [f"| {' | '.join(COLUMNS)} |", "| --- " * len(COLUMNS) + "|", *map(table_line, entries.values()), ""]
    lines += [f"- `{name}`: {describe_shape(entry['shape'])}." for name, entry in entries.items() if "/seed-" in name]
    if ceilings := report["ceilings"]:
        rates = "{fp8_tflops:,.4g} TFLOP/s in FP8, {bf16_tflops:,.3g} in BF16, and {terabytes_per_second:.3g} TB/s"
        lines.append(f"- {ceilings['device']} sustains {rates.format(**ceilings)}.")
    lines.append(f"- Furthest from the limit: {listed(report['furthest_from_limit'], 'share_of_limit', '{:.0%}')}.")
    floored, lacking = sum(entry["has_floor"] for entry in entries.values()), len(report["not_compared"])
    lines.append(
        f"- Of {floored} training rows of hidden size {FLOOR_SIZE:,} or more, {floored - lacking} are compared with"
        f" their peer. Under {FLOOR}×: {listed(report['under_floor'], 'ratio', '{:.2f}×')}."
    )
    if report["failed"]:
        lines.append(f"- Failed: {', '.join(f'`{name}`' for name in report['failed'])}.")
    return "\n".join(lines)
