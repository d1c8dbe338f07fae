"""report.html in a headless browser, and the event files in TensorBoard's own reader."""

import json
import math
import shutil

import pytest

from conftest import ROOT
from model_tools import edit_json
from runs import health, metrics
from serving import MARKUP

FIXTURE = ROOT / "tests/fixtures/comparison-v1"


@pytest.fixture
def show(browser):
    """Opens a report, which must need nothing else and fit the window."""

    def open_page(file, width=1200):
        page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("console", lambda note: problems.append(note.text))
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        page.goto(file.as_uri())
        assert problems == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return open_page


@pytest.mark.parametrize("width", [1200, 380])
def test_the_verdict_comes_first_and_markup_stays_text(octavo, show, tmp_path, width):
    hostile = f'</div></td><script>document.title="x"</script><img src=x> &amp; {MARKUP}'
    rows = tmp_path / "<b>rows.jsonl"
    rows.write_text("".join(json.dumps({"prompt": f"{hostile} {i}", "completion": hostile}) + "\n" for i in range(8)))
    out = tmp_path / '<i>"out'
    flags = [
        "--data",
        rows,
        "--valid-split",
        2,
        "--vocab",
        330,
        "--seq",
        128,
        "--batch",
        1,
        "--steps",
        6,
        "--margin",
        30,
    ]
    assert (
        octavo("compare", "--model", "tiny", *flags, "--seeds", 2, "--no-repeat", "--out", out, check=False).returncode
        == 3
    )
    page = show(out / "report.html", width)
    assert page.inner_text("h1") == "Verdict: fail"
    assert page.locator("h1").bounding_box()["y"] < 100
    assert "Try --margin 0." in page.inner_text("header")
    titles = [
        "Criteria",
        "The guard",
        "Curves",
        "FP8 health",
        "Results, speed and memory",
        "Outputs",
        "Versions and settings",
    ]
    assert page.locator("h2").all_inner_texts() == titles
    assert page.locator(".sample").all_inner_texts()[1] == hostile
    assert page.locator("script, img, .sample *, pre *").count() == 0
    assert str(rows) in page.text_content("main")
    assert page.locator(".band").count() == 2


def test_a_stored_comparison_is_drawn_again(octavo, show, tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "copy")
    assert octavo.json("report", folder)["verdict"] == "inconclusive"
    assert show(folder / "report.html").locator("figure").count() == 8
    assert "has finished its 4 steps" in octavo("report", folder / "runs/delayed-seed-0").stdout
    edit_json(folder / "report.json", charts=[{"title": 1}])
    assert "damaged" in octavo.refuses("report", folder)
    edit_json(folder / "report.json", format_version=2)
    assert "update Octavo" in octavo.refuses("report", folder)


def test_an_unfinished_run_is_drawn(octavo, small_run, show, tmp_path):
    octavo(*small_run, "--steps", 50, "--stop-at", 7, "--margin", 30, "--out", tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')
    octavo("report", tmp_path)
    text = show(tmp_path / "report.html").inner_text("main")
    assert "The run was stopped at step 7 of 50. The guard has raised 1 alarm." in text
    assert "Back to step 0, and on with --recipe" in text
    assert "is no page" in octavo.refuses("report", tmp_path, "--out", tmp_path / "run.toml")
    assert "neither a run nor a comparison" in octavo.refuses("report", tmp_path / "checkpoints")


def test_a_million_steps_make_a_small_page_that_keeps_a_spike(octavo, show, tmp_path):
    with (tmp_path / "metrics.jsonl").open("w") as log:
        for step in range(1, 1_000_001):
            norm = 999 if step == 654_321 else 1
            log.write(f'{{"step":{step},"loss":{2 + math.sin(step) + 1e3 / (step + 99):.4f},"grad_norm":{norm}}}\n')
    layers = {f"layers.{block}.{part}": 0.05 for block in range(126) for part in ("attention", "mlp")}
    (tmp_path / "health.jsonl").write_text(
        "".join(json.dumps({"step": 1000 * i, "layers": layers}) + "\n" for i in range(1, 1001))
    )
    report = octavo.json("report", tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert max(report["charts"][1]["lines"][0]["values"]) == 999
    assert report["runs"][0]["spikes"] == 1
    assert show(tmp_path / "report.html").locator("figure").count() == 4


def test_tensorboard_reads_the_events_and_forgets_abandoned_steps(octavo, small_run, corpus, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    flags = [
        *small_run,
        "--valid",
        corpus / "valid.txt",
        "--steps",
        12,
        "--save-every",
        4,
        "--health-every",
        3,
        "--resume",
        "--out",
        tmp_path,
    ]
    octavo(*flags, "--stop-at", 7)
    shutil.rmtree(tmp_path / "checkpoints/step-7")
    octavo(*flags, "--lr", 5e-3)
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("loss", "lr", "grad_norm", "tokens_per_second", "valid_loss"):
        logged = {line["step"]: line[name] for line in metrics(tmp_path) if name in line}
        assert [(event.step, event.value) for event in events.Scalars(name)] == [
            (step, pytest.approx(value)) for step, value in logged.items()
        ]
    errors = [line["layers"]["layers.1.mlp"] for line in health(tmp_path)]
    assert [event.value for event in events.Scalars("fp8_error/layers.1.mlp")] == pytest.approx(errors, rel=1e-3)


def test_stored_records_of_version_1_are_taken_up(octavo, small_run, tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "copy")
    flags = ["--data", "train.txt", "--valid", "valid.txt", "--vocab", 300, "--seq", 16, "--batch", 2, "--steps", 4]
    octavo(
        "compare", "--model", "tiny", *flags, "--seeds", 1, "--no-repeat", "--device", "cpu", "--out", ".", cwd=folder
    )
    assert (folder / "comparison.json").read_text() == (FIXTURE / "comparison.json").read_text()

    flags = [*small_run, "--steps", 2, "--device", "cpu", "--resume", "--out", tmp_path / "run"]
    octavo(*flags, "--stop-at", 1)
    shutil.copy(FIXTURE.parent / "events-v1.jsonl", tmp_path / "run/events.jsonl")
    assert octavo.json(*flags)["guard"] == "--recipe block"
