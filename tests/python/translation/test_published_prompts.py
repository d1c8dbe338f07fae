"""A published model is asked to translate in its own words. Here its chat template reports what it is asked."""

import pytest

from serving import chat_model

REPORTING = (
    "{% if 'weir' in asked %}{{ raise_exception('[' ~ asked | replace('\\n', '|') ~ ']') }}{% endif %}{{ asked }}"
)
PLAIN = "{% set asked = messages[0].content | string %}"
WITH_CODES = "{% set a = messages[0].content[0] %}{% set asked = a.source_lang_code ~ a.target_lang_code ~ a.text %}"
INSTRUCT = "Translate the following text from English to Portuguese (BR). Reply with the translation alone.||A weir"
TOWER = "Translate the following English source text to Portuguese (BR):|English: A weir|Portuguese (BR): "


@pytest.mark.parametrize(
    ("name", "flags", "prompt"),
    [
        ("chatty", [], INSTRUCT),
        ("chatty", ["--formality", "more"], "Use formal, polite forms of address.|" + INSTRUCT),
        ("chatty", ["--text-context", "Mills"], "Context, which is not to be translated:|Mills||" + INSTRUCT),
        ("chatty", ["--translation-template", r"{to_code}\n{source}"], "pt-br|A weir"),
        (
            "HY-MT1.5",
            [],
            "Translate the following segment into Portuguese (BR), without additional explanation.||A weir",
        ),
        ("Tower-Plus-2B", [], TOWER),
        ("EuroLLM-1.7B-Instruct", [], TOWER),
        ("translategemma", [], "enpt-BRA weir"),
    ],
)
def test_the_prompt_is_the_models_own(octavo, tmp_path, name, flags, prompt):
    folder = chat_model(tmp_path / name).folder
    (folder / "chat_template.jinja").write_text((WITH_CODES if name == "translategemma" else PLAIN) + REPORTING)
    command = ["translate", "--model", folder, "--from", "en", "--to", "pt-BR", "--context", 1024, "--device", "cpu"]
    assert f"[{prompt}]" in octavo.refuses(*command, *flags, input="A weir\n")
