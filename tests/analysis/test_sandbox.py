"""Templates that would cost without bound are refused, and all others render as in Jinja."""

import tracemalloc
from pathlib import Path

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from playground.analysis.sandbox import BoundedEnvironment, TemplateLimitError

LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
GROWING = "{% set n = namespace(v=START) %}{% for _ in range(99) %}{% set n.v = STEP %}{% endfor %}"
WIDE = "{% set wide = 'a' * 10**5 %}"
TEMPLATES = Path(__file__).parents[1] / "templates"


def growing(start, step):
    return GROWING.replace("START", start).replace("STEP", step) + "{{ n.v }}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ 9**(9**9) }}",
        "{{ 'a' * 10**10 }}",
        "{{ 10**10 * [0] }}",
        "{{ 'a'|center(10**10) }}",
        "{{ 'a'|center(width=10000000000) }}",
        "{{ 'a'.ljust(10**10) }}",
        "{{ '1'.zfill(10**10) }}",
        "{{ 'a\tb'.expandtabs(10**9) }}",
        "{{ ('a\n' * 10**5)|indent(10**5) }}",
        "{{ '%9999999999s' % 'a' }}",
        "{{ '%*s' % (10**10, 'a') }}",
        "{{ '%.999999999f'|format(1.0) }}",
        "{{ '{:>9999999999}'.format(1) }}",
        "{{ '{:{}}'.format(1, 10**10) }}",
        "{{ '{a:{b}}'.format_map({'a': 1, 'b': 10**10}) }}",
        "{{ [1]|batch(10**10, 0)|list }}",
        "{{ 1.5|round(10**9, 'ceil') }}",
        "{{ [[1]]|tojson(indent=10**10) }}",
        "{{ (1).to_bytes(10**10, 'big') }}",
        WIDE + "{{ wide|replace('a', wide) }}",
        WIDE + "{{ wide|replace(new=wide, old='') }}",
        WIDE + "{{ wide.replace('', wide) }}",
        WIDE + "{{ wide.join(wide) }}",
        WIDE + "{{ range(999)|map('string')|join(wide) }}",
        WIDE + "{{ wide.translate({97: wide}) }}",
        WIDE + "{{ wide|wordwrap(1, wrapstring=wide) }}",
        WIDE + "{{ ('{0}' * 10**5).format(wide) }}",
        WIDE + "{{ [wide] * 10**5 }}",
        WIDE + "{{ dict.fromkeys(range(99999), wide) }}",
        WIDE + LOOPS.replace("BODY", "{{ wide }}"),
        WIDE + "{% set all %}" + LOOPS.replace("BODY", "{{ wide }}") + "{% endset %}",
        "{{ range(99999)|map('center', 10**6)|list }}",
        growing("'ab'", "n.v + n.v"),
        growing("'ab'", "n.v ~ n.v"),
        growing("3", "n.v * n.v"),
        growing("[]", "[n.v, n.v]"),
        growing("()", "(n.v, n.v)"),
        growing("{}", "dict(a=n.v, b=n.v)"),
        growing("'\\\\'", "n.v|tojson"),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(text) %}{{ f(text[1:]) }}{% endmacro %}{{ f('a' * 10**7) }}",
    ],
)
def test_a_template_that_would_use_up_the_memory_is_refused(source):
    tracemalloc.start()
    try:
        with pytest.raises(TemplateLimitError):
            BoundedEnvironment().from_string(source).render()
        assert tracemalloc.get_traced_memory()[1] < 600 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "source",
    [
        LOOPS.replace("BODY", ""),
        LOOPS.replace("BODY", "x"),
        LOOPS.replace("b in range(99999)", "b in range(99999) if false"),
        "{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% for n in [60] recursive %}{% if n %}{{ loop([n - 1] * 2) }}{% endif %}{% endfor %}",
        "{{ range(99999)|select('in', range(-99999, 0)|list)|list }}",
        "{{ [1]|slice(10**12)|list }}",
    ],
)
def test_a_template_that_would_not_end_is_stopped(source, monkeypatch):
    monkeypatch.setattr("playground.analysis.sandbox.LONGEST_S", 0.05)
    with pytest.raises(TemplateLimitError, match="runs for over"):
        BoundedEnvironment().from_string(source).render()


@pytest.mark.parametrize(
    "source",
    [
        *(path.read_text() for path in sorted(TEMPLATES.glob("*.jinja"))),
        "{% for m in messages[::-1] %}{{ loop.revindex }}/{{ loop.length }}{{ m }}{% endfor %}",
        "{% for a, b in {'x': 1}|items %}{{ a ~ b ~ none }}{% else %}none{% endfor %}",
        "{% for m in absent %}{% else %}none{% endfor %}{% set a, b = 1, 2 %}{{ a + b }}",
        "{{ messages|selectattr('role', 'eq', 'user')|map(attribute='content')|join(', ') }}",
        "{{ '%05.1f%%' % 2.25 }} {{ '{:>6,}'.format(1234) }} {{ 2**10 % 7 }} {{ '-' * 3 }}",
        "{{ '{}: {}'.format('at', 20260301120000) }} {{ 'Time: 20260301120000 %s' % 1 }}",
        "{{ messages|tojson(indent=2) }} {{ 'a\nb'|indent(2) }} {{ 'a b c'|wordwrap(2) }}",
        "{% filter upper %}a{% endfilter %}{% autoescape true %}<{{ '<' }}{% endautoescape %}",
        "{{ [[1], [2]]|sum(start=[]) }} {{ ', '.join(['a', 'b']|map('upper')) }}",
        "{{ 2.55|round(1) }}",
        "{% for n in [[1, [2]]] recursive %}{{ loop(n) if n is iterable else n }}{% endfor %}",
    ],
    ids=lambda source: source[:30],
)
def test_an_ordinary_template_renders_as_in_jinja(source):
    messages = [{"role": role, "content": "Hi <b>"} for role in ("user", "assistant", "user")]
    ours, theirs = (
        kind().from_string(source).render(messages=messages, add_generation_prompt=True)
        for kind in (BoundedEnvironment, ImmutableSandboxedEnvironment)
    )
    assert ours == theirs


def test_a_text_may_be_built_in_steps_that_together_are_over_the_limit():
    source = (
        "{% set n = namespace(text='') %}{% for _ in range(400) %}"
        "{% set n.text = n.text + 'a' * 5000 %}{% endfor %}{{ n.text|length }}"
    )
    assert BoundedEnvironment().from_string(source).render() == "2000000"
