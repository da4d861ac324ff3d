"""The keys in force for each action: the defaults, with the config's changes."""

import re
from typing import Annotated, TypeAlias

from textual.binding import Binding, BindingType
from textual.keys import Keys, key_to_character

from playground.config.validation import Location, OwnKeys, Section
from playground.config.values import Texts
from playground.core.errors import suggest
from playground.tui.actions import ACTIONS, OWN_SCREENS, Action, Where

_ON_EVERY_SCREEN = frozenset({"help", "palette", "export", "sets", "requests", "trace", "quit"})
_KeysTable: TypeAlias = Annotated[dict[str, Texts], OwnKeys(tuple(ACTIONS))]

_SHORT_NAMES = {"escape": "esc", "slash": "/", "left": "←", "right": "→", "up": "↑", "down": "↓"}
_SPELLINGS = {"esc": "escape", "return": "enter", "del": "delete", ",": "comma", "slash": "/"}
_NAMED_KEYS = {key.value for key in Keys if key.value.isalnum()}


def bindings(where: Where) -> list[BindingType]:
    """Return the bindings of all the actions that work in one place."""

    def call(action: Action) -> str:
        if where is Where.TOKEN:
            return f"perform_on_token('{action.id}')"
        return f"screen.perform('{action.id}')" if action.check else action.call

    return [binding(a.id, call(a)) for a in ACTIONS.values() if a.where is where]


def binding(name: str, call: str = "") -> Binding:
    """Bind the keys of the action `name`, wherever the config moves them, to a Textual action."""
    # With priority, keys act in the order typed, and not after a trip through a widget's queue.
    keys = ACTIONS[name].keys or _no_key(name)
    return Binding(keys, call or name, show=False, priority=True, id=name)


def _no_key(action: str) -> str:
    """Return a key that no keyboard has, since Textual takes no binding without one."""
    return f"no_key_{action}"


class Keymap:
    """The keys in force. A key that the config binds is taken from any default that has it."""

    def __init__(self, section: Section) -> None:
        self._rebound: dict[str, tuple[str, ...]] = section.read(_KeysTable)
        self._keys = {
            name: _read_keys(written, section.location.at(name))
            for name, written in self._rebound.items()
        }
        for name in self._rebound:
            self._settle_clashes(ACTIONS[name], section.location.at(name))

    @property
    def changes(self) -> dict[str, str]:
        """The keys that differ from the defaults, in the form of a Textual keymap."""
        return {name: ",".join(keys) or _no_key(name) for name, keys in self._keys.items()}

    def keys(self, action: str) -> list[str]:
        return self._keys.get(action, list(filter(None, ACTIONS[action].keys.split(","))))

    def label(self, action: str) -> str:
        """Return the action's first key as it is shown, or the palette's if it has none."""
        return next(map(key_label, self.keys(action) or self.keys("palette")), "(no key)")

    def _settle_clashes(self, action: Action, location: Location) -> None:
        nested = ({Where.PANE, Where.REPLY, Where.TOKEN}, {Where.SIDEBAR, Where.SLIDER})
        for other in ACTIONS.values():
            places = {action.where, other.where}
            meet = len(places) == 1 or Where.ANYWHERE in places or any(places <= n for n in nested)
            if len(places) > 1 and not places.isdisjoint(OWN_SCREENS):
                meet = not _ON_EVERY_SCREEN.isdisjoint({action.id, other.id})
            clashing = set(self.keys(action.id)) & set(self.keys(other.id))
            if other.id in self._rebound:  # a config may repeat two defaults that share enter
                clashing -= set(action.keys.split(",")) & set(other.keys.split(","))
            if other is action or not (meet and clashing):
                continue
            if other.id in self._rebound:
                problem = f'takes "{min(clashing)}", which {other.id} has too. Change one of them.'
                raise location.error(problem)
            self._keys[other.id] = [key for key in self.keys(other.id) if key not in clashing]


def key_label(key: str) -> str:
    *modifiers, name = key.split("+")
    if re.fullmatch(r"f\d+", name):
        name = name.upper()
    elif name not in _NAMED_KEYS:
        name = key_to_character(name) or name
    return "+".join([*modifiers, _SHORT_NAMES.get(name, name)])


def _read_keys(spellings: tuple[str, ...], location: Location) -> list[str]:
    keys = []
    for written in spellings:
        if len(written) > 1:
            written = written.lower().replace(" ", "")
        *modifiers, name = re.split(r"(?<=\w)[+-](?=.)", written)
        name = _SPELLINGS.get(name, name)
        known = len(name) == 1 or name in _NAMED_KEYS or key_to_character(name)
        if not known or not set(modifiers) <= {"ctrl", "shift", "alt", "super"}:
            hint = suggest(name, _NAMED_KEYS) if not known else 'Write it like "ctrl+r".'
            raise location.error(f'has "{written}", which is no key. {hint}')
        (spelt,) = Binding.make_bindings([(name, "")])  # spells "?" as question_mark
        keys.append("+".join([*sorted(modifiers), spelt.key]))
    if not keys:
        raise location.error("needs at least one key.")
    return keys
