"""A sentence whose translation is empty or never ends is searched again, and if that fails no front hides it."""

import json
import math

import pytest
import torch

from model_tools import edit_json
from octavo import Model
from serving import Server
from tuning import Base, write_rows

END = "</s>"
# The probabilities of what follows each letter. Small letters are sources.
NEXT = {
    "g": {"G": 1},
    "G": {END: 1},
    "e": {END: 0.6, "E": 0.4},  # greedy decoding writes nothing
    "E": {"G": 1},
    "l": {"L": 0.6, "G": 0.4},  # greedy decoding loops
    "L": {"L": 0.9, "M": 0.1},
    "M": {"L": 1},
    "m": {END: 1},  # no search writes anything
    "x": {"X": 1},  # no search ends
    "X": {"X": 1},
}
ENDLESS = "X" * 70  # 6 tokens for the source's one, and 64 more


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It looks at the last token alone, and follows NEXT."""
    base = Base("bytes", "ab cd", tmp_path_factory.mktemp("table"))
    weights, id_of = base.model.state_dict(), base.tokenizer.convert_tokens_to_ids
    embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    for weight in weights.values():
        weight.fill_(weight.dim() == 1)
    embedding[:, -1] = 1
    head[:] = -30 / math.sqrt(32)
    head[id_of(END), :-1] *= 2
    for state, (letter, following) in enumerate(NEXT.items()):
        embedding[id_of(letter)] = torch.eye(32)[state]
        for token, probability in following.items():
            head[id_of(token), state] = math.log(probability) / math.sqrt(32)
    base.model.save_pretrained(base.folder)
    translation = {"version": 1, "template": "{source}", "pairs": [["en", "de"]]}
    edit_json(base.folder / "config.json", octavo_translation=translation)
    return base.folder


def test_a_second_search_mends_what_it_can(octavo, model, device):
    done = octavo("translate", "--model", model, "--device", device, "--precision", "fp32", input="e\ng\nl\n")
    assert (done.stdout, "warning" in done.stderr) == ("EG\nG\nG\n", False)


def test_with_room_for_one_sequence_the_second_search_is_greedy_too(octavo, model):
    done = octavo("translate", "--model", model, "--max-sequences", 1, input="x\ng\n", check=False)
    assert (done.returncode, done.stdout) == (1, f"{ENDLESS}\nG\n")


def test_translate_finishes_the_other_lines_lists_the_failures_and_fails(octavo, model):
    command, text = ["translate", "--model", model], "g\nm\ne\nx\ng\n"
    done = octavo(*command, input=text, check=False)
    assert (done.returncode, done.stdout) == (1, f"G\n\nEG\n{ENDLESS}\nG\n")
    assert "line 2: the model wrote nothing for 1 sentence" in done.stderr
    assert "line 4: the translation reached its length limit" in done.stderr
    assert "error: the translation of 2 lines failed, in a second search too: 2, 4." in done.stderr
    done = octavo(*command, "--json", input=text, check=False)
    result = json.loads(done.stdout)
    assert [result[f"{kind}_lines"] for kind in ("failed", "omitted", "unended")] == [[2, 4], [2], [4]]
    assert done.returncode == 1


def test_eval_scores_every_source_and_lists_the_failures(octavo, model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": source, "de": "G"}} for source in "gmexl"])
    done = octavo("eval", "--model", model, "--data", rows, "--save-translations", tmp_path / "out", "--json")
    result = json.loads(done.stdout)
    assert (result["sentences"], result["retried"], result["failed_lines"]) == (5, 4, [2, 4])
    assert (tmp_path / "out").read_text().splitlines() == ["G", "", "EG", ENDLESS, "G"]
    assert "scored as they stand: 2, 4" in done.stderr


def test_deepls_client_gets_a_translation_or_one_error(octavo, model):
    deepl = pytest.importorskip("deepl")
    with Server(octavo, model) as server:
        client = deepl.DeepLClient("none", server_url=server.url)
        assert [one.text for one in client.translate_text(["e\ng", "l"], target_lang="DE")] == ["EG\nG", "G"]
        for texts, words in ((["m"], "text 1 of 1 .* wrote nothing"), (["x", "g", "g\nx"], "texts 1, 3 of 3 .* limit")):
            with pytest.raises(deepl.DeepLException, match=words):
                client.translate_text(texts, target_lang="DE")
        assert client.get_usage().character.count == 4
        assert server.metric("http_requests_total", route="/v2/translate", status=422) == 2  # so it repeated neither
        assert (server.metric("translation_retries_total"), server.metric("translation_failures_total")) == (5, 3)
        assert "warning: for 127.0.0.1, the translation of texts 1, 3 of 3 failed" in server.log()
        server.wait_until_idle()


def test_python_raises_and_keeps_the_other_translations(model):
    with Model(model, device="cpu") as loaded:
        with pytest.raises(RuntimeError, match="text 2 of 3 failed") as raised:
            loaded.translate_batch(["e", "g\nm", "g"])
        assert [(one.text, one.omitted) for one in raised.value.translations] == [("EG", 0), ("G\n", 1), ("G", 0)]
        with pytest.raises(type(raised.value), match="length limit"):
            loaded.translate("x")
        assert loaded.translate("l").text == "G"
