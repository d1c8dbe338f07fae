"""Watching a run, and reading what it leaves behind."""

import json
import subprocess
import time


def read_log(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def metrics(run):
    return read_log(run / "metrics.jsonl")


def health(run):
    return read_log(run / "health.jsonl")


def alarms(run):
    return [event for event in read_log(run / "events.jsonl") if event["event"] == "alarm"]


def curve(run):
    """The metrics that do not depend on the clock."""
    return [{key: line[key] for key in line.keys() - {"tokens_per_second", "tflops"}} for line in metrics(run)]


def weights(run):
    return (run / "model/model.safetensors").read_bytes()


def saved_steps(run):
    """Checkpoints are written in the background, so one may appear many steps after its line in the log."""
    return sorted(int(path.name.removeprefix("step-")) for path in (run / "checkpoints").glob("step-*"))


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lines_logged(run):
    file = run / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def start(octavo, *args, launcher=()):
    return subprocess.Popen(
        [*launcher, *octavo.command(*args)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_for(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.001)
