"""Reading what a run leaves behind."""

import json


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def curve(run):
    """The metrics that do not depend on the clock."""
    return [{key: line[key] for key in line.keys() - {"tokens_per_second", "tflops"}} for line in metrics(run)]


def weights(run):
    return (run / "model/model.safetensors").read_bytes()


def saved_steps(run):
    return sorted(int(path.name.removeprefix("step-")) for path in (run / "checkpoints").glob("step-*"))


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
