"""Glossaries and documents on DeepL's routes, through the official client."""

import json
import os
import shutil
import time

import pytest

from conftest import ROOT
from serving import Server, wait_until, word_translator

deepl = pytest.importorskip("deepl")

FIXTURE = ROOT / "tests/fixtures/state-v1"
PAIR = {"source_lang": "EN", "target_lang": "DE"}


@pytest.fixture
def start(octavo, tmp_path_factory, tmp_path):
    (tmp_path / "keys").write_text("mill heron-17\nweir otter-4\n")
    flags = ["--api-keys", tmp_path / "keys", "--state", tmp_path / "state"]
    return lambda: Server(octavo, word_translator(octavo, tmp_path_factory.getbasetemp()), *flags)


def clients_of(server):
    server.key = "heron-17"
    return [deepl.DeepLClient(key, server_url=server.url) for key in ("heron-17", "otter-4")]


def test_a_glossary_outlasts_a_kill_and_is_private_to_its_key(start, tmp_path):
    with start() as server:
        made = clients_of(server)[0].create_glossary_from_csv("Dogs", csv_data='Dog,"Dackel, klein"\r\n', **PAIR)
        server.process.kill()
        server.process.wait()
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700
    with start() as server:
        own, other = clients_of(server)
        assert [(one.glossary_id, one.entry_count) for one in own.list_glossaries()] == [(made.glossary_id, 1)]
        assert own.get_glossary_entries(made) == {"Dog": "Dackel, klein"}
        assert own.translate_text("Red Dog", glossary=made, **PAIR).text == "Rot Dackel, klein"
        assert other.list_glossaries() == []
        for use in (other.get_glossary, other.delete_glossary):
            with pytest.raises(deepl.GlossaryNotFoundException):
                use(made.glossary_id)
        with pytest.raises(deepl.DeepLException, match="no such glossary"):
            other.translate_text("Dog", glossary=made, **PAIR)
        own.delete_glossary(made)
        assert own.list_glossaries() == []


def test_a_multilingual_glossary_is_edited(start):
    entries = deepl.api_data.MultilingualGlossaryDictionaryEntries
    with start() as server:
        client, _ = clients_of(server)
        made = client.create_multilingual_glossary(
            "A", [entries("en", "de", {"Dog": "Dackel"}), entries("de", "en", {"Rot": "Ruby"})]
        )

        def translate(**more):
            return client.translate_text("Red Dog", glossary=made, **PAIR, **more).text

        assert translate() == "Rot Dackel"
        client.update_multilingual_glossary_dictionary(made, entries("en", "de", {"Red": "Rosa"}))
        assert translate() == "Rosa Dackel"
        assert translate(extra_body_parameters={"terms": {"Dog": "Pudel"}}) == "Rosa Pudel"
        assert (
            client.replace_multilingual_glossary_dictionary(made, entries("en", "de", {"Red": "Rosa"})).entry_count == 1
        )
        assert translate() == "Rosa Hund"
        assert client.get_multilingual_glossary_entries(made, "de", "en").dictionaries[0].entries == "Rot\tRuby"
        client.delete_multilingual_glossary_dictionary(made, source_lang="en", target_lang="de")
        with pytest.raises(deepl.DeepLException, match="no terms from en to de"):
            client.translate_text("Dog", glossary=made.glossary_id, **PAIR)
        assert client.update_multilingual_glossary_name(made, "B").name == "B"
        assert [one.name for one in client.list_multilingual_glossaries()] == ["B"]


def test_a_document_is_private_and_goes_with_its_download_or_its_time(start, tmp_path):
    (tmp_path / "a.html").write_text("<p>Red <b>Dog</b>")
    with start() as server:
        own, other = clients_of(server)
        own.translate_document_from_filepath(tmp_path / "a.html", tmp_path / "b.html", target_lang="DE")
        assert (tmp_path / "b.html").read_text() == "<p>Rot <b>Hund</b>"
        assert not list((tmp_path / "state/documents").glob("*/*"))
        with pytest.raises(deepl.DeepLException, match="is a PDF"):
            own.translate_document_upload(b"%PDF-", filename="a.pdf", **PAIR)

        kept, old = (own.translate_document_upload(b"Dog", filename="../a.txt", **PAIR) for _ in range(2))
        wait_until(lambda: own.translate_document_get_status(old).done and own.translate_document_get_status(kept).done)
        for client, handle in ((other, kept), (own, deepl.DocumentHandle(kept.document_id, old.document_key))):
            with pytest.raises(deepl.DeepLException, match="no document"):
                client.translate_document_get_status(handle)
    for file in (tmp_path / "state/documents").glob(f"*/{old.document_id}.*"):
        os.utime(file, (0, time.time() - 25 * 3600))
    with start() as server:
        own, _ = clients_of(server)
        assert own.translate_document_download(kept).content == b"Hund"
        assert not list((tmp_path / "state/documents").glob("*/*"))


def test_a_state_folder_of_version_1_opens(start, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "state", copy_function=shutil.copy)
    with start() as server:
        client, _ = clients_of(server)
        (glossary,) = client.list_glossaries()
        assert client.translate_text("Dog", glossary=glossary, **PAIR).text == "Dackel"
        assert client.translate_document_download(deepl.DocumentHandle("D0C", "KEY")).content == b"Hund\n"


def test_answers_fit_the_specification(start, shared_data):
    jsonschema = pytest.importorskip("jsonschema")
    spec = json.loads((shared_data("specs") / "deepl.json").read_text())

    def check(path, body=None, method=None, status=200, **ids):
        answer = server.json(path.format(**ids), body, method=method, status=status)
        operation = spec["paths"][path.partition("?")[0]][(method or ("POST" if body else "GET")).lower()]
        schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
        jsonschema.Draft7Validator(schema | {"components": spec["components"]}).validate(answer)
        return answer

    with start() as server:
        client, _ = clients_of(server)
        dictionary = {"source_lang": "en", "target_lang": "de", "entries": "Dog\tDackel", "entries_format": "tsv"}
        made = check("/v2/glossaries", dictionary | {"name": "A"}, status=201)["glossary_id"]
        check("/v3/glossaries", {"name": "B", "dictionaries": [dictionary]}, status=201)
        for path in ("/v2/glossaries", "/v3/glossaries", "/v2/glossary-language-pairs", "/v3/languages/resources"):
            check(path)
        check("/v3/glossaries/{glossary_id}/entries?source_lang=en&target_lang=de", glossary_id=made)
        check("/v3/glossaries/{glossary_id}/dictionaries", dictionary, "PUT", glossary_id=made)
        assert [one["lang"] for one in check("/v3/languages?resource=translate_text")] == ["de", "en"]
        answer = check("/v2/translate", {"text": ["<b>Dog</b>"], "tag_handling": "xml", "show_sentences": True} | PAIR)
        assert answer["translations"][0]["sentences"][0]["text"] == "Hund"
        handle = client.translate_document_upload(b"Dog", filename="a.txt", **PAIR)
        check("/v2/document/{document_id}", {"document_key": handle.document_key}, document_id=handle.document_id)
