"""A server's clients take turns, and learn nothing of each other."""

import contextlib
import http.client
import itertools
import json
import select
import time

import pytest

from serving import ENDLESS, LONG_CONTEXT, PATIENCE, Server, chat_model, wait_until, word_translator

COMPLETE, TRANSLATE = "/v1/completions", "/v2/translate"
SMALL = {"prompt": [5], "max_tokens": 2, "ignore_eos": True}
KEYS = {"ada": "heron-17", "bo": "trout-4711"}
PROMPTS = ([first, *range(5, 44)] for first in itertools.count(5))  # each has two whole pages


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("clients")).folder


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes(f"\ufeff# name, key\r\nada {KEYS['ada']}\r\n\r\n  bo\t{KEYS['bo']} ".encode())
    return file


def sent_by(server, who):
    """The options of a request with this client's key, or from this loopback address."""
    if who in KEYS:
        return {"headers": {"Authorization": f"Bearer {KEYS[who]}"}}
    return {"connection": http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE, source_address=(who, 0))}


def cached(server, who, prompt, **fields):
    answer = server.json(COMPLETE, SMALL | {"prompt": prompt} | fields, **sent_by(server, who))
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def steps_for(server, path, body, who="127.0.0.1"):
    """The least of several counts, since a busy engine also steps while this process reads the counter."""
    counts = []
    for _ in range(7):
        before = server.metric("steps_total")
        server.json(path, body, **sent_by(server, who))
        counts.append(server.metric("steps_total") - before)
    return min(counts)


def check_small_passes_heavy(server, small, heavy, record_property):
    alone = steps_for(server, *small)
    with contextlib.closing(server.start(*heavy)):
        wait_until(lambda: server.metric("requests_waiting") > 50 and server.metric("requests_running") > 0)
        behind = [steps_for(server, *small, who) for who in ("127.0.0.1", "127.0.0.2")]
        assert server.metric("requests_waiting") > 50
    record_property("steps", {"alone": alone, "behind": behind})
    assert max(behind) <= 3 * alone + 10
    server.wait_until_idle()


def test_a_small_request_passes_a_chat_with_128_choices(octavo, model, record_property):
    chat = {"messages": [{"role": "user", "content": "Hello"}], "n": 128, "ignore_eos": True}
    flags = ["--context", 20_000, "--cache-tokens", 300_000, "--max-sequences", 64]
    with Server(octavo, model, *flags) as server:
        check_small_passes_heavy(server, (COMPLETE, SMALL), ("/v1/chat/completions", chat), record_property)


def test_a_short_text_passes_one_of_21000_lines(octavo, tmp_path_factory, record_property):
    small, heavy = ((TRANSLATE, {"text": [text], "target_lang": "DE"}) for text in ("Red Dog", "Dog\n" * 21_000))
    with Server(octavo, word_translator(octavo, tmp_path_factory.getbasetemp())) as server:
        check_small_passes_heavy(server, small, heavy, record_property)


def test_a_full_queue_refuses_only_those_past_their_share(octavo, model, keys):
    flags = [*LONG_CONTEXT, "--api-keys", keys, "--max-sequences", 4, "--max-queue", 8]
    with Server(octavo, model, *flags) as server, contextlib.ExitStack() as stack:
        ada, bo = sent_by(server, "ada"), sent_by(server, "bo")
        stack.enter_context(contextlib.closing(server.start(COMPLETE, ENDLESS | {"n": 20}, **ada)))
        server.wait_for(requests_running=4, requests_waiting=16)
        assert server.send(COMPLETE, SMALL | {"n": 5}, **ada).status == 429
        assert server.send(COMPLETE, SMALL | {"n": 4}, **ada).status == 200
        assert server.send(COMPLETE, SMALL | {"n": 20}, **bo).status == 200
        for _ in range(7):
            waiter = stack.enter_context(contextlib.closing(server.start(COMPLETE, ENDLESS | {"stream": True}, **ada)))
            assert waiter.getresponse().status == 200
        assert [server.send(COMPLETE, SMALL, **client).status for client in (ada, bo)] == [429, 200]


@pytest.mark.parametrize(
    "start",
    [b"POST / HTTP/1.1\r\nA: ", b"POST / HTTP/1.1\r\nContent-Length: 900000\r\n\r\n" + b" " * 800_000],
    ids=["headers", "body"],
)
def test_a_request_that_only_trickles_is_closed(octavo, model, start):
    with Server(octavo, model, "--timeout", 1) as server, server.connect() as client:
        client.sendall(start)
        with contextlib.suppress(ConnectionError):
            for _ in range(5 * PATIENCE):
                if select.select([client], [], [], 0.2)[0]:
                    break
                client.sendall(b"a")
            assert select.select([client], [], [], 0)[0]
            assert client.recv(1) == b""


def test_a_slow_but_steady_request_and_a_long_answer_outlast_the_timeout(octavo, model):
    def parts():
        yield json.dumps(ENDLESS | {"stream": True}).encode()
        for _ in range(25):
            time.sleep(0.1)
            yield b" " * 2000

    with (
        Server(octavo, model, *LONG_CONTEXT, "--timeout", 2) as server,
        contextlib.closing(server.start(COMPLETE, parts())) as client,
    ):
        assert client.getresponse().status == 200
        for _ in range(5):
            client.sock.sendall(b"G")  # of a next request
            time.sleep(0.6)
        assert server.metric("requests_running") == 1


def test_a_prefix_is_shared_only_within_one_key(octavo, model, keys):
    with Server(octavo, model, "--api-keys", keys, key="inherited") as server:
        prompt = next(PROMPTS)
        assert [cached(server, who, prompt) for who in ("ada", "bo", "ada", "bo")] == [0, 0, 32, 32]
        elsewhere = sent_by(server, "127.0.0.2") | sent_by(server, "ada")
        assert (
            server.json(COMPLETE, SMALL | {"prompt": prompt}, **elsewhere)["usage"]["prompt_tokens_details"][
                "cached_tokens"
            ]
            == 32
        )
        assert [cached(server, who, prompt, user="u", cache_salt="s") for who in ("ada", "bo")] == [0, 0]
        for wrong in ("inherited", "ada", f"ada {KEYS['ada']}"):
            server.json(COMPLETE, SMALL, {"Authorization": f"Bearer {wrong}"}, status=401)
        assert not any(key in server.log() for key in KEYS.values())


def test_with_no_key_it_is_shared_only_within_one_address_and_the_requests_own_scope(octavo, model):
    with Server(octavo, model) as server:
        prompt = next(PROMPTS)
        assert [cached(server, who, prompt) for who in ("127.0.0.1", "127.0.0.2") * 2] == [0, 0, 32, 32]
        names = ("user", "safety_identifier", "prompt_cache_key", "cache_salt")
        scopes = [{name: value} for name in names for value in "ab"]
        scopes += [{"user": "ab"}, {"user": "a", "cache_salt": "b"}, {"user": "a", "safety_identifier": "b"}]
        for expected in (0, 32):
            assert [cached(server, "127.0.0.1", prompt, **scope) for scope in scopes] == [expected] * len(scopes)


def test_a_flag_shares_it_across_clients_but_not_across_salts(octavo, model, keys):
    with Server(octavo, model, "--api-keys", keys, "--share-across-clients") as server:
        prompt = next(PROMPTS)
        assert [cached(server, who, prompt) for who in ("ada", "bo")] == [0, 32]
        assert cached(server, "bo", prompt, cache_salt="s") == 0


def test_each_key_has_its_own_usage(octavo, keys, tmp_path_factory):
    with Server(octavo, word_translator(octavo, tmp_path_factory.getbasetemp()), "--api-keys", keys) as server:
        server.json(TRANSLATE, {"text": ["Red Dog"], "target_lang": "DE"}, **sent_by(server, "ada"))
        assert [server.json("/v2/usage", **sent_by(server, who))["character_count"] for who in KEYS] == [7, 0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no keys"),
        ("# nobody\n", "has no keys"),
        ("ada heron\nheron\n", "line 2: this is not a name and a key"),
        ("ada heron # old\n", "line 1: this is not a name and a key"),
        ("ada #heron\n", "line 1: this is not a name and a key"),
        ("ada heroné\n", "line 1: the key cannot be sent in a header"),
        ("ada heron\nbo heron\n", "line 2: the key is that of line 1"),
        ("ada heron\nada trout\n", "line 2: the name is that of line 1"),
        (None, "keys.txt"),
    ],
)
def test_a_bad_file_of_keys_is_refused_without_quoting_it(octavo, model, tmp_path, text, words):
    if text is not None:
        (tmp_path / "keys.txt").write_text(text)
    message = octavo.refuses("serve", "--model", model, "--port", 0, "--api-keys", "keys.txt", cwd=tmp_path)
    assert all(part in message for part in ("keys.txt", words))
    assert "heron" not in message
