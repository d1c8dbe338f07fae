"""The examples of the README, the tutorials and the Python pages run, on small stand-ins for their files."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from conftest import BUILD, ROOT
from pages import blocks, fenced
from serving import Server, chat_model
from tuning import write_rows

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
ADDRESS = "http://127.0.0.1:8000"  # the pages' server; the tests' own takes a free port


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!http)([^)\s#]*)#?([^)\s]*)\)", page.read_text())
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def run(command, home):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "no_proxy": "127.0.0.1"}
    shell = isinstance(command, str)
    done = subprocess.run(command, shell=shell, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def run_python(program, home):
    return run([sys.executable, "-c", program], home)


def follow(tutorial, octavo, home):
    """Runs a tutorial's commands and its Python in order, and yields each with its output."""
    with contextlib.ExitStack() as stack:
        server = None
        for language, block in fenced(f"docs/tutorials/{tutorial}.md"):
            assert server or ADDRESS not in block
            text = block.replace(ADDRESS, server.url) if server else block
            if language == "python":
                yield text, run_python(text, home)
            for command in text.replace("\\\n", "").splitlines() if language == "sh" else []:
                words = shlex.split(command, comments=True)
                if words[1] == "serve":
                    server = stack.enter_context(Server(octavo, home / words[3], *words[4:]))
                elif words[0] != "curl" or shutil.which("curl"):
                    yield command, run(command + " --json" * (words[1] in ("eval", "score")), home)


def outputs_of(start, steps):
    return [output for command, output in steps if command.startswith(start)]


@pytest.fixture
def home(corpus, tmp_path):
    lines = (corpus / "train.txt").read_text().splitlines(keepends=True)
    texts = {"books/a.txt": lines[:400], "held-out/b.txt": lines[400:460], "train.en": lines[:60], "news.en": lines[:2]}
    for name, text in (texts | {"train.de": [line.upper() for line in lines[:60]]}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(text))
    chats = [[{"role": "user", "content": f"Is it {n}?"}, {"role": "assistant", "content": "No."}] for n in range(130)]
    write_rows(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    (tmp_path / "terms.csv").write_text("weir,Wehr\n")
    manual = pytest.importorskip("docx").Document()
    manual.add_paragraph(lines[0].strip())
    manual.save(tmp_path / "manual.docx")
    chat_model(tmp_path / "Qwen/Qwen3-0.6B")
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_the_examples_run(octavo, home):
    commands = [line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("build/")]
    assert len(commands) >= 10
    for command in commands:
        words = shlex.split(command, comments=True)
        if words[1] == "serve":
            with Server(octavo, home / words[3], *words[4:]) as server:
                assert server.ready["model"] == "en-de"
            continue
        done = subprocess.run(
            command.replace("--model small", "--model tiny"), shell=True, cwd=home, capture_output=True
        )
        assert done.returncode in ((0, 3) if words[1] == "compare" else (0,)), (command, done.stderr.decode())
    assert len((home / "news.de").read_text().splitlines()) == 2
    assert all((home / name).exists() for name in ("runs/pilot/report.html", "chat-fp8/config.json"))

    scripts = [block for page in ("README.md", "docs/python.md", "docs/pytorch.md") for block in blocks(page, "python")]
    assert len(scripts) >= 4
    output = run_python("".join(f"exec({script!r}, {{}})\n" for script in scripts), home)
    assert re.search(r"converted \d+ linear layers", output)


def test_the_fine_tuning_tutorial(octavo, home):
    pytest.importorskip("openai")
    with (home / "chats.jsonl").open("a") as chats:
        chats.write(blocks("docs/tutorials/fine-tune.md", "json")[0])
    steps = list(follow("fine-tune", octavo, home))
    before, after = (json.loads(output) for output in outputs_of("build/octavo eval", steps))
    assert before["examples"] == after["examples"] == 50
    assert after["loss"] < before["loss"]
    assert outputs_of("import openai", steps)
    made = ("runs/assistant/adapter", "runs/assistant/model", "runs/assistant/report.html", "assistant-fp8/config.json")
    assert all((home / name).exists() for name in made)


def test_the_translator_tutorial(octavo, home):
    pytest.importorskip("deepl")
    steps = list(follow("translator", octavo, home))
    scores = outputs_of(("build/octavo score", "build/octavo eval"), steps)
    assert [json.loads(output)["chrf"] > 80 for output in scores] == [True, True]
    answers = outputs_of(("curl", "import deepl"), steps)
    assert answers
    assert all("verkaufte" in answer for answer in answers)


def test_the_pytorch_tutorial(tmp_path):
    script = "".join(blocks("docs/tutorials/pytorch.md", "python"))
    output = run_python(
        script + "assert 0 < abs(fp8_loss / baseline_loss - 1) < 0.05, fp8_loss\nprint(conversion)", tmp_path
    )
    assert "converted 2 linear layers, and skipped 1" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists(), file
        titles = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_the_index_lists_every_page(index):
    assert set(ROOT.glob("docs/**/*.md")) - {ROOT / index} <= {file for file, _ in links(ROOT / index)}
