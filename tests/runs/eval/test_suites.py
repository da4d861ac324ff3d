"""Suites and their examples: what they send, what they refuse, and writing one."""

import re
import shutil
from pathlib import Path

import pytest

import playground
from playground.core.extras import is_installed
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.suite_writer import write_suite
from tests.conftest import need, need_llama
from tests.support.bench import make_client
from tests.support.server import Answer, sse
from tests.support.sets import TICKETS, answering, judging, parity, sent_to

SAMPLE = Path(__file__).parents[2] / "formats" / "suite-1.toml"
ROWS = "text,team\n" + "".join(f"Number {n},{parity(str(n))}\n" for n in range(6))
BASE = 'data = "rows.csv"\nprompt = "{{ text }}"\nexpect = "{{ team }}"\n'
VARIANT = '[[variants]]\nmodel = "lab:m"\n'


@pytest.fixture(autouse=True)
def folder(server, home):
    server.script("m", answering(parity))
    server.script("judge", judging(bool))
    (folder := home / "evals").mkdir()
    (folder / "rows.csv").write_text(ROWS)
    (folder / "terse.txt").write_text("Be terse.\n")
    (folder / "checks.py").write_text("def is_brief(reply, row):\n    return len(reply.text) < 4")
    return folder


def suite(folder, text):
    (folder / "suite.toml").write_text(text, encoding="utf-8")
    return "evals/suite.toml"


def turns(seen):
    return [message["content"] for message in seen.body["messages"]]


def test_the_suite_of_version_1_runs_from_any_folder(python_client, server, folder):
    shutil.copy(SAMPLE, folder / "suite.toml")
    ran = python_client().eval("evals/suite.toml", jobs=1)
    assert [(v.label, v.accuracy, v.params) for v in ran.variants] == [
        ("terse", 0.5, {"temperature": 0, "max_tokens": 8}),
        ("bare", 0.5, {"temperature": 0.5}),
    ]
    assert [each["pass_rate"] for each in ran.variants[0].checks] == [1, 1, 0.5, 1]
    first, second = map(turns, sent_to(server, "m")[:2])
    assert first == ["Be terse.", "Number 1", "odd", "Number 2", "even", "Number 0"]
    assert (second, ran.passed) == (["Which? Number 0"], False)


def test_flags_outrank_a_suite(python_client, server, folder):
    shutil.copy(SAMPLE, path := folder / "suite.toml")
    client, flags = python_client(), {"limit": 1, "check": "regex:e", "example_count": 1}
    assert client.eval(path, system="New.", temperature=1, **flags).passed
    assert [(turns(each)[0], each.body["temperature"]) for each in server.posts] == [
        ("New.", 1)
    ] * 2
    assert client.eval("lab:m", path, **flags).passed
    assert turns(server.posts[-1]) == ["Number 1", "odd", "Number 0"]
    rows = [{"text": "Number 9"}]
    assert client.eval(path, rows, **flags).rows[0].answer == "odd"


def test_a_suite_as_people_type_it_gives_the_same_result(python_client, folder):
    clean = f"{BASE}fail_under = 0.5\nchecks = ['regex:odd']\ntop_p = 0.5\n{VARIANT}"
    typed = (
        '\ufeffData = " rows.csv"\r\nPROMPT = “{{ text }}”\r\nExpect = "{{ Team }}"\r\n'
        'Fail-Under = ".5"\r\nChecks = "regex:odd"\r\nVariants = "LAB:m"\r\n'
        '[Params]\r\nTop-P = "0.5"'
    )
    one, other = (python_client().eval(suite(folder, text)) for text in (clean, typed))
    assert (one.passed, one.variants[0].params) == (True, {"top_p": 0.5})
    assert [r.checks for r in one.rows] == [r.checks for r in other.rows]
    assert (other.passed, other.variants[0].params) == (True, {"top_p": 0.5})


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("version = 2", "version is newer than 1. Upgrade"),
        ("temprature = 0", 'temprature is not a known key. Did you mean "temperature"'),
        ("check = 'json'", 'Did you mean "checks"'),
        ("model = 'lab:m'", r"model is not a known key. Give each model a \[\[variants\]\]"),
        (f"{VARIANT}fail_under = 0.5", r"variants\[1\].fail_under .* move it above"),
        ("fail_under = 90", "fail_under must be a number from 0 to 1"),
        ("checks = ['json', 'eqals:a']", r'checks\[2\] is wrong: .* Did you mean "equals"'),
        ("checks = ['regex:(']", r"checks\[1\] is wrong: .*not a regular expression"),
        ("checks = [1]", r"checks\[1\] must be text"),
        ("choices = ['a', 'b']", "choices must be a column's name. For a list, use choice"),
        ("target = '{{ a'", "target is wrong: It is not a valid template"),
        (f"{VARIANT}temperature = 'hot'", r"variants\[1\].temperature is wrong"),
        (f"{VARIANT}system_file = 'x.txt'", r"variants\[1\].system_file is wrong: .*evals/x.txt"),
        (f"{VARIANT}{VARIANT}tools = 'x.json'", r"variants\[2\].tools is wrong"),
        ("[[variants]]\nlabel = 'a'", r"variants\[1\].model is missing"),
        ("variants = ['nope:m']", r"variants\[1\].model is wrong"),
        (f"examples = {{ count = 2 }}\n{VARIANT}", "examples.data is missing"),
        ("examples = { data = 'a.csv', n = 2 }", "examples.n is not a known key"),
        ("system = 'a'\nsystem_file = 'terse.txt'", "system_file and system are both set"),
        ("", r"with -m or under \[\[variants\]\]"),
    ],
)
def test_a_fault_names_the_key_and_the_cure(python_client, server, folder, text, fault):
    with pytest.raises(playground.UsageError, match=fault):
        python_client().eval(suite(folder, BASE + text))
    assert server.posts == []


def test_a_written_suite_sends_the_very_same_requests(python_client, server, folder, home, lab):
    (folder / "tools.json").write_text('[{"name": "f", "parameters": {"default": null}}]')
    more = (
        '[[variants]]\nmodel = "lab:m"\ntools = "unset"\nstop = []\nsystem = "a\\r\\nb"\n'
        'schema = { type = "string" }\nlogit_bias = { 5 = 1 }\nexamples.seed = 3\n'
    )
    text = SAMPLE.read_text().replace("version = 1", 'tools = "tools.json"\nstop = "x"') + more
    client = python_client(history=True)
    first = client.eval(suite(folder, text))
    run, path = SetRun.open(first.id), home / "other" / "saved.toml"
    path.parent.mkdir()
    code, registry = {"checks.py:is_brief": folder / "checks.py"}, make_client(lab).registry
    outline = run.outline
    path.write_text(write_suite(path, run.lineup, outline.task, outline.data, {}, code, registry))
    run.close()
    assert str(home) not in path.read_text()
    server.seen.clear()
    again = client.eval(path, reuse=first)
    assert (server.posts, [r.correct for r in again.rows]) == ([], [r.correct for r in first.rows])


def shown(client, server, **options):
    server.seen.clear()
    task = {"prompt": "{{ text }}", "expect": "{{ team }}", "examples": "evals/rows.csv"}
    client.eval("lab:m", "evals/rows.csv", **task | options, jobs=1)
    return [turns(seen) for seen in server.posts]


def test_drawn_examples_are_shared_and_never_the_row_itself(python_client, server, folder):
    client = python_client()
    (folder / "solved.csv").write_text(ROWS.upper() + "number  1,odd\nNumber 8,\n")
    options = {"examples": "evals/solved.csv", "example_count": 3}
    drawn = shown(client, server, **options, example_seed=1)
    for *examples, asked in drawn:
        numbers = {text[-1] for text in examples[::2]}
        assert (len(examples), len(numbers), numbers & {asked[-1], "8"}) == (6, 3, set())
    assert len({tuple(each[:-1]) for each in drawn}) == 4
    assert drawn == shown(client, server, **options, example_seed=1)
    assert drawn != shown(client, server, **options, example_seed=2)
    assert [len(each) for each in shown(client, server)] == [11] * 6


def test_an_example_is_worded_as_its_variant_words_a_row(python_client, server):
    options = {"sweep": {"prompt": ["Q: {{ text }}"]}, "prompt": None, "prefill": "Team:"}
    sent = shown(python_client(), server, **options, example_count=1, example_reply="{{ team }}!")
    assert sent[0] == ["Q: Number 1", "Team: odd!", "Q: Number 0", "Team:"]


def test_in_completion_mode_examples_are_text_and_end_the_reply(python_client, server):
    done = Answer([sse({"choices": [{"text": " odd", "finish_reason": "stop"}]}), sse("[DONE]")])
    server.script("m", done)
    options = {"prompt": "Q: {{ text }}\nA:", "expect": "{{ team }}", "mode": "completion"}
    rows = [{"text": "Number 1", "team": "odd"}]
    python_client().eval("lab:m", rows, **options, examples="evals/rows.csv", example_count=2)
    body = server.posts[0].body
    assert body["prompt"] == "Q: Number 0\nA: even\n\nQ: Number 2\nA: even\n\nQ: Number 1\nA:"
    assert body["stop"] == ["\n\n"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"example_count": 7}, "it has 6 different examples with a reply, and 7 are asked for"),
        ({"example_seed": 1}, "Say how many"),
        ({"expect": None}, "none of its rows has a reply to show"),
        ({"check": "regex"}, "are patterns"),
        ({"example_reply": "{{ label }}"}, 'rows.csv, line 1: there is no column "label"'),
        ({"example_reply": "team"}, 'names the column "team"'),
        ({"examples": None, "example_count": 1}, "need a file"),
    ],
)
def test_examples_that_cannot_be_shown_are_refused(python_client, server, options, cause):
    with pytest.raises(playground.UsageError, match=cause):
        shown(python_client(), server, **options)
    assert server.posts == []


@pytest.mark.models
@pytest.mark.parametrize("mode", ["chat", "completion"])
@pytest.mark.parametrize("provider", ["llama", "transformers"])
def test_a_local_model_reads_examples_once_and_still_repeats(
    python_client, request, provider, mode
):
    need(is_installed(provider), f"the {provider} extra is not installed")
    path = request.getfixturevalue("smol_gguf" if provider == "llama" else "smol")
    rows = [{"text": f"{word} is missing"} for word in ("My card", "A file", "The map")]
    task = {"prompt": "{{ text }}\nTeam:", "mode": mode, "seed": 1, "max_tokens": 2}
    task |= {"examples": TICKETS, "example_count": 3, "example_reply": "{{ team }}"}
    client = python_client()
    forwards, backwards = (client.eval(f"{provider}:{path}", rows[::by], **task) for by in (1, -1))
    replies = [forwards.replies(row)[0] for row in range(3)]
    first, *later = sorted(replies, key=lambda reply: reply.usage.cached_tokens)
    assert first.usage.cached_tokens == 0
    assert all(each.usage.prompt_tokens - each.usage.cached_tokens < 16 for each in later)
    assert [each.tokens for each in replies] == [
        backwards.replies(row)[0].tokens for row in (2, 1, 0)
    ]


@pytest.mark.models
def test_the_example_suite_runs_on_a_real_model_and_reuses_it_from_another_folder(
    python_client, smol_gguf, home
):
    need_llama()
    for name in ("one", "other"):
        shutil.copytree(Path(TICKETS).parent, home / name)
        (home / name / "m.gguf").symlink_to(smol_gguf)
        path = home / name / "tickets.toml"
        path.write_text(re.sub(r"transformers:[^\"]+", "llama:./m.gguf", path.read_text()))
    client = python_client()
    first = client.eval("one/tickets.toml", limit=2)
    first.write("base.json")
    assert all(0 < row.checks[2]["share"] < 1 for row in first.rows)
    again = client.eval("other/tickets.toml", limit=3, reuse="base.json", baseline="base.json")
    assert [(v.answered, v.reused, v.changes["rows"]) for v in again.variants] == [(3, 2, 2)] * 2
    assert [row.checks for row in again.rows[:4]] == [row.checks for row in first.rows]
