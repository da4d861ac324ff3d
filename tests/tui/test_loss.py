"""Finding the bad rows of a training file in the app."""

import json

import pytest

from tests.history.test_migration import FORMATS
from tests.support.sets import write_rows
from tests.support.training import chat, tiny_pair
from tests.tui.test_traces import SIZES, open_file


@SIZES
async def test_a_saved_loss_opens_into_its_rows_and_tokens(size, open_app):
    async with open_app("demo:bigram", size=size) as user:
        await open_file(user, FORMATS / "loss-1.json")
        await user.see("4 of 30 rows have a problem")
        await user.see("This row has nothing to train on")
        await user.press("down")
        await user.see("row 5 · line 6")
        await user.press("n")
        await user.see("→ 1")


@pytest.mark.slow
async def test_a_file_is_measured_and_its_unmarked_rows_are_written(open_app, home):
    tiny_pair(home / "tiny")
    write_rows(home / "train.jsonl", rows := [chat("Hi", "Ahoy"), chat("Ho", "")])
    async with open_app("transformers:tiny", history=True) as user:
        await user.press("ctrl+p", *"bad rows", "enter")
        await user.see("The training file")
        await user.press(*"train.jsonl", "enter")
        await user.see("Measure")
        await user.press("enter")
        await user.see("1 of 2 rows has a problem")
        await user.see("w write")
        await user.press("w")
        await user.see("The clean rows: 1 row")
        await user.press("escape", "f", *"nothing", "enter", "space", "w", "down", "enter")
        await user.see("Copied 1 row")
    assert json.loads((home / "train-kept.jsonl").read_text()) == rows[0]
