"""An option applies to the model before it, or to all, or is refused. None is dropped."""

import argparse

import pytest

from playground.cli.main import command_function, commands, main
from playground.cli.options import apply_settings, build_workbench
from playground.cli.run import build_parser
from playground.config.loading import load_config
from playground.core.errors import UsageError
from tests.support.server import chat_answer

A, B = "-m demo:bigram", "-m demo:trigram"
CONFIG = """
[presets.cold]
temperature = 0
top_k = 1
[presets.hot]
temperature = 2
[lineups.pair]
panes = [{model = "demo:bigram", system = "own", params = {seed = 1}}, {model = "demo:trigram"}]
"""


@pytest.fixture
def panes(home):
    (home / "a.txt").write_text("a")
    (home / "b.txt").write_text("b")
    (home / "c.toml").write_text(CONFIG)

    def settings(line):
        arguments, config = build_parser().read(line.split()), load_config(home / "c.toml")
        workbench = build_workbench(arguments, config)
        apply_settings(arguments, config, workbench)
        texts = {"system": workbench.system_for, "prefill": workbench.prefill_for}
        return [
            workbench.params_for(pane) | {name: of(pane) for name, of in texts.items() if of(pane)}
            for pane in workbench.panes
        ]

    return settings


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{A} --system-file a.txt {B} --system-file b.txt", [{"system": "a"}, {"system": "b"}]),
        (f"{A} --system x {A} --system-file b.txt", [{"system": "x"}, {"system": "b"}]),
        (f"{A} --prefill x {B} --prefill y {B}", [{"prefill": "x"}, {"prefill": "y"}, {}]),
        (f"{A} --seed 1 {B} --seed 1 {B}", [{"seed": 1}, {"seed": 1}, {}]),
        (f"{A} {B} --seed 1 --seed 1", [{"seed": 1}] * 2),
        (f"{A} --seed 1 {B} --seed unset", [{"seed": 1}, {}]),
        (f"{A} --preset cold --top-k unset", [{"temperature": 0}]),
        (f"{A} --seed 1 {B}", [{"seed": 1}] * 2),
        (
            f"{A} --seed 1 {B} --seed 2 --top-k 3",
            [{"seed": 1, "top_k": 3}, {"seed": 2, "top_k": 3}],
        ),
        (f"{A} {B} --stop x --stop y", [{"stop": ("x", "y")}] * 2),
        (f"--stop s {A} --stop x {B} --stop y", [{"stop": ("s", "x")}, {"stop": ("s", "y")}]),
        (
            f"--top-k 5 {A} --preset cold {B} --preset hot",
            [{"temperature": 0, "top_k": 5}, {"temperature": 2, "top_k": 5}],
        ),
        (f"{A} --sweep seed=1,2 {B} --sweep top_k=3", [{"seed": 1}, {"seed": 2}, {"top_k": 3}]),
        ("--lineup pair --system x --seed 7", [{"system": "x", "seed": 7}] * 2),
        (
            f"--lineup pair {A} --seed 2 {B} --seed 3",
            [{"system": "own", "seed": 1}, {}, {"seed": 2}, {"seed": 3}],
        ),
    ],
)
def test_each_setting_reaches_the_models_that_it_is_for(panes, line, expected):
    assert panes(line) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{A} {B} --system a --system b", "--system was given twice for demo:trigram"),
        (f"{A} --system a --system-file a.txt", "--system and --system-file were both given"),
        (f"--system a {A} --system b {B}", "before the first -m and again after it"),
        (f"{A} --system a {A}", "--system follows only one model"),
        (f"{A} --system a --seed 1 {B} --system b", "--seed follows only one model"),
        (f"{A} --label x --label y", "--label was given twice"),
        (f"{A} --image a.png {B} --image b.png", "cannot differ between them"),
        (f"{A} --tools a.json --tools b.json", "--tools was given twice"),
        (f"{A} --sweep prompt=a,b", "Only a set has a prompt template"),
        (f"{A} --seed 1 --sweep seed=2,3", "seed is set twice"),
        (f"{A} --sweep seed=1,2 --sweep seed=3,4", "seed is set twice"),
        (f"{A} --logit-bias 1=5 --logit-bias 1=-5", "two biases"),
        (f"{A} --mode completion --system a", "no place for a system prompt"),
        (f"{A} --mode completion --sweep system=a,b", "no place for a system prompt"),
    ],
)
def test_what_would_be_dropped_or_misread_is_refused(panes, line, words):
    with pytest.raises(UsageError, match=words):
        panes(line)


@pytest.mark.parametrize("command", ["app", *commands()])
def test_no_option_keeps_only_its_last_value(command):
    parser = command_function(command, "build_parser")()
    assert [a.dest for a in parser._actions if type(a) is argparse._StoreAction] == []


def test_each_server_is_sent_its_own_system_prompt(server, lab_config):
    server.script("m", chat_answer("Hi"))
    models = ["-m", "lab:m", "--system", "a", "-m", "lab:m", "--system", "b"]
    assert main(["run", "--config", lab_config, *models, "Hi"]) == 0
    assert sorted(seen.body["messages"][0]["content"] for seen in server.posts) == ["a", "b"]
