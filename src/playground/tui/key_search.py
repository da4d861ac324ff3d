"""Finding actions by a key, a name or the user's own words."""

import re

from playground.tui.actions import ACTIONS, Action
from playground.tui.keymap import Keymap, key_label

_FILLERS = {"a", "an", "the", "to", "of", "in", "my", "i", "how", "do", "can", "this"}
_MODIFIERS = {"ctrl", "shift", "alt", "super"}
_ALIASES = {"return": "enter", "pgup": "pageup", "pgdn": "pagedown"}


def search_actions(keymap: Keymap, query: str) -> list[Action]:
    """Return the actions that `query` finds, in the table's order."""
    actions = list(ACTIONS.values())
    if not (query := query.strip().lower()):
        return actions
    key = _as_key(query)
    pressed = [action for action in actions if key in _spellings(keymap, action)]
    if pressed and (len(key) == 1 or "+" in key):  # as words, these would find nearly everything
        return pressed
    if key.partition("+")[0] in _MODIFIERS and (
        held := [a for a in actions if any(s.startswith(key) for s in _spellings(keymap, a))]
    ):
        return held
    words = _words(query)
    words = [word for word in words if word not in _FILLERS] or words
    found = [a for a in actions if a in pressed or _has_words(_text(keymap, a), words)]
    # Headings come last, or "copy" would find all of "Copy, save and export".
    return found or [
        a for a in actions if _has_words(f"{a.task} {a.where} {_text(keymap, a)}", words)
    ]


def _as_key(query: str) -> str:
    """Spell a query as a key: "control-r", "ctrl r" and "^r" are all ctrl+r."""
    *modifiers, name = re.split(r"(?<=\w)\s*[\s+-]\s*(?=\S)", re.sub(r"^\^(?=.)", "ctrl+", query))
    modifiers = ["ctrl" if modifier == "control" else modifier for modifier in modifiers]
    return "+".join([*sorted(modifiers), _ALIASES.get(name, name)])


def _spellings(keymap: Keymap, action: Action) -> set[str]:
    return {each.lower() for key in keymap.keys(action.id) for each in (key, key_label(key))}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _text(keymap: Keymap, action: Action) -> str:
    labels = [key_label(key) for key in keymap.keys(action.id)]
    arrow = "arrow" if {"←", "→", "↑", "↓"} & set(labels) else ""
    return " ".join([action.id, action.description, action.words, *labels, arrow])


def _has_words(text: str, words: list[str]) -> bool:
    """Return whether each of `words` starts a word of `text`, or is the plural of one."""
    own = _words(text)
    return bool(words) and all(
        any(each.startswith(word) or f"{each}s" == word for each in own) for word in words
    )
