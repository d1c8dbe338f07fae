"""Models by hub name, against a mock hub and huggingface_hub's own use of the cache."""

import hashlib
import json
import os
import subprocess
import threading
import time
from email.utils import formatdate

import huggingface_hub
import pytest
import torch
from safetensors.torch import save

import flockless
from mock_hub import serving_hub
from model_tools import byte_tokenizer, generate, save_random_model
from runs import start, wait_for
from styles import STYLES

NAME = "owner/model"
WEIGHTS = "model.safetensors"
SECRET = "hf_not_a_real_token"


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    save_random_model(STYLES["llama"], folder)
    return folder


@pytest.fixture(scope="module")
def expected(octavo, source):
    return generate(octavo, source)


@pytest.fixture
def hub(source, tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path) as mock:
        mock.commit = mock.publish(NAME, files_of(source))
        yield mock


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub"


@pytest.fixture
def blob(source, cache):
    return cache / "models--owner--model/blobs" / hashlib.sha256((source / WEIGHTS).read_bytes()).hexdigest()


def offsets(hub):
    return [request.offset for request in hub.downloads() if request.file == WEIGHTS]


def test_only_the_needed_files_are_fetched_and_only_once(octavo, hub, expected, tmp_path):
    save_random_model(STYLES["llama"], tmp_path / "shards", max_shard_size="100KB")
    needed = files_of(tmp_path / "shards")
    hub.publish(NAME, needed | dict.fromkeys(["pytorch_model.bin", "consolidated.safetensors", "README.md"], b"?"))
    done = octavo("tokenize", "--model", NAME, "--json", input="Zoë")
    assert json.loads(done.stdout)["ids"] == byte_tokenizer()("Zoë").input_ids
    assert f"Downloading {NAME}/tokenizer.json" in done.stderr
    assert all(request.file.startswith(("tokenizer", "chat_template")) for request in hub.downloads())
    assert generate(octavo, NAME) == expected
    assert sorted(request.file for request in hub.downloads()) == sorted(needed)
    hub.requests.clear()
    assert generate(octavo, NAME) == expected
    assert [request.method for request in hub.requests] == ["HEAD"]


def test_a_tokenizer_in_the_older_files(octavo, hub, source, expected, tmp_path):
    files = {name: data for name, data in files_of(source).items() if name != "tokenizer.json"}
    files["vocab.json"] = json.dumps(byte_tokenizer().get_vocab()).encode()
    files["merges.txt"] = b"#version: 0.2\n"
    files["tokenizer_config.json"] = b'{"tokenizer_class": "GPT2Tokenizer"}'
    hub.publish(NAME, files)
    octavo("export", "--model", NAME, "--out", tmp_path / "out")
    assert generate(octavo, NAME) == generate(octavo, tmp_path / "out") == expected


def test_huggingface_hub_reads_our_cache(octavo, hub, source, cache):
    octavo("info", "--model", NAME)
    for name, data in files_of(source).items():
        path = huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, local_files_only=True)
        assert (cache / path).read_bytes() == data
    absent = huggingface_hub.try_to_load_from_cache(NAME, "hf_quant_config.json", cache_dir=cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(cache)
    assert (scan.warnings, [list(repo.refs) for repo in scan.repos]) == ([], [["main"]])


def test_a_file_in_a_subfolder_is_linked(octavo, hub, source, cache):
    name = "additional_chat_templates/tool_use.jinja"
    commit = hub.publish(NAME, files_of(source) | {name: b"tools"})
    octavo("tokenize", "--model", NAME, input="a")
    assert (cache / "models--owner--model/snapshots" / commit / name).read_bytes() == b"tools"


def test_a_newer_tokenizer_leaves_the_cached_model_in_use(octavo, hub, source, expected):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    octavo("tokenize", "--model", NAME, input="a")
    octavo("tokenize", "--model", NAME, input="a", env=offline)
    octavo("info", "--model", NAME)
    hub.publish(NAME, files_of(source) | {"README.md": b"new"})
    octavo("tokenize", "--model", NAME, input="a")
    assert generate(octavo, NAME, env=offline) == expected


def test_we_read_huggingface_hubs_cache(octavo, hub, source, expected, cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for name in files_of(source):
        huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert generate(octavo, NAME, env=os.environ | {"HF_HUB_OFFLINE": "1"}) == expected
    assert hub.requests == []
    assert generate(octavo, NAME) == expected
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("HF_HUB_CACHE", "."), ("XDG_CACHE_HOME", "huggingface/hub"), ("HOME", ".cache/huggingface/hub")],
)
def test_the_standard_variables_place_the_cache(octavo, hub, tmp_path, monkeypatch, variable, folder):
    for name in ("HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv(variable, str(tmp_path / "chosen"))
    octavo("info", "--model", NAME)
    assert (tmp_path / "chosen" / folder / "models--owner--model/refs/main").read_text() == hub.commit


def test_revisions_old_names_and_updates(octavo, hub, source, expected):
    assert generate(octavo, "renamed") == generate(octavo, NAME) == expected
    stops_at_once = {"generation_config.json": json.dumps({"eos_token_id": expected["ids"][0]}).encode()}
    hub.publish(NAME, files_of(source), "refs/pr/1")
    hub.publish(NAME, files_of(source) | stops_at_once)
    hub.requests.clear()
    assert generate(octavo, NAME)["ids"] == expected["ids"][:1]
    assert [request.file for request in hub.downloads()] == ["generation_config.json"]
    assert generate(octavo, f"{NAME}@refs/pr/1") == generate(octavo, f"{NAME}@{hub.commit}") == expected
    assert "no revision v9" in octavo.refuses("info", "--model", f"{NAME}@v9")


def test_an_adapter_on_the_hub_finds_its_base_there(octavo, hub, expected):
    config = {"peft_type": "LORA", "r": 1, "base_model_name_or_path": NAME, "revision": hub.commit}
    stem = "base_model.model.model.layers.0.self_attn.q_proj"
    tensors = {f"{stem}.lora_A.weight": torch.ones(1, 64), f"{stem}.lora_B.weight": torch.zeros(64, 1)}
    hub.publish(
        "owner/lora", {"adapter_config.json": json.dumps(config).encode(), "adapter_model.safetensors": save(tensors)}
    )
    hub.publish(NAME, {})  # so that only the pinned commit will do
    assert octavo.json("tokenize", "--model", "owner/lora", input="Zoë")["ids"] == byte_tokenizer()("Zoë").input_ids
    assert generate(octavo, "owner/lora") == expected


def test_a_download_goes_on_after_cuts_and_errors(octavo, hub, source, blob):
    hub.faults = [("cut", 1000), 503, ("cut", 20000), "no-range"]
    octavo("info", "--model", NAME)
    assert offsets(hub) == [0, 1000, 1000, 21000]
    assert blob.read_bytes() == (source / WEIGHTS).read_bytes()


@pytest.mark.parametrize(("spoilt", "later_offsets"), [(False, [5000]), (True, [5000, 0])])
def test_the_next_command_resumes_a_download(octavo, hub, source, blob, spoilt, later_offsets):
    hub.faults = [("cut", 5000), 403]
    assert "again to resume" in octavo.refuses("info", "--model", NAME, status=1)
    assert not blob.exists()
    if spoilt:
        blob.with_suffix(".incomplete").write_bytes(b"?" * 5000)
    hub.requests.clear()
    octavo("info", "--model", NAME)
    assert offsets(hub) == later_offsets
    assert blob.read_bytes() == (source / WEIGHTS).read_bytes()


def test_a_damaged_download_never_enters_the_cache(octavo, hub, blob, expected):
    hub.faults = ["damage"]
    assert "SHA-256" in octavo.refuses("info", "--model", NAME, status=1)
    assert not blob.exists()
    assert generate(octavo, NAME) == expected


@pytest.mark.parametrize("flock", [None, *flockless.BODIES])
def test_processes_share_one_download(octavo, hub, source, blob, tmp_path, flock):
    def until_all_want_them():
        for _ in range(1000):
            if sum((request.method, request.file) == ("HEAD", WEIGHTS) for request in hub.requests) < 3:
                time.sleep(0.01)
        time.sleep(0.2)

    hub.amid_weights = until_all_want_them
    options = {"stdout": subprocess.DEVNULL, "env": flock and flockless.environment(flock, tmp_path)}
    runs = [subprocess.Popen(octavo.command("info", "--model", NAME), **options) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert sorted(request.file for request in hub.downloads()) == sorted(files_of(source))
    assert blob.read_bytes() == (source / WEIGHTS).read_bytes()
    assert list(blob.parent.glob("*.incomplete")) == []


def test_another_programs_download_and_ours_never_share_a_file(octavo, hub, source, blob):
    data = (source / WEIGHTS).read_bytes()
    blob.parent.mkdir(parents=True)
    with blob.with_suffix(".incomplete").open("ab", buffering=0) as theirs:
        theirs.write(data[:1000])
        hub.amid_weights = lambda: theirs.write(data[1000:2000])
        octavo("info", "--model", NAME)
        theirs.write(data[2000:])
    assert offsets(hub) == [1000]
    assert blob.read_bytes() == blob.with_suffix(".incomplete").read_bytes() == data


def test_a_killed_download_resumes(octavo, hub, source, blob):
    killed = threading.Event()
    hub.amid_weights = killed.wait
    half = (source / WEIGHTS).stat().st_size // 2
    with start(octavo, "info", "--model", NAME) as process:
        wait_for(process, lambda: any(file.stat().st_size == half for file in blob.parent.glob(blob.name + "*")))
        process.kill()
    killed.set()
    octavo("info", "--model", NAME)
    assert offsets(hub) == [0, half]
    assert list(blob.parent.glob(blob.name + "*")) == [blob]


@pytest.mark.parametrize(
    ("asked", "headers"),
    [
        (("HEAD", "config.json"), lambda: {"Retry-After": 2}),
        (("HEAD", WEIGHTS), lambda: {"RateLimit": '"api";r=9;t=900, "resolvers";r=0;t=2'}),
        (("GET", WEIGHTS), lambda: {"Retry-After": 1, "RateLimit": '"resolvers";r=0;t=2'}),
        (("HEAD", "config.json"), lambda: {"Retry-After": formatdate(time.time() + 4, usegmt=True)}),
    ],
    ids=["seconds", "limits", "both", "date"],
)
def test_a_429_is_waited_out(octavo, hub, source, blob, asked, headers):
    hub.limits[asked] = 2, headers
    assert "limiting requests" in octavo("info", "--model", NAME).stderr
    assert sum((request.method, request.file) == asked and not request.to_storage for request in hub.requests) == 2
    assert blob.read_bytes() == (source / WEIGHTS).read_bytes()


def test_too_long_a_wait_is_not_begun(octavo, hub, expected):
    limits = {("HEAD", "config.json"): (7200, lambda: {"Retry-After": 7200})}
    hub.limits = limits
    message = octavo.refuses("info", "--model", NAME, status=1)
    assert all(words in message for words in ["limiting requests", "2h", "HF_TOKEN"]), message
    assert len(hub.requests) == 1
    hub.limits = {}
    octavo("info", "--model", NAME)
    hub.limits = limits
    assert generate(octavo, NAME) == expected


@pytest.mark.parametrize("saved", [False, True])
def test_the_token_goes_to_the_hub_alone(octavo, hub, tmp_path, monkeypatch, saved):
    hub.token = SECRET
    assert "if it is private or gated, set HF_TOKEN" in octavo.refuses("info", "--model", NAME)
    hub.gated = True
    message = octavo.refuses("info", "--model", NAME, env=os.environ | {"HF_TOKEN": "hf_wrong"})
    assert "accept its terms" in message
    assert "hf_wrong" not in message
    if saved:
        (tmp_path / "home").mkdir(exist_ok=True)
        (tmp_path / "home/token").write_text(SECRET + "\n")
    else:
        monkeypatch.setenv("HF_TOKEN", SECRET)
    hub.requests.clear()
    done = octavo("info", "--model", "renamed")
    assert SECRET not in done.stdout + done.stderr
    assert {(request.to_storage, request.token) for request in hub.requests} == {
        (False, f"Bearer {SECRET}"),
        (True, None),
    }


def test_the_cache_stands_in_for_a_hub_that_is_out_of_reach(octavo, hub, expected):
    offline = os.environ | {"HF_HUB_OFFLINE": "true"}
    assert "HF_HUB_OFFLINE" in octavo.refuses("info", "--model", NAME, env=offline)
    octavo("tokenize", "--model", NAME)
    assert "in the cache lacks config.json" in octavo.refuses("info", "--model", NAME, env=offline)
    octavo("info", "--model", NAME)
    hub.close()
    assert generate(octavo, NAME) == expected
    assert "from the cache" in octavo("info", "--model", NAME).stderr
    message = octavo.refuses("info", "--model", "runs/bokos")
    assert "no model at runs/bokos, and the hub cannot be reached" in message


def test_local_names_win_and_paths_are_not_sent(octavo, hub, source, expected, tmp_path):
    (tmp_path / "owner").mkdir()
    (tmp_path / NAME).symlink_to(source)
    assert generate(octavo, NAME) == expected
    assert "is a preset" in octavo.refuses("info", "--model", "tiny")
    for path in ("./gone", "../gone", tmp_path / "gone", "runs/books/model", "gone/", "config.json", "a/b@../c"):
        assert f"no model at {path}." in octavo.refuses("info", "--model", path)
    assert hub.requests == []
    assert "no model at owner/other, and the hub shows none" in octavo.refuses("info", "--model", "owner/other")


def index_of(shard):
    return {WEIGHTS: None, "model.safetensors.index.json": json.dumps({"weight_map": {"a": shard}}).encode()}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({WEIGHTS: None, "pytorch_model.bin": b"?"}, [NAME, "pytorch_model.bin", "save_pretrained"]),
        ({"config.json": b'{"model_type": "mamba"}'}, ["config.json", "mamba"]),
        ({"hf_quant_config.json": b'{"quantization": {"quant_algo": "NVFP4"}}'}, ["NVFP4"]),
        ({"config.json": None}, [NAME, "has no config.json"]),
        (index_of("gone.safetensors"), [NAME, "has no gone.safetensors"]),
        (index_of("../../../out.safetensors"), ["own folder"]),
    ],
)
def test_a_model_that_cannot_be_used_costs_no_large_download(octavo, hub, source, changes, words):
    hub.publish(NAME, {name: data for name, data in (files_of(source) | changes).items() if data})
    message = octavo.refuses("info", "--model", NAME)
    assert all(word in message for word in words), message
    assert all(request.file.endswith(".json") for request in hub.downloads())


@pytest.mark.parametrize(("fault", "words"), [("WordPiece", "WordPiece"), (None, "has no tokenizer.json")])
def test_the_tokenizer_is_checked_before_the_weights_are_downloaded(octavo, hub, source, corpus, fault, words):
    files = files_of(source)
    tokenizer = json.loads(files.pop("tokenizer.json"))
    tokenizer["model"]["type"] = fault
    hub.publish(NAME, files | ({"tokenizer.json": json.dumps(tokenizer).encode()} if fault else {}))
    train = ["train", "--model", NAME, "--data", corpus / "valid.txt", "--seq", 8, "--batch", 1, "--dry-run"]
    assert words in octavo.refuses("generate", "--model", NAME, "--prompt", "The")
    assert words in octavo.refuses(*train)
    assert offsets(hub) == []
    octavo(*train, "--tokenizer", source)
    assert offsets(hub) == [0]


def test_a_plan_needs_only_the_config(octavo, hub):
    assert octavo.json("plan", "--model", NAME, "--seq", 16)["layouts"]
    assert [request.file for request in hub.downloads()] == ["config.json"]


@pytest.mark.parametrize("header", ["X-Repo-Commit", "ETag"])
def test_names_from_the_server_stay_in_the_cache(octavo, hub, tmp_path, header):
    hub.headers = {header: "../../../../out"}
    assert "no valid commit, etag or size" in octavo.refuses("info", "--model", NAME, status=1)
    assert list(tmp_path.iterdir()) == []
