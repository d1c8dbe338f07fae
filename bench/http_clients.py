"""Many clients of a running `octavo serve`, which stream completions of random token ids."""

import asyncio
import json
import multiprocessing
import os
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

END_OF_CHUNKS = b"\r\n0\r\n\r\n"
PROMPT_IDS = range(256)  # which every byte-level vocabulary has
TAIL_BYTES = 4096  # enough for the usage, or an error


@dataclass
class Load:
    url: str
    input: int
    output: int
    requests: int = 1
    concurrency: int = 1
    processes: int = 1


@dataclass
class Result:
    """Its times are from the system's monotonic clock, which all processes share."""

    sent: float
    first: float
    done: float
    tokens: int


class Client(asyncio.Protocol):
    """One connection that sends request after request. Of a stream it parses only the end, so it costs little."""

    def __init__(self, requests: list[bytes], results: list[Result]) -> None:
        self.requests, self.results = requests, results
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        self.send_next()

    def send_next(self) -> None:
        self.tail, self.first, self.sent = b"", 0.0, time.monotonic()
        if self.requests:
            self.transport.write(self.requests.pop())
        else:
            self.finished.set_result(None)
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self.tail = self.tail[-TAIL_BYTES:] + data
        if not self.first:
            if b"data: " in self.tail:
                self.first = time.monotonic()
            elif self.tail.endswith(b"}"):
                self.give_up(self.tail.decode(errors="replace"))
        if self.tail.endswith(END_OF_CHUNKS):
            last = json.loads(self.tail[self.tail.rindex(b"\ndata: {") + 7 :].partition(b"\n")[0])
            if "error" in last:
                self.give_up(last["error"]["message"])
                return
            self.results.append(Result(self.sent, self.first, time.monotonic(), last["usage"]["completion_tokens"]))
            self.send_next()

    def connection_lost(self, error: Exception | None) -> None:
        self.give_up(str(error or "it closed the connection"))

    def give_up(self, why: str) -> None:
        if not self.finished.done():
            self.finished.set_exception(ConnectionError(why))


def make_request(load: Load, rng: random.Random) -> bytes:
    body = {
        "prompt": rng.choices(PROMPT_IDS, k=load.input),
        "max_tokens": load.output,
        "ignore_eos": True,
        "temperature": 0,
        "repetition_penalty": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    url, text = urlsplit(load.url), json.dumps(body, separators=(",", ":"))
    lines = [f"POST {url.path.rstrip('/')}/v1/completions HTTP/1.1", f"Host: {url.netloc}"]
    lines += ["Content-Type: application/json", f"Content-Length: {len(text)}"]
    if key := os.environ.get("OCTAVO_API_KEY"):
        lines.append(f"Authorization: Bearer {key}")
    return "\r\n".join([*lines, "", text]).encode()


async def run_clients(address: str, requests: list[bytes], clients: int) -> list[Result]:
    url = urlsplit(address)
    results: list[Result] = []

    async def run_client() -> None:
        loop = asyncio.get_running_loop()
        _, client = await loop.create_connection(lambda: Client(requests, results), url.hostname or "", url.port or 80)
        await client.finished

    await asyncio.gather(*(run_client() for _ in range(clients)))
    return results


def run_share(load: Load, index: int, start: float) -> list[Result]:
    def share(total: int) -> int:
        return len(range(index, total, load.processes))

    rng = random.Random()  # unseeded, so that a second run finds none of its prompts in the cache
    requests = [make_request(load, rng) for _ in range(share(load.requests))]
    time.sleep(max(0, start - time.monotonic()))
    return asyncio.run(run_clients(load.url, requests, share(load.concurrency)))


def run_load(load: Load) -> list[Result]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The processes start together, once each has had time to write its requests.
    start = time.monotonic() + 0.2 + 1e-6 * load.requests * load.input / load.processes
    with ProcessPoolExecutor(load.processes, multiprocessing.get_context("fork")) as pool:
        shares = [pool.submit(run_share, load, index, start) for index in range(load.processes)]
        return [result for share in shares for result in share.result()]


def run_one(load: Load) -> Result:
    """At once, and in this process."""
    return asyncio.run(run_clients(load.url, [make_request(load, random.Random())], 1))[0]
