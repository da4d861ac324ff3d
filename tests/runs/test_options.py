"""Any setting can be swept or differ between variants, and reaches the server as it was given."""

import json

import pytest

import playground
from playground.cli.main import main
from playground.config.lineups import lineup_table, read_lineup
from playground.config.loading import load_config
from playground.config.validation import Location, Section
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import UsageError
from playground.core.pane_names import label_of
from playground.core.request import ModelRef
from playground.runs.eval.panes import open_row
from playground.runs.eval.set_run import SetRun
from playground.runs.options import OptionReader
from tests.support.server import chat_answer

TIDE, MOON = ({"name": name, "parameters": {"type": "object"}} for name in ("tide", "moon"))
SCHEMA = {"type": "object", "properties": {"team": {"type": "string"}}}
PANE = PaneSetup(ModelRef("lab", "m"))


@pytest.fixture
def command(home, server, lab_config, capsys):
    server.script("m", chat_answer("Hi"))
    for name, value in {"a": [TIDE], "b": [MOON], "s": SCHEMA}.items():
        (home / f"{name}.json").write_text(json.dumps(value))
    (home / "rows.csv").write_text("text,title\nsalt,sea\n")

    def run(line, *more):
        status = main([*line.split(), *more, "--config", lab_config])
        return status, capsys.readouterr()

    return run


def lineup_of(**options):
    return OptionReader(load_config(), options, for_set=True).lineup(Lineup([PANE]))


def tools_sent(server):
    return sorted([t["function"]["name"] for t in p.body.get("tools", ())] for p in server.posts)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-m lab:m --tools a.json -m lab:m --tools b.json", [["moon"], ["tide"]]),
        ("-m lab:m --tools a.json -m lab:m --tools unset", [[], ["tide"]]),
        ("-m lab:m --tools a.json -m lab:m", [["tide"], ["tide"]]),
        ("-m lab:m --sweep tools=a.json,b.json,unset", [[], ["moon"], ["tide"]]),
    ],
)
def test_each_model_is_sent_its_own_tools(command, server, flags, expected):
    assert command(f"run Hi {flags}")[0] == 0
    assert tools_sent(server) == expected


def test_a_schema_is_swept_from_python(command, server, lab_config):
    with playground.Client(config=lab_config) as client:
        client.eval(["lab:m"], ["Hi"], sweep={"schema": [SCHEMA, None]})
    assert sorted("response_format" in post.body for post in server.posts) == [False, True]


@pytest.mark.parametrize(
    "flags",
    [
        ["-m", "lab:m", "--prompt", "A {{ text }}", "-m", "lab:m", "--prompt", "B {{ title }}"],
        ["-m", "lab:m", "--sweep", 'prompt=["A {{ text }}", "B {{ title }}"]'],
    ],
)
def test_each_variant_has_its_own_template_and_the_run_resumes(command, server, flags):
    status, printed = command("eval rows.csv --format json", *flags)
    report = json.loads(printed.out)
    assert status == 0
    assert sorted(p.body["messages"][0]["content"] for p in server.posts) == ["A salt", "B sea"]
    labels = [variant["label"] for variant in report["variants"]]
    assert labels == ['prompt "A {{ text }}"', 'prompt "B {{ title }}"']

    resume = f"eval --resume {report['id']}"
    assert command(resume)[0] == command(resume, *flags)[0] == 0
    assert "have changed" in command(resume, "--prompt", "A {{ text }}")[1].err
    run = SetRun.open(report["id"])
    trees = open_row(run, 0, run.lineup).comparison.trees
    run.close()
    assert [tree.path[0].prompt for tree in trees] == ["A salt", "B sea"]


def test_a_baseline_is_the_variant_that_had_the_same_template(command):
    line = "eval rows.csv -m lab:m --expect Hi --format json"
    _, printed = command(line, "--sweep", 'prompt=["A {{ text }}", "B {{ text }}"]')
    number = str(json.loads(printed.out)["id"])
    _, printed = command(line, "--prompt", "B {{ text }}", "--baseline", number)
    run = SetRun.open(json.loads(printed.out)["id"])
    run.close()
    assert run.names_before == {0: 'lab:m · prompt "B {{ text }}"'}


@pytest.mark.parametrize(
    ("second", "words"), [("{{ nothing }}", "nothing"), ("{title}", "names the column")]
)
def test_every_template_is_checked_before_anything_is_sent(command, server, second, words):
    sweep = "prompt=" + json.dumps(["{{ text }}", second])
    status, printed = command("eval rows.csv -m lab:m --sweep", sweep)
    assert (status, server.posts) == (2, [])
    assert words in printed.err


def test_a_tool_choice_must_suit_every_variant():
    with pytest.raises(UsageError, match='No tool is named "tide"'):
        lineup_of(tool_choice="tide", sweep={"tools": [[TIDE], [MOON]]})


def test_variants_are_told_apart_and_saved_whole():
    tools = [[TIDE], [TIDE | {"description": "High water"}], None]
    lineup = lineup_of(
        sweep={"tools": tools, "schema": [SCHEMA, None], "mode": ["chat", "completion"]}
    )
    labels = {label_of(pane, lineup.panes) for pane in lineup.panes}
    assert len(labels) == 12
    assert "mode chat · tools none · schema team" in labels
    assert read_lineup(Section(lineup_table(lineup), Location("test"))) == lineup
