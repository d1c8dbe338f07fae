"""The server's page, in a headless browser."""

import json
import shutil

import pytest

from serving import LONG_CONTEXT, MARKUP, PATIENCE, Server, word_translator

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

KEY = "heron-17"


@pytest.fixture(scope="module")
def translator(octavo, tmp_path_factory):
    return word_translator(octavo, tmp_path_factory.getbasetemp())


@pytest.fixture
def server(octavo, translator):
    with Server(octavo, translator, key=KEY) as server:
        yield server


@pytest.fixture(autouse=True)
def patience():
    expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture
def page(browser):
    """At a phone's width. It must need no other host, and raise no error."""
    page, problems = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda note: "status of 4" in note.text or problems.append(note.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()
    assert problems == []


def test_the_page_takes_a_key_translates_and_writes(page, server):
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the right one")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")

    page.get_by_label("Text to translate").fill("Green Dog!\nTag")
    expect(page.get_by_label("Translation")).to_have_text(f"Grün Hund!\n{MARKUP}")
    expect(page.locator("main b")).to_have_count(0)
    page.get_by_label("Swap the languages").click()
    expect(page.get_by_label("Translation")).to_have_text(f"Green Dog!\n{MARKUP}")  # tags alone are copied

    page.get_by_role("button", name="Write").click()
    page.get_by_label("Text to continue").fill("English: Red Tag\nGerman:")
    page.get_by_role("spinbutton", name="Temperature").fill("0")
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_label("Text to continue")).to_have_value(f"English: Red Tag\nGerman: Rot {MARKUP}")


def test_the_page_chats_and_markup_stays_text(page, octavo, translator, tmp_path):
    model = shutil.copytree(translator / "model", tmp_path / "chatty")
    template = "{% if 'No' in messages[-1].content %}{{ raise_exception('<b>no</b>') }}{% endif %}"
    (model / "chat_template.jinja").write_text(template + "English: {{ messages[-1].content }}\nGerman:")
    with Server(octavo, model, *LONG_CONTEXT) as server:
        page.goto(server.url)
        page.get_by_role("button", name="Chat", exact=True).click()
        page.get_by_role("spinbutton", name="Temperature").fill("0")
        for question, shown in (("Tag", ["Tag", MARKUP]), ("Dog", ["Tag", MARKUP, "Dog", "Hund"])):
            page.get_by_label("Message").fill(question)
            with page.expect_request("**/completions") as sent:
                page.keyboard.press("Enter")
            expect(page.locator(".message")).to_have_text(shown)
            expect(page.get_by_role("button", name="Send")).to_be_visible()
        assert [message["role"] for message in json.loads(sent.value.post_data)["messages"]] == [
            *("user", "assistant", "user")
        ]

        page.get_by_label("Message").fill("No")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("<b>no</b>")
        expect(page.get_by_label("Message")).to_have_value("No")
        expect(page.locator("b")).to_have_count(0)
        page.get_by_role("button", name="New chat").click()
        expect(page.locator(".message")).to_have_count(0)


def test_the_page_takes_tags_a_glossary_and_a_file(page, octavo, translator, tmp_path):
    with Server(octavo, translator) as server:
        page.goto(server.url)
        page.get_by_label("Tags").select_option("html")
        page.get_by_label("Text to translate").fill("<i>Green</i> Dog")
        expect(page.get_by_label("Translation")).to_have_text("<i>Grün</i> Hund")
        page.get_by_text("Glossary").click()
        page.get_by_role("textbox", name="Glossary").fill("Dog = Dackel")
        expect(page.get_by_label("Translation")).to_have_text("<i>Grün</i> Dackel")
        expect(page.locator("main i")).to_have_count(0)

        (tmp_path / "a.md").write_text("# Red Dog\n")
        with page.expect_download() as download, page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Translate a file").click()
            chooser.value.set_files(tmp_path / "a.md")
        assert download.value.path().read_text() == "# Rot Dackel\n"

        page.get_by_role("checkbox", name="Alternatives").check()
        page.get_by_label("Text to translate").fill("Purple weasels hum")
        expect(page.locator("#alternatives > *").first).to_be_visible()
