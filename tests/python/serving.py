"""Starts `octavo serve`, and talks to it over plain HTTP."""

import contextlib
import functools
import http.client
import json
import os
import random
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tuning import CHAT_TEMPLATE, Base

PATIENCE = 30  # seconds, after which a test has hung
ENDLESS = {"prompt": [5], "max_tokens": 99_000, "ignore_eos": True}
LONG_CONTEXT = ["--context", 100_000, "--cache-tokens", 100_000]
MARKUP = "<b>&amp;</b>"
WORDS = {"Red": "Rot", "Dog": "Hund", "Green": "Grün", "Tag": MARKUP}


def chat_model(folder):
    """A random byte-level model, so its output has broken and whole characters of every length."""
    base = Base("bytes", "The miller counted three lanterns for 5 € by the weir.\n" * 9 + "Zoë forgot 灯籠.", folder)
    base.tokenizer.chat_template = "{{ greeting }}" + CHAT_TEMPLATE
    base.tokenizer.save_pretrained(folder)
    return base


@functools.cache
def word_translator(octavo, parent):
    """A run that translates sentences of one or two of the words, both ways. Tests share it, so none may change it."""
    folder, rng = Path(tempfile.mkdtemp(dir=parent)), random.Random(0)
    sentences = [(rng.choices(list(WORDS), k=rng.randint(1, 2)), rng.choice(["", "!"])) for _ in range(400)]
    for suffix, spell in (("en", str), ("de", WORDS.get)):
        lines = (" ".join(map(spell, words)) + end + "\n" for words, end in sentences)
        (folder / f"pairs.{suffix}").write_text("".join(lines), encoding="utf-8")
    data = ["--source", folder / "pairs.en", "--target", folder / "pairs.de", "--both-directions", "--keep-noisy"]
    steps = ["--batch", 4, "--seq", 64, "--steps", 300, "--lr", 3e-3, "--precision", "fp32", "--device", "cpu"]
    octavo("train", "--model", "tiny", *data, *steps, "--out", folder / "en-de")
    return folder / "en-de"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def events(text):
    *chunks, done = (event.removeprefix("data: ") for event in text.removesuffix("\n\n").split("\n\n"))
    assert done == "[DONE]"
    return [json.loads(chunk) for chunk in chunks]


class Server(contextlib.AbstractContextManager):
    """On leaving, it must stop cleanly, unless the test has stopped it."""

    def __init__(self, octavo, model, *flags, device="cpu", key=None, launcher=()):
        self.key, self.errors = key, tempfile.TemporaryFile("a+")  # noqa: SIM115
        environment = {name: value for name, value in os.environ.items() if name != "OCTAVO_API_KEY"}
        self.process = subprocess.Popen(
            [*launcher, *octavo.command("serve", "--model", model, "--device", device, "--port", 0, "--json", *flags)],
            env=environment | ({"OCTAVO_API_KEY": key} if key else {}),
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )
        line = self.process.stdout.readline()
        assert line, self.log()
        self.ready = json.loads(line)
        self.port = self.ready["port"]
        self.url = f"http://127.0.0.1:{self.port}"

    @functools.cached_property
    def openai(self):
        library = pytest.importorskip("openai")
        return library.OpenAI(base_url=f"{self.url}/v1", api_key=self.key or "none", max_retries=0)

    def __exit__(self, failure, *_):
        try:
            if self.process.returncode is None and failure is None:
                self.process.terminate()
                assert self.process.wait(PATIENCE) == 0, self.log()
        finally:
            self.process.kill()
            self.process.communicate()
            if "openai" in vars(self):
                self.openai.close()
            self.errors.close()

    def log(self):
        self.errors.seek(0)
        return self.errors.read()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def start(self, path, body=None, headers=None, method=None, connection=None):
        """Sends a request, and returns its connection."""
        connection = connection or http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        usual = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, usual | (headers or {}))
        return connection

    def send(self, *request, **options):
        with contextlib.closing(self.start(*request, **options)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def json(self, *request, status=200, **options):
        response = self.send(*request, **options)
        assert (response.status, response.headers["Content-Type"]) == (status, "application/json"), response.text
        return json.loads(response.text)

    def exchange(self, data):
        """All that comes back for these bytes, until the server closes."""
        received = b""
        with self.connect() as connection, contextlib.suppress(ConnectionResetError, BrokenPipeError):
            connection.sendall(data)
            while part := connection.recv(65536):
                received += part
        return received

    def metric(self, name, **labels):
        found = re.findall(rf"^octavo_{name}(\{{.*\}})? (.+)$", self.send("/metrics").text, re.MULTILINE)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for own, value in found if all(label in own for label in wanted))

    def wait_for(self, **values):
        wait_until(lambda: all(self.metric(name) == value for name, value in values.items()))

    def wait_until_idle(self):
        self.wait_for(requests_running=0, requests_waiting=0, cache_pages_used=0)

    def resident_kib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0])
