"""The program in a hostile place: closed streams, a limit on memory, and a file system without flock."""

import os
import resource
import subprocess
import sys

import pytest

import flockless
from conftest import ROOT
from runs import lines_logged, metrics, read_log, wait_for

PACKAGE = {"PYTHONPATH": str(ROOT / "python")}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "a.en").write_text("one\ntwo\nthree\n")
    (folder / "a.de").write_text("eins\nzwei\ndrei\n")
    return ["--source", folder / "a.en", "--target", folder / "a.de", "--device", "cpu"]


@pytest.fixture(scope="module")
def train(pairs):
    return ["train", "--model", "tiny", *pairs, "--vocab", 260, "--seq", 48, "--batch", 2]


@pytest.fixture(scope="module")
def translator(octavo, train, tmp_path_factory):
    out = tmp_path_factory.mktemp("translator")
    octavo(*train, "--steps", 60, "--lr", 0.003, "--out", out)
    return out


@pytest.mark.parametrize("closed", [(2,), (1, 2), (0, 1, 2)])
def test_nothing_that_is_printed_lands_in_a_file(octavo, train, pairs, translator, tmp_path, closed):
    def close():
        for stream in closed:
            os.close(stream)

    run = tmp_path / "run"
    octavo(*train, "--steps", 3, "--out", run, preexec_fn=close)
    assert [line["step"] for line in metrics(run)] == [1, 2, 3]
    assert read_log(run / "events.jsonl")
    assert (run / ".lock").read_bytes() == b""
    octavo("eval", "--model", translator, *pairs, "--save-translations", tmp_path / "out.de", preexec_fn=close)
    assert (tmp_path / "out.de").read_text() == "eins\nzwei\ndrei\n"


def limited(kibibytes, kind=resource.RLIMIT_AS):
    def limit():
        resource.setrlimit(kind, (kibibytes << 10, kibibytes << 10))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # which ends a spin

    return limit


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["-v", "-d"])
@pytest.mark.parametrize("kibibytes", [250_000, 300_000, 450_000])
def test_too_low_a_limit_on_memory_is_named(octavo, train, translator, tmp_path, kind, kibibytes):
    if os.cpu_count() < 2:
        pytest.skip("one thread needs less")
    options = {"preexec_fn": limited(kibibytes, kind), "env": os.environ | {"OMP_NUM_THREADS": "2"}, "status": 1}
    assert "ulimit" in octavo.refuses(*train, "--steps", 1, "--out", tmp_path / "run", **options)
    assert "ulimit" in octavo.refuses("translate", "--model", translator, "--device", "cpu", input="two\n", **options)


def test_under_a_limit_that_suffices_the_commands_work(octavo, train, translator, tmp_path):
    options = {"preexec_fn": limited(1_200_000), "env": os.environ | {"OMP_NUM_THREADS": "2"}}
    assert octavo.json(*train, "--steps", 2, "--out", tmp_path / "run", **options)["finished"]
    assert octavo("translate", "--model", translator, "--device", "cpu", input="two\n", **options).stdout == "zwei\n"


def test_the_python_package_names_too_low_a_limit():
    command = [sys.executable, "-c", "import octavo; octavo.Model('./absent')"]
    done = subprocess.run(
        command, env=os.environ | PACKAGE, preexec_fn=limited(200_000), capture_output=True, text=True
    )
    assert "ulimit -v" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("kind", flockless.BODIES)
def test_without_flock_a_folder_still_has_one_run_at_a_time(octavo, train, tmp_path, kind):
    options = {"env": flockless.environment(kind, tmp_path)}
    run = tmp_path / "run"
    flags = [*train, "--steps", 10**6, "--resume", "--out", run, "--cache", tmp_path / "cache"]
    with subprocess.Popen(octavo.command(*flags), stderr=subprocess.DEVNULL, **options) as process:
        try:
            wait_for(process, lambda: lines_logged(run) >= 1)
            assert process.poll() is None
            assert "another run is using" in octavo.refuses(*flags, "--stop-at", 2, **options)
        finally:
            process.kill()
    assert octavo.json(*flags, "--stop-at", 2, **options)["steps"] == 2
    assert [path.name for path in run.glob(".*")] == [".lock"]


@pytest.mark.parametrize("kind", flockless.BODIES)
def test_without_flock_jobs_share_one_token_cache(octavo, small_run, tmp_path, kind):
    command = octavo.command(*small_run, "--dry-run", "--json", "--cache", tmp_path / "cache")
    options = {"env": flockless.environment(kind, tmp_path), "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen(command, **options) for _ in range(3)]
    assert len({job.communicate()[0] for job in jobs}) == 1
    assert [job.returncode for job in jobs] == [0, 0, 0]
