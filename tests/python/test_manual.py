"""The examples of the README and of the Python pages run as they are written, on small stand-ins for their files."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from conftest import BUILD, ROOT
from serving import Server, chat_model
from tuning import write_rows


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def home(corpus, tmp_path):
    lines = (corpus / "train.txt").read_text().splitlines(keepends=True)
    texts = {"books/a.txt": lines[:400], "held-out/b.txt": lines[400:460], "train.en": lines[:60], "news.en": lines[:2]}
    for name, text in (texts | {"train.de": [line.upper() for line in lines[:60]]}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(text))
    chats = [[{"role": "user", "content": f"Is it {n}?"}, {"role": "assistant", "content": "No."}] for n in range(130)]
    write_rows(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    chat_model(tmp_path / "Qwen/Qwen3-0.6B")
    (tmp_path / "build").symlink_to(BUILD)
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
    program = "".join(f"exec({script!r}, {{}})\n" for script in scripts)
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run([sys.executable, "-c", program], cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"converted \d+ linear layers", done.stdout)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        titles = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
