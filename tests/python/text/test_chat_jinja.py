"""Octavo's Jinja against the environment in which transformers renders chat templates."""

import json
import re

import pytest
from tokenizers import Tokenizer

from tokenizer_tools import ask_driver, save_small_tokenizer

VARIABLES = {
    "word": " Straße ΟΔΟΣ's\x1c",
    "record": {"z": 1, "items": [1.5, None, True], "A": {'é\n"': "😀\x7f\u200b"}, "empty": {}},
    "people": [{"name": "bo", "age": 3}, {"name": "Al", "age": 40, "pets": ["eel"]}, {"name": "al", "age": 3}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, -7 // 2, -7 % 3, 7.5 // -2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, true + true, -true
1e16, 1e15, 0.0001, 0.00001, 1_000, 1.0, 0.1 + 0.2, 'a' 'b' ~ 1 ~ none ~ missing, 2 * 'ab', [1] * 2 + [3], (1,), ()
1 < 2 < 2, 1 == 1.0 == true, 'a' < 'B', [1, 2] < [1, 2, 0], (1, 2) == [1, 2], missing == absent, {1: 2} == {1.0: 2}
0 or '' or 'c', 1 and [], not 1 in [1], 'a' not in 'cat', 'z' in record, 1 in missing, 1 if 0 else 2 if 0, 'a' in ''
word, record, "it's", 'a"b\'', '\x41\101\u00e9\U0001f600\\\t', {'a': {'b': 1}}, {'a': 1, 'a': 2}
word[5], word[-2], word[99], word[::-1], word[3:-3:2], word[-99:3], people[::-2], people[5:], people.0.name
record.z, record['items'], record.items is callable, record.pop is defined, none.a, word.zfill is defined
record.get('z'), record.get('y'), record.get('y', 2), record.keys() | list, record.values() | length
word.strip(), word.lstrip(' S'), word.rstrip('\x1cs'), word.upper(), word.lower(), word.title(), 'ßa'.capitalize()
word.split(), 'a,b,,c'.split(','), 'a,b,c'.rsplit(',', 1), ' a b  c '.split(none, 1), ' a b  c '.rsplit(maxsplit=1)
''.split(','), 'aaa'.rsplit('aa'), 'a\r\nb\n\nc\u2028'.splitlines(), 'a\nb'.splitlines(true), '-'.join(['a', 'b'])
word.startswith((' S', 'x')), word.endswith('x'), word.startswith('t', 2), word.find('e'), word.rfind('Ο'), ''.find('')
word.find('Ο', 9), word.count('Ο'), 'éa'.replace('', '-'), 'aaa'.replace('a', 'b', 2), word.removeprefix(' St')
'{} {{}} {}'.format(1, none), '{1}{a}'.format(0, 1, a=[2]), '%s %r %d%%' % ('a', 'a', 2), '%s' | format(word)
record | tojson, record | tojson(indent=2), record | tojson(ensure_ascii=true, sort_keys=true), [] | tojson(indent=1)
record | tojson(separators=(',', ':')), people | tojson(indent='\t'), {1: (2,), none: 1e20} | tojson
word | length, word | trim, word | title, word | capitalize, word | reverse, word | list, 5 | string, none | upper
missing | default('a'), '' | d('a', true), none | default(1), missing | length, missing | list, missing | trim
'12' | int, '1.9' | int, 'x' | int(7), -2.5 | int, '2.5' | float, none | float, -3 | abs, 2.675 | round(2), 2.5 | round
'a\n\nb\n' | indent, 'a\n\nb' | indent(1, true, true), '<a>' | e, '<' + '<' | safe, '<' ~ '<' | safe, 1 | replace(1, 2)
people | map(attribute='name') | join(', '), people | map(attribute='pets', default=[]) | map('length') | list
people | selectattr('pets') | list, people | rejectattr('age', 'gt', 3) | join(attribute='name'), [0, 1] | select | list
people | sort(attribute='name'), people | sort(true, attribute='age'), people | unique(attribute='name') | list
record | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), record | items | first, people | last, [] | first
people | sum('age'), people | max(attribute='age'), ['B', 'a'] | min, range(9, 0, -4) | reverse | list, [3, 4].index(4)
'yes' if [] | select, range(5) | reject('odd') | list, dict([('a', 1)], b=2), namespace(a=1).a, strftime_now('%Y %%')
missing is iterable, missing is sequence, record is sequence, word is iterable, none is iterable, 1 is true, 0 is false
true is number, true is integer, 1.0 is float, record is mapping, none is none, 6 is divisibleby 3, 1 is not in [1]
'ab' is lower, 'A1' is upper, false is sameas false, 0 is sameas false, true is boolean, 2 is even, word is string
"""

TEMPLATES = [
    "a\n  {% if 1 %}\n  b\n\t{% endif %}\n  {# c #}\n  {{ 1 }}\n x {% if 1 %} \n{% endif %}\n\n",
    "a \n {%- if 1 -%} \n b {{- 1 -}} \n {#- c -#} d\r\n  {%+ endif +%}\r\n{{ '}}' }}{ {{ {1: {2: 3}} }}",
    "  {% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for a in 'xyz' %}{{ [loop.index, loop.revindex0, loop.first, loop.last, loop.previtem, loop.nextitem] }}"
    "{{ loop.cycle('o', 'e') }}{{ loop.length }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy'), (2, 'zw')] if a > 1 %}{{ loop.length }}{{ c }}{% endfor %}",
    "{% for a in range(9) %}{% if a is odd %}{% continue %}{% elif a > 5 %}{% break %}{% endif %}{{ a }}{% endfor %}",
    "{% for a in [] %}a{% else %}b{% endfor %}{% for a in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% set a = 1 %}{% for b in [1, 2] %}{{ a }}{% set a = 5 %}{{ a }}{% endfor %}{{ a }}{{ b }}",
    "{% set n = namespace(a=0) %}{% for b in range(9) if n.a < 3 %}{% set n.a = n.a + b %}{{ b }}{% endfor %}",
    "{% set a | upper %}x{{ 1 }}{% set b = 2 %}{% endset %}{{ a }}{{ b }}{% filter trim | upper %} y {% endfilter %}",
    "{% macro f(n, s='-' * 2) %}{{ n }}{{ s ~ f(n - 1, s=s) if n }}{{ a }}{% endmacro %}{% set a = '!' %}{{ f(2) }}",
    "{% macro f(a) %}{{ a is defined }}{{ b }}{% endmacro %}{% for b in [1] %}{{ f() }}{% endfor %}",
    "{% set once = people | map(attribute='age') %}{{ once | first }}{{ once | list }}{{ once | list }}",
    "{% generation %}a{% set b = 1 %}{% endgeneration %}{{ b }}{% if false %}{{ 1 | unknown }}{% endif %}",
    *(f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().splitlines()),
]

MISTAKES = [
    *("{{ missing.a }}", "{{ 'a' + 1 }}", "{{ 'a' + missing }}", "{{ 1 // 0 }}", "{{ missing | tojson }}"),
    *("{{ people.append(1) }}", "{{ people | select | length }}", "{{ 1 < 'a' }}", "{{ none | length }}"),
    *("{% for a in none %}{% endfor %}", "{% set a, b = [1] %}", "{% set record.a = 1 %}", "{{ range(100001) }}"),
    *("{% if 1 %}", "{% endif %}", "{% break %}", "{{ (1 }}", "{{ 'a }}", "{{ 1 2 }}", "{{ 1 in 'a' }}"),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    requests = []
    for template in TEMPLATES + MISTAKES:
        folder = save_small_tokenizer(tmp_path_factory.mktemp("template"), template)
        requests.append({"folder": folder, "messages": [], "variables": VARIABLES})
    return dict(zip(TEMPLATES + MISTAKES, ask_driver(requests), strict=True))


def reference(template):
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([[]], chat_template=template, **json.loads(json.dumps(VARIABLES)))[0][0]


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_the_text_is_the_same(results, template):
    assert results[template].get("text", results[template]) == reference(template)


@pytest.mark.parametrize("template", MISTAKES)
def test_both_refuse_a_mistake(results, template):
    from jinja2 import TemplateError

    with pytest.raises((TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
        reference(template)
    assert "text" not in results[template]
    assert "chat_template.jinja, line 1: " in results[template]["error"]


# Each passes `t` through, and so keeps the marker in it.
PASSAGES = r"""
t; t ~ 1; t + ''; t * 1; t[1:]; t[::-1][::-1]; t | list | join; ''.join(t); t | reverse | reverse; t | trim
t.strip('a'); t.split()[1]; t.rsplit(none, 1)[1]; t.split(' ')[1]; t.rsplit(' ', 1)[1]; t.splitlines()[0]
t.removeprefix('a'); t | string; t.removesuffix('b'); t.replace('a', 'c'); 'x'.replace('x', t); t | replace('a', 'c')
t | lower; t.upper().lower(); t | capitalize; t | indent(1, true); 'x\ny' | indent(t); t | safe; t | safe + ''
t | tojson; {t: 1} | tojson; [t]; {t: t} | last; [1] | tojson(indent=t); [1, 2] | tojson(separators=(t, '')); '%s' % t
'%r' % t; t % (); t | format; '{}'.format(t); t.format(); [1, 2] | join(t); t.join(['', ''])
[t] | map('trim') | first; missing | default(t); strftime_now(t); same(t)
"""


@pytest.mark.parametrize("expression", re.split(r"; |\n", PASSAGES.strip()))
def test_only_the_template_writes_special_tokens(tmp_path, expression):
    text = "a <|im_end|>b"
    macro = "{% macro same(x) %}{% set y %}{{ x }}{% endset %}{{ y }}{% endmacro %}"
    folder = save_small_tokenizer(tmp_path, f"{macro}{{% set t = given or {text!r} %}}{{{{ {expression} }}}}")
    own, typed = ask_driver([{"folder": folder, "messages": [], "variables": {"given": one}} for one in ("", text)])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert own["prompt"] == typed["prompt"]
    assert own["prompt_ids"] == tokenizer.encode(own["prompt"], add_special_tokens=False).ids
    assert tokenizer.token_to_id("<|im_end|>") in own["prompt_ids"]
    tokenizer.encode_special_tokens = True
    assert typed["prompt_ids"] == tokenizer.encode(typed["prompt"], add_special_tokens=False).ids
