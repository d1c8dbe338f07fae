"""The server under load, with bad clients, with a key, and as it stops."""

import contextlib
import http.client
import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys

import pytest

from conftest import ROOT
from serving import ENDLESS, LONG_CONTEXT, PATIENCE, Server, chat_model, events, wait_until
from tuning import Base

BENCH = ROOT / "bench"
COMPLETE = "/v1/completions"
SHORT = {"prompt": [5], "max_tokens": 3, "ignore_eos": True, "temperature": 0}
KEY = "trout-4711"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("serve")).folder


@pytest.fixture(scope="module")
def server(octavo, model):
    with Server(octavo, model, *LONG_CONTEXT, "--precision", "fp32") as server:
        yield server


@pytest.fixture(scope="module")
def on_device(octavo, model, device):
    """A GPU still has a step under way when a request is cancelled."""
    with Server(octavo, model, *LONG_CONTEXT, "--precision", "fp32", device=device) as server:
        yield server


@pytest.fixture
def narrow(octavo, model):
    """It runs one request at a time, so behind an endless one the next waits for as long as a test likes."""
    with Server(octavo, model, *LONG_CONTEXT, "--max-sequences", 1, "--max-queue", 1, "--timeout", 2) as server:
        server.blocker = server.start(COMPLETE, ENDLESS)
        server.wait_for(requests_running=1)
        server.waiter = server.start(COMPLETE, SHORT | {"stream": True})
        server.answer = server.waiter.getresponse()
        with contextlib.closing(server.blocker), contextlib.closing(server.waiter):
            yield server


def raw_post(body, version="1.1", headers=""):
    text = json.dumps(body)
    return f"POST {COMPLETE} HTTP/{version}\r\n{headers}Content-Length: {len(text)}\r\n\r\n{text}".encode()


def is_listening(server):
    with contextlib.suppress(ConnectionError), server.connect():
        return True
    return False


def open_streams(server, stack, bodies):
    clients = [server.start(COMPLETE, body | {"stream": True}) for body in bodies]
    return [stack.enter_context(contextlib.closing(client)) for client in clients]


def streamed_text(client):
    choices = [event["choices"][0] for event in events(client.getresponse().read().decode())]
    assert choices[-1]["finish_reason"] == "length"
    return "".join(choice["text"] for choice in choices)


def test_metrics_count_what_happened(server):
    names = ["prompt_tokens_total", "output_tokens_total"]
    names += ["time_to_first_token_seconds_count", "time_between_tokens_seconds_count"]

    def counts():
        requests = [{"route": COMPLETE, "status": "200"}, {"route": COMPLETE, "status": "400"}, {"route": "other"}]
        return [*map(server.metric, names), *(server.metric("http_requests_total", **labels) for labels in requests)]

    before = counts()
    server.json(COMPLETE, SHORT | {"prompt": [5, 6, 7, 8], "n": 2})
    server.json(COMPLETE, {}, status=400)
    server.json("/mistyped", status=404)
    assert [after - earlier for after, earlier in zip(counts(), before, strict=True)] == [8, 6, 2, 4, 1, 1, 1]
    assert "mistyped" not in server.send("/metrics").text
    assert server.json("/health") == {"status": "ok"}


def test_prometheus_can_read_the_metrics(server):
    parser = pytest.importorskip("prometheus_client.parser")
    server.json(COMPLETE, SHORT)
    families = {family.name: family for family in parser.text_string_to_metric_families(server.send("/metrics").text)}
    assert {family.type for family in families.values()} == {"counter", "gauge", "histogram"}
    *buckets, _, count = (sample.value for sample in families["octavo_time_to_first_token_seconds"].samples)
    assert buckets == sorted(buckets)
    assert buckets[-1] == count > 0


def test_a_stream_is_the_whole_answer_and_what_generate_gives(on_device, octavo, model, device):
    body = {"prompt": "The miller", "max_tokens": 150, "seed": 1, "n": 12, "stop": ["er", "ou"]}
    whole = [choice["text"] for choice in on_device.json(COMPLETE, body)["choices"]]
    streamed = [""] * 12
    for event in events(on_device.send(COMPLETE, body | {"stream": True}).text):
        streamed[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert streamed == whole
    flags = ["--prompt", "The miller", "--max-tokens", 150, "--seed", 1, "--temperature", 1, "--stop", "er", "ou"]
    assert (
        whole[0] == octavo.json("generate", "--model", model, "--device", device, "--precision", "fp32", *flags)["text"]
    )


@pytest.mark.parametrize(
    ("path", "options", "status", "words"),
    [
        ("/v1/embeddings", {"body": {}}, 404, "no route /v1/embeddings"),
        ("/v2/write/rephrase", {}, 404, "no route /v2/write/rephrase"),
        ("/page/../../etc", {}, 404, "no file"),
        (COMPLETE, {}, 405, "only POST"),
        ("/v2/translate", {"method": "PATCH"}, 405, "only POST"),
        (COMPLETE, {"body": b" " * (2**23 + 1)}, 413, "8.00 MiB"),
        ("/v2/translate", {"body": b" " * (2**17 + 1)}, 413, "128.00 KiB"),
        (COMPLETE, {"body": SHORT, "headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        (COMPLETE, {"body": {"prompt": [5] * 5000, "n": 1000}}, 400, "4,194,304 tokens"),
        (COMPLETE, {"body": {"prompt": "~ " * 500_000}}, 400, "no room in the context"),
        ("/v2/translate", {"body": {"text": ["a"], "target_lang": "DE", "formality": "no"}}, 400, "must be default"),
    ],
)
def test_errors_have_their_protocols_form(server, path, options, status, words):
    answer = server.json(path, status=status, **options)
    assert words in (answer if path.startswith("/v2/") else answer["error"])["message"]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(b"\x00\xff nonsense\r\n\r\n", 400, id="no HTTP"),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 66_000 + b"\r\n\r\n", 400, id="long header"),
        pytest.param(b"POST /v1/completions HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, id="negative length"),
        pytest.param(b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n", 413, id="bad chunk"),
        pytest.param(b"POST / HTTP/1.1\r\nContent-Length: 17000000\r\n\r\n" + b" " * 17_000_000, 413, id="huge"),
        pytest.param(b"BREW / HTTP/1.0\r\n\r\n", 405, id="unknown method"),
        pytest.param(b"OPTIONS * HTTP/1.0\r\n\r\n", 404, id="no path"),
    ],
)
def test_broken_http_ends_only_its_connection(server, data, status):
    assert int(server.exchange(data).split()[1]) == status
    assert server.json(COMPLETE, SHORT)["usage"]["completion_tokens"] == 3


def test_the_rarer_ways_of_http_work(server):
    text = server.json(COMPLETE, SHORT)["choices"][0]["text"]
    assert server.json(COMPLETE, iter([b'{"n": 1,', json.dumps(SHORT)[1:].encode()]))["choices"][0]["text"] == text

    old = server.exchange(raw_post(SHORT | {"stream": True}, "1.0", "Connection: keep-alive\r\n"))
    assert "".join(event["choices"][0]["text"] for event in events(old.partition(b"\r\n\r\n")[2].decode())) == text

    last = b"HEAD / HTTP/1.1\r\nConnection: close\r\n\r\n"
    pipelined = server.exchange(raw_post(SHORT) + raw_post(SHORT | {"stream": True}) + raw_post(SHORT) + last)
    assert pipelined.count(b"HTTP/1.1 200 OK") == 4
    assert b"<html" not in pipelined


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(on_device, stream, reset):
    server = on_device
    left = server.metric("http_requests_total", status="499")
    with server.connect() as client:
        client.sendall(raw_post(ENDLESS | {"stream": stream, "n": 3}))
        server.wait_for(requests_running=3)
        assert server.metric("cache_pages_used") > 0
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    server.wait_until_idle()
    assert server.metric("http_requests_total", status="499") == left + 1


def test_clients_that_leave_at_any_moment_do_no_harm(server):
    data = raw_post(ENDLESS | {"stream": True})
    for length in [*range(len(data)), *[len(data)] * 100]:
        with server.connect() as client:
            client.sendall(data[:length])
    assert server.json(COMPLETE, SHORT)["usage"]["completion_tokens"] == 3
    server.wait_until_idle()


def test_a_client_that_never_reads_is_dropped_and_holds_up_nobody(server):
    left = server.metric("http_requests_total", status="499")
    body = {"messages": [{"role": "user", "content": "a"}], "logprobs": True, "top_logprobs": 20, "n": 32}
    with contextlib.closing(server.start("/v1/chat/completions", body | {"stream": True, "ignore_eos": True})):
        wait_until(lambda: server.metric("requests_running") > 0)
        assert server.json(COMPLETE, SHORT)["usage"]["completion_tokens"] == 3
        server.wait_until_idle()
        assert server.metric("http_requests_total", status="499") == left + 1


def test_no_mix_of_parameters_stops_the_engine(octavo, model, fp8_device):
    """Each value is an extreme that is allowed, and the cache is too small for all at once."""
    extremes = {
        "prompt": ["", "\0", "<|done|>", [339] * 100, [[0], [5] * 99], "灯籠" * 9],
        "max_tokens": [1, 2, 100],
        "temperature": [0, 1e-300, 1e-30, 1, 1e6],
        "top_p": [0, 1e-300, 1],
        "top_k": [0, 1, 2**31 - 1],
        "min_p": [0, 1e-300, 1],
        "repetition_penalty": [1, 1e-3, 1e3],
        "presence_penalty": [0, -1e3, 1e3],
        "frequency_penalty": [0, -1e3, 1e3],
        "logprobs": [None, 0, 20],
        "echo": [False, True],
        "n": [1, 3],
        "stop": [None, "\ufffd", ["e", "e"]],
    }
    rng = random.Random(0)
    bodies = [{key: rng.choice(values) for key, values in extremes.items()} | {"seed": seed} for seed in range(150)]
    flags = ["--precision", "fp8", "--cache-tokens", 512, "--step-tokens", 48, "--max-sequences", 16]
    with Server(octavo, model, *flags, device=fp8_device) as server, contextlib.ExitStack() as stack:
        for body, client in zip(bodies, open_streams(server, stack, bodies), strict=True):
            last = events(client.getresponse().read().decode())[-1]
            assert "error" not in last, body
            assert last["choices"][0]["finish_reason"] in ("stop", "length")
        server.wait_until_idle()
        assert server.metric("preemptions_total") > 0


def test_a_full_queue_answers_429_and_a_timeout_spares_those_that_wait(narrow):
    refusal = narrow.send(COMPLETE, SHORT)
    assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    assert json.loads(refusal.text)["error"]["type"] == "rate_limit_error"
    assert "queue is full" in narrow.json("/v2/translate", {}, status=429)["message"]

    assert narrow.exchange(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{") == b""
    assert (narrow.metric("requests_running"), narrow.metric("requests_waiting")) == (1, 1)
    narrow.blocker.close()
    assert events(narrow.answer.read().decode())[-1]["choices"][0]["finish_reason"] == "length"
    assert narrow.waiter.sock.recv(1) == b""  # now that it is idle, it times out too


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_in_flight_finish(narrow, number):
    with contextlib.closing(narrow.start("/health")) as kept:
        kept.getresponse().read()
        narrow.process.send_signal(number)
        wait_until(lambda: not is_listening(narrow))
        with contextlib.suppress(ConnectionError):  # on a slow machine it may have timed out
            assert narrow.send("/health", connection=kept).status == 503
    narrow.blocker.close()
    assert events(narrow.answer.read().decode())[-1]["choices"][0]["finish_reason"] == "length"
    assert narrow.process.wait(PATIENCE) == 0


def test_a_request_that_is_still_arriving_at_a_signal_is_answered(octavo, model):
    body = json.dumps(SHORT | {"seed": 1.0, "best_of": 1.0}).encode()
    length = {"Content-Length": str(len(body))}
    with Server(octavo, model) as server, contextlib.closing(server.start(COMPLETE, body[:10], length)) as client:
        server.json("/health")  # so it has read those bytes
        server.process.terminate()
        wait_until(lambda: not is_listening(server))
        client.send(body[10:])
        assert json.load(client.getresponse())["usage"]["completion_tokens"] == 3
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_stops_at_once(narrow):
    wait_until(lambda: narrow.process.terminate() or narrow.process.poll() is not None)
    assert narrow.process.returncode == 128 + signal.SIGTERM
    with pytest.raises(http.client.IncompleteRead):
        narrow.answer.read()


def test_500_streams_that_are_open_at_once_all_finish(octavo, model, device):
    flags = ["--max-sequences", 500, "--context", 8192, "--cache-tokens", 8192, "--precision", "fp32"]
    body = SHORT | {"max_tokens": 24}  # two pages each, so some are pre-empted
    launcher = ["prlimit", "--nofile=256:"]
    with Server(octavo, model, *flags, device=device, launcher=launcher) as server, contextlib.ExitStack() as stack:
        alone = server.json(COMPLETE, body)["choices"][0]["text"]
        with contextlib.closing(server.start(COMPLETE, ENDLESS | {"max_tokens": 8000, "n": 500})):
            wait_until(lambda: server.metric("requests_running") > 0)
            clients = open_streams(server, stack, [body] * 500)
            assert [streamed_text(client) for client in clients] == [alone] * 500
        server.wait_until_idle()
        assert "warning" not in server.log()


def test_memory_is_flat_over_ten_times_as_many_streams(octavo, model):
    rng = random.Random(0)

    def memory_after_500():
        with contextlib.ExitStack() as stack:
            bodies = [SHORT | {"prompt": rng.choices(range(340), k=20), "max_tokens": 8} for _ in range(500)]
            for client in open_streams(server, stack, bodies)[:450]:  # the others leave with their answers unread
                streamed_text(client)
        server.wait_until_idle()
        return server.resident_kib()

    with Server(octavo, model, "--max-sequences", 500, "--cache-tokens", 8192, "--precision", "fp32") as server:
        sizes = [memory_after_500() for _ in range(25)]
    # The allocator may keep a burst's freed memory until a later one. Only a leak raises the least size.
    assert min(sizes[21:]) - min(sizes[:2]) < 2048, sizes  # which is 210 bytes a request


def test_the_benchmark_streams_every_token(octavo, tmp_path):
    def run(script, *arguments):
        return subprocess.check_output([sys.executable, BENCH / script, *map(str, arguments)], timeout=PATIENCE)

    run("random_model.py", "tiny", tmp_path / "tiny")
    sizes = ["--input", 20, "--output", 8, "--requests", 30, "--concurrency", 7, "--processes", 2]
    report = run("http_load.py", tmp_path / "tiny", *sizes, "--program", octavo.program, "--json", "--", "--device=cpu")
    assert (json.loads(report)["requests"], json.loads(report)["output_tokens"]) == (30, 240)


def test_running_out_of_files_only_delays_connections(octavo, model):
    with Server(octavo, model, launcher=["prlimit", "--nofile=64"]) as server:
        clients = [server.start(COMPLETE, SHORT) for _ in range(100)]
        wait_until(lambda: "new connections must wait" in server.log())
        for client in clients:
            with contextlib.closing(client):
                assert client.getresponse().status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_with_no_key_other_sites_are_kept_out(server, headers, status):
    response = server.send(COMPLETE, SHORT, headers)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, None)


def test_a_key_guards_the_model_and_is_never_shown(octavo, model):
    with Server(octavo, model, "--api-key", KEY, "--host", "0.0.0.0", "--name", "org/a", key="overridden") as server:
        for wrong in ("", KEY, "Bearer", "Bearer overridden", f"Bearer {KEY[:-1]}", f"Bearer {KEY}1", f"Basic {KEY}"):
            for path, status in (("/v1/models", 401), ("/v2/usage", 403), ("/page/model", 401)):
                response = server.send(path, headers={"Authorization": wrong})
                assert (response.status, KEY[:-1] in response.text) == (status, False)
        assert server.json(COMPLETE, SHORT, status=401)["error"]["code"] == "invalid_api_key"
        assert server.json("/v1/models/org%2Fa", headers={"Authorization": f"Bearer {KEY}"})["id"] == "org/a"
        server.json(COMPLETE, SHORT, {"Authorization": f"bearer {KEY}", "Host": "proxy.example"})
        assert [server.send(path).status for path in ("/", "/health", "/metrics")] == [200] * 3
        assert not any(word in server.log() + str(server.ready) for word in (KEY, "overridden", "warning"))


def test_opening_it_wider_with_no_key_is_warned_of(octavo, server, tmp_path):
    done = octavo("serve", "--model", tmp_path, "--host", "0.0.0.0", "--port", 0, check=False)
    assert "there is no key" in done.stderr
    assert "warning" not in server.log()


@pytest.mark.parametrize(
    ("flags", "config", "words"),
    [
        (["--apikey", KEY], "", "--apikey"),
        ([f"--api_key={KEY}"], "", "--api_key"),
        (["--api-key", "a", KEY], "", "not expected"),
        (["--port", f"--api-key={KEY}"], "", "--port is"),
        (["--api-key", f"{KEY}\n"], "", "cannot be sent in a header"),
        (["--api-key", ""], "", "is empty"),
        ([], f"api-key = {KEY}", "line 1: this is not TOML"),
        ([], f'api-key = ["{KEY}", "b"]', "takes one value"),
    ],
)
def test_bad_flags_are_refused_without_the_key(octavo, model, tmp_path, flags, config, words):
    (tmp_path / "serve.toml").write_text(config)
    message = octavo.refuses("serve", "--model", model, "--config", tmp_path / "serve.toml", *flags)
    assert words in message
    assert KEY[:3] not in message


def test_an_empty_key_or_a_port_in_use_is_refused(octavo, model, server):
    assert "OCTAVO_API_KEY is empty" in octavo.refuses(
        "serve", "--model", model, env=os.environ | {"OCTAVO_API_KEY": ""}
    )
    assert "already in use" in octavo.refuses("serve", "--model", model, "--port", server.port)


def test_a_model_that_neither_chats_nor_translates_refuses_to_translate(octavo, tmp_path):
    folder = Base("bytes", "The miller counted three lanterns.", tmp_path / "base").folder
    assert "no translator" in octavo.refuses("serve", "--model", folder, "--beams", 2, "--port", 0)
    with Server(octavo, folder) as server:
        for path, options in (("/v2/translate", {"body": {"text": ["a"], "target_lang": "DE"}}), ("/v2/languages", {})):
            assert "not trained to translate" in server.json(path, status=400, **options)["message"]
