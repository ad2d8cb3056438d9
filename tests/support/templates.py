"""Chat templates that between them use all of the grammar, and seeded mutations of templates."""

import random
import re

CHATML = """{%- for turn in messages %}
    {{- '<|im_start|>' + turn['role'] + '\\n' + turn.content | trim + '<|im_end|>\\n' -}}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

SOUND_TEMPLATES = [
    CHATML,
    "chatml",
    "[INST] {query} }} %} #} <s>",
    "{# a stray {% if %} #}{{ \"it's {% \\x41\\\"\" 'joined' }}{% generation %}x{% endgeneration %}",
    "{% if a is not none and b not in [1, 2.5, -3,] %}a{% elif not not c <= d != e %}b{% else %}c{% endif %}",
    "{% for k, v in x.items() if v is divisibleby 3 %}{% break %}{% continue %}{% else %}none{% endfor %}",
    "{% set a, b = 1, (2, 3) %}{% set ns.text %}t{% endset %}{{ {'a': {'b': x[1:][::-1][0].c}} | tojson(indent=2) }}",
    "{% macro m(a, b='') %}{{ caller() }}{% endmacro %}{% call(x) m(*a, **b) %}{{ f()() ~ 7 // 2 % 3 }}{% endcall %}",
    "{% filter upper %}{{ a if b else c if d }}{% endfilter %}{{ x is sameas(y) or +x * 9223372036854775807 }}",
]

_WORDS = r"""
    {{ }} {% %} {# #} {{- -}} {%- -%} {%+ ( ) [ ] { } , . : | = == != < >= + - ~ * ** / // % ' " \ \u \x4 $
    if elif else endif for in endfor set endset macro endmacro call endcall filter endfilter break raw
    generation not and or is x 1 1.5 99999999999999999999 'text'
"""
TEMPLATE_WORDS = _WORDS.split()


def mutate(template: str, rng: random.Random) -> str:
    """Drops, replaces, inserts or swaps a word or a mark, or cuts the template short there."""
    spans = [match.span() for match in re.finditer(r"\w+|\{[{%#]|[}%#]\}|\S", template)]
    (start, end), (other_start, other_end) = rng.choice(spans), rng.choice(spans)
    before, here, after = template[:start], template[start:end], template[end:]
    word = rng.choice(TEMPLATE_WORDS)
    middles = ["", word, f" {word} ", f"{word} {here}", here + word, template[other_start:other_end]]
    return rng.choice([before, *(before + middle + after for middle in middles)])
