"""DeepL's routes, through the official client."""

from urllib.parse import urlencode

import pytest

from serving import Server, word_translator

deepl = pytest.importorskip("deepl")

KEY = "heron-17"
TRANSLATE = "/v2/translate"


@pytest.fixture(scope="module")
def server(octavo, fp8_device, tmp_path_factory):
    with Server(
        octavo, word_translator(octavo, tmp_path_factory.getbasetemp()), "--beams", 3, device=fp8_device, key=KEY
    ) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return deepl.DeepLClient(KEY, server_url=server.url)


def test_texts_are_translated_and_counted(client):
    before = client.get_usage().character.count
    results = client.translate_text(["Grün Hund", "", "Rot!"], target_lang="EN-GB")
    assert [(one.text, one.detected_source_lang, one.billed_characters) for one in results] == [
        ("Green Dog", "DE", 9),
        ("", "DE", 0),
        ("Red!", "DE", 4),
    ]
    assert client.translate_text(" \n", target_lang="de").text == " \n"
    usage = client.get_usage()
    assert (usage.character.count - before, usage.any_limit_reached) == (15, False)


def test_every_listed_language_can_be_asked_for(client):
    sources, targets = client.get_source_languages(), client.get_target_languages()
    assert [(one.code, one.name) for one in sources] == [("DE", "German"), ("EN", "English")]
    assert [(one.code, one.supports_formality) for one in targets] == [("DE", False), ("EN-US", False)]
    assert client.translate_text("Dog", source_lang=sources[1], target_lang=targets[0]).text == "Hund"
    assert client.translate_text("Hund", source_lang=sources[0], target_lang=targets[1]).text == "Dog"


def test_splitting_is_as_asked(client, server):
    def translate(text, splitting):
        before = server.metric("time_to_first_token_seconds_count")
        result = client.translate_text(text, target_lang="DE", split_sentences=splitting)
        return result.text, server.metric("time_to_first_token_seconds_count") - before

    text = "Red Dog! Green\nDog!\n\nRed"
    assert translate(text, None) == translate(text, deepl.SplitSentences.ALL) == ("Rot Hund! Grün\nHund!\n\nRot", 4)
    assert translate(text, deepl.SplitSentences.NO_NEWLINES) == ("Rot Hund! Grün Hund!\n\nRot", 3)
    assert translate("Red! Dog!", deepl.SplitSentences.OFF)[1] == 1


def test_forms_and_queries_work_too(server):
    form = urlencode({"text": ["Grün Hund", "Rot!"], "split_sentences": 0, "formality": "prefer_less"}, doseq=True)
    answer = server.json(f"{TRANSLATE}?target_lang=en-us", form, {"Content-Type": "application/x-www-form-urlencoded"})
    assert [one["text"] for one in answer["translations"]] == ["Green Dog", "Red!"]
    mislabelled = '\ufeff\n{"text": ["\ufeffDog"], "target_lang": "DE"}'.encode()
    assert server.json(TRANSLATE, mislabelled, {"Content-Type": "text/plain"})["translations"][0]["text"] == "Hund"
    assert server.json("/v2/languages?type=target")[1]["language"] == "EN-US"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target_lang": "FR"}, "only en to de, de to en"),
        ({"source_lang": "DE"}, "not trained to translate from DE to DE"),
        ({"formality": "more"}, "cannot follow a formality"),
        ({"context": "A story"}, "cannot follow a context"),
        ({"tag_handling": "tex"}, "tag_handling must be html or xml"),
        ({"style_rule": "house"}, "style_id is not implemented"),
        ({"split_sentences": "2"}, "0, 1 or nonewlines"),
        ({"extra_body_parameters": {"tone": "warm"}}, "tone is not a known parameter"),
    ],
)
def test_what_cannot_be_done_is_refused(client, options, words):
    with pytest.raises(deepl.DeepLException, match=f"Bad request.*{words}"):
        client.translate_text("Dog", **{"target_lang": "DE"} | options)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("text=Dog", "target_lang is missing"),
        ("text=Dog&target_lang=", "target_lang is empty"),
        ("text=Dog&target_lang=DE&target_lang=EN", "target_lang must be a string"),
        ("text=Gr%FCn&target_lang=EN", "UTF-8"),
        ('{"text": [], "target_lang": "DE"}', "text is empty"),
        ('{"text": [1], "target_lang": "DE"}', "text[0] must be a string"),
        ('{"text": ', "invalid JSON"),
    ],
)
def test_malformed_requests_are_refused(server, body, words):
    assert words in server.json(TRANSLATE, body, status=400)["message"]


def test_each_client_learns_what_the_server_will_not_do(server):
    with pytest.raises(deepl.AuthorizationException):
        deepl.DeepLClient("wrong", server_url=server.url).get_usage()
    chat = {"messages": [{"role": "user", "content": "Dog"}]}
    assert "no chat template" in server.json("/v1/chat/completions", chat, status=400)["error"]["message"]
