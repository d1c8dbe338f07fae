import functools
import json
import os
import random
import shutil
import subprocess
import tarfile
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OCTAVO_BUILD", ROOT / "build")).resolve()
SHARED_DATA = ROOT.parent / "shared/data"

# Checkpoints and chat templates hold the date. In this zone it is about noon, so no test sees the day change.
os.environ["TZ"] = f"MID{time.gmtime().tm_hour - 12:+}"
time.tzset()

# Only the `hub_model` fixture may reach the hub. To all else, and so to a mistyped name, there is just the cache.
# Workers inherit this process's environment, so the user's own choice travels under another name.
USERS_CHOICE = os.environ.setdefault("OCTAVO_TEST_USER_OFFLINE", os.environ.get("HF_HUB_OFFLINE", "0"))
USER_ENVIRONMENT = os.environ | {"HF_HUB_OFFLINE": USERS_CHOICE}
os.environ["HF_HUB_OFFLINE"] = "1"


class Octavo:
    """Runs the program as a user would."""

    program = BUILD / "octavo"

    def command(self, *args):
        return [str(self.program), *map(str, args)]

    def __call__(self, *args, input=None, check=True, **options):
        data = input.encode() if isinstance(input, str) else input or b""
        done = subprocess.run(self.command(*args), input=data, capture_output=True, timeout=900, **options)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def refuses(self, *args, status=2, **options):
        """The message of a command that must fail, and print no result."""
        done = self(*args, check=False, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr[done.stderr.index("error: ") :]


@pytest.fixture(scope="session")
def octavo(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield Octavo()


@functools.cache
def first_gpu():
    return next(entry for entry in Octavo().json("info")["devices"] if entry["device"] == "cuda")


def lack_gpu(reason):
    (pytest.fail if os.environ.get("OCTAVO_REQUIRE_GPU") == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not first_gpu()["available"]:
        lack_gpu(first_gpu()["reason"])
    return request.param


@pytest.fixture(scope="session")
def fp8_device(device):
    if device == "cuda" and not first_gpu()["precisions"]["fp8"]["supported"]:
        pytest.skip(first_gpu()["precisions"]["fp8"]["reason"])
    return device


@pytest.fixture
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def driver(tmp_path):
    """Runs a job of tests/driver, which leaves its files in `tmp_path`."""

    def run(mode, device, job):
        file = tmp_path / "job.json"
        file.write_text(json.dumps(job))
        done = subprocess.run([BUILD / "tests/test_driver", mode, device, file], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def sacrebleu():
    return pytest.importorskip("sacrebleu", reason="sacreBLEU is not installed on this machine")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    downloaded = (ROOT / ".deps/chromium").glob("*/*/*headless[-_]shell")
    places = ["chromium-headless-shell", *downloaded, "chromium", "google-chrome"]
    program = next(filter(None, map(shutil.which, places)), None)
    if program is None:
        pytest.skip("neither Chromium nor Chrome is installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def shared_data(tmp_path_factory):
    @functools.cache
    def unpack(name):
        archive = SHARED_DATA / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"the {name} data set is not on this machine")
        folder = tmp_path_factory.mktemp("data")
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data") if hasattr(tarfile, "data_filter") else tar.extractall(folder)
        return folder / name

    return unpack


@pytest.fixture(scope="session")
def hub_model(octavo):
    """Fetches a published model into the standard cache, where Octavo and transformers then find it by its name."""

    def is_served(name):
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        request = urllib.request.Request(f"{endpoint}/{name}/resolve/main/config.json", method="HEAD")
        try:
            urllib.request.urlopen(request, timeout=20).close()
        except OSError:
            return False
        return True

    @functools.cache
    def fetch(name):
        done = octavo("info", "--model", name, env=USER_ENVIRONMENT, check=False)
        if done.returncode != 0 and ("HF_HUB_OFFLINE" in done.stderr or not is_served(name)):
            pytest.skip(f"the hub does not serve {name} to this machine")
        assert done.returncode == 0, done.stderr
        return name

    return fetch


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder with train.txt and valid.txt: sentences of a small made-up grammar."""
    folder = tmp_path_factory.mktemp("corpus")
    rng = random.Random(0)
    parts = [
        ["The miller", "A sailor", "Her cousin", "The old heron", "Zoë"],
        ["counted", "carried", "painted", "forgot", "traded"],
        ["three", "seven", "twelve", "forty"],
        ["lanterns", "pears", "ropes", "letters", "kettles"],
        ["at dawn.", "by the weir.", "in the rain.", "for 5 €."],
    ]
    for name, lines in (("train.txt", 1500), ("valid.txt", 60)):
        text = "".join(" ".join(rng.choice(part) for part in parts) + "\n" for _ in range(lines))
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def small_run(corpus):
    """The flags of a quick run, less its length and its folder."""
    return ["train", "--model", "tiny", "--data", corpus / "train.txt", "--vocab", 320, "--batch", 4, "--seq", 32]
