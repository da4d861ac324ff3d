"""Recognising keys by their value."""

import json
import random
import string

import pytest

from playground.core.secrets import is_key, keys_in, mask_keys, redact_all

PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk-or-v1-", "gsk_", "xai-", "hf_", "ghp_", "r8_"]


def drawn(dice, length):
    return "".join(dice.choices(string.ascii_letters + string.digits, k=length))


def test_a_key_is_found_wherever_a_word_can_start_and_its_mask_keeps_every_offset():
    dice = random.Random(20)
    for _ in range(300):
        key = dice.choice(
            [dice.choice(PREFIXES) + drawn(dice, dice.randint(32, 99)), "AIza" + drawn(dice, 35)]
        )
        before, after = (
            dice.choice(["", "Use ", "KEY=", '"', "a\n", "鍵"]),
            dice.choice(["", ". Ok"]),
        )
        text = before + key + after
        assert mask_keys(text) == before + "[key]".ljust(len(key), "*") + after
        assert json.loads(mask_keys(json.dumps(text, ensure_ascii=False))) == mask_keys(text)
        assert redact_all(text) == f"{before}[key]{after}"
        assert (is_key(key), is_key(f"Bearer {key}"), is_key(f"It is {key}")) == (True, True, False)


@pytest.mark.parametrize(
    "text",
    [
        "sk-learn-classifier-comparison-notebook",
        "a task-9f8a7b6c5d4e3f2a1b0c9d8e7f6a",
        "Authorization: Bearer YOUR_API_KEY_GOES_HERE",
        "hf_hub_download_with_a_very_long_name_indeed",
        "123e4567-e89b-12d3-a456-426614174000",
        "sk-xxxxxxxxxxxxxxxxxxxxxxxx"[:15],
        "iVBORw0KGgo/AKIAABCDEFGHIJKLMNOP/AAAA",
    ],
)
def test_what_only_resembles_a_key_is_left(text):
    assert keys_in(text) == set()


def test_the_environments_key_is_masked_unless_it_is_a_word(monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", "9f8a7b6c5d4e3f2a1b0c9d8e7f6a5b4c")
    monkeypatch.setenv("LOCAL_API_KEY", "placeholder")
    masked = mask_keys("A placeholder for 9f8a7b6c5d4e3f2a1b0c9d8e7f6a5b4c")
    assert masked == "A placeholder for [key]" + "*" * 27
