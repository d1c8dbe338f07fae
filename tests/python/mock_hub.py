"""A hub on loopback that speaks the `resolve` protocol and lists files, with its large files on a second server."""

import contextlib
import hashlib
import json
import os
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Request:
    method: str
    file: str
    offset: int
    token: str | None
    to_storage: bool


class MockHub:
    def __init__(self):
        self.revisions = {}  # (repo, revision) to (commit, files)
        self.cards = {}  # by data set: the metadata of its README
        self.requests = []
        self.token = None  # that the repositories need
        self.gated = False
        self.faults = []  # of the next downloads of weights: a status, ("cut", bytes), "damage" or "no-range"
        self.headers = {}  # that replace the hub's own
        self.limits = {}  # by method and file: how many seconds a 429 lasts, and what makes its headers
        self.limit_ends = {}
        self.amid_weights = lambda: None  # runs once half of an answer has been sent
        self.hub, self.storage = (self.serve() for _ in range(2))
        self.url = f"http://127.0.0.1:{self.hub.server_port}"

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.mock = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    def close(self):
        for server in (self.hub, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, repo, files, revision="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions[repo, revision] = self.revisions[repo, commit] = commit, files
        return commit

    def downloads(self):
        """The requests that were answered with a file."""
        gets = [request for request in self.requests if request.method == "GET"]
        return [request for request in gets if request.to_storage or not request.file.endswith(".safetensors")]


@contextlib.contextmanager
def serving_hub(monkeypatch, folder):
    """A mock that is the only hub, with its cache in `folder`/home."""
    with contextlib.closing(MockHub()) as mock:
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", mock.url + "/")
        monkeypatch.setenv("HF_HOME", str(folder / "home"))
        monkeypatch.chdir(folder)
        yield mock


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers, body=b"", cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers | self.server.mock.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            body = body[:cut]
            self.wfile.write(body[: len(body) // 2])
            if self.server is self.server.mock.storage:
                self.server.mock.amid_weights()
            self.wfile.write(body[len(body) // 2 :])

    def do_GET(self):
        mock = self.server.mock
        is_listing = self.path.startswith("/api/")
        path = self.path.removeprefix("/api").replace("/revision/", "/resolve/") + "/" if is_listing else self.path
        repo, _, rest = path[1:].partition("/resolve/")
        if not rest:
            return self.answer(404, {})
        revision, file = map(unquote, rest.split("/", 1))
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        request = Request(self.command, file, offset, self.headers["Authorization"], self.server is mock.storage)
        mock.requests.append(request)
        if request.to_storage:
            return self.send_weights(mock.revisions[repo, revision][1][file], offset)
        limit = mock.limits.get(key := (self.command, file))
        if limit and time.time() < mock.limit_ends.setdefault(key, time.time() + limit[0]):
            return self.answer(429, limit[1](), b"too many requests")
        if repo == "renamed":
            return self.answer(307, {"Location": f"/owner/model/resolve/{rest}"})
        if (repo, "main") not in mock.revisions or (mock.token and request.token != f"Bearer {mock.token}"):
            return self.answer(401, {"X-Error-Code": "GatedRepo" if mock.gated else "RepoNotFound"})
        if (repo, revision) not in mock.revisions:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = mock.revisions[repo, revision]
        if is_listing:
            listing = {
                "sha": commit,
                "siblings": [{"rfilename": name} for name in files],
                "cardData": mock.cards.get(repo),
            }
            return self.answer(200, {}, json.dumps(listing).encode())
        headers = {"X-Repo-Commit": commit}
        if file not in files:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        data = files[file]
        if not file.endswith(".safetensors"):
            return self.answer(200, headers | {"ETag": f'W/"{hashlib.sha1(data).hexdigest()}"'}, data)
        headers |= {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
        return self.answer(302, headers | {"Location": f"http://localhost:{mock.storage.server_port}{self.path}"})

    def do_HEAD(self):
        self.do_GET()

    def send_weights(self, data, offset):
        faults = self.server.mock.faults
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.answer(fault, {}, b"an error page")
        if fault == "damage":
            data = data[:-1] + bytes([data[-1] ^ 1])
        cut = fault[1] if isinstance(fault, tuple) else None
        if offset == 0 or fault == "no-range":
            return self.answer(200, {}, data, cut)
        return self.answer(206, {"Content-Range": f"bytes {offset}-{len(data) - 1}/{len(data)}"}, data[offset:], cut)
