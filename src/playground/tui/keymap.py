"""The one table of actions. Bindings, hints, the help screen and the palette come from it."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, TypeAlias

from textual.binding import Binding, BindingType
from textual.keys import Keys, key_to_character

from playground.config.validation import Location, OwnKeys, Section
from playground.config.values import Texts
from playground.core.errors import suggest


class Where(StrEnum):
    ANYWHERE = "Anywhere"
    PROMPT = "Prompt"
    PANE = "Pane"
    REPLY = "Reply"
    SIDEBAR = "Parameters"
    SLIDER = "Slider"


@dataclass(frozen=True, slots=True)
class Action:
    id: str
    where: Where
    keys: str
    description: str
    call: str = ""
    """The Textual action, where it is not named like the id."""
    yields: bool = False
    """Whether it gives its key up to the config. A new action must, or it would break one."""


def _command(name: str, where: Where, keys: str, description: str, function: str) -> Action:
    """Make an action that calls `function`, given as module:name in the package `commands`."""
    return Action(name, where, keys, description, f"screen.command('{function}')", yields=True)


_TABLE = (
    Action("run_again", Where.ANYWHERE, "ctrl+r", "Run the last prompt again"),
    _command("edit", Where.ANYWHERE, "f9", "Edit an earlier prompt, and run it", "turns:edit"),
    _command("afresh", Where.ANYWHERE, "ctrl+l", "Start a new conversation",
             "turns:new_conversation"),
    Action("add_pane", Where.ANYWHERE, "ctrl+n", "Add a pane"),
    Action("next_area", Where.ANYWHERE, "tab", "Go to the next pane or area", "cycle(1)"),
    Action("previous_area", Where.ANYWHERE, "shift+tab", "Go to the previous one", "cycle(-1)"),
    Action("help", Where.ANYWHERE, "f1", "Show the keys"),
    Action("parameters", Where.ANYWHERE, "f2", "Parameters, mode, system prompt and prefill"),
    Action("colours", Where.ANYWHERE, "f3", "Switch token colours on or off"),
    Action("theme", Where.ANYWHERE, "f4", "Choose a theme", "app.pick_theme"),
    _command("presets", Where.ANYWHERE, "f5", "Use or save a preset or line-up", "history:presets"),
    _command("score", Where.ANYWHERE, "f6",
             "Score the prompt box: heat map and perplexity", "analysis:score"),
    _command("measure", Where.ANYWHERE, "f8", "Colour by probability, entropy or rank",
             "analysis:measure"),
    _command("history", Where.ANYWHERE, "ctrl+o",
             "History: search, open, rename or delete", "history:history"),
    _command("export", Where.ANYWHERE, "ctrl+s", "Export this comparison", "history:export"),
    _command("editor", Where.ANYWHERE, "ctrl+g", "Write in $EDITOR", "prompt:editor"),
    _command("insert_file", Where.ANYWHERE, "ctrl+t", "Put a file into the prompt",
             "prompt:insert_file"),
    Action("palette", Where.ANYWHERE, "ctrl+p", "Open the command palette"),
    Action("quit", Where.ANYWHERE, "ctrl+q", "Quit", "app.quit"),

    Action("run", Where.PROMPT, "enter", "Run in every enabled pane"),
    Action("new_line", Where.PROMPT, "ctrl+j,shift+enter", "Start a new line"),
    Action("cancel_all", Where.PROMPT, "escape", "Cancel all panes"),
    Action("earlier_prompt", Where.PROMPT, "up", "Bring back an earlier prompt"),
    Action("later_prompt", Where.PROMPT, "down", "Go to a later prompt"),

    Action("cancel", Where.PANE, "x,escape", "Cancel this pane"),
    Action("run_pane", Where.PANE, "r", "Regenerate: run this pane again"),
    _command("continue", Where.PANE, "g", "Continue a reply that was cut short",
             "turns:continue_reply"),
    _command("earlier_attempt", Where.PANE, "left_square_bracket",
             "Show the previous attempt or branch", "turns:earlier"),
    _command("later_attempt", Where.PANE, "right_square_bracket",
             "Show the next attempt or branch", "turns:later"),
    _command("tree", Where.PANE, "h", "See the tree of turns and branches", "turns:show_tree"),
    _command("adopt", Where.PANE, "a", "Adopt this conversation in all panes", "turns:adopt"),
    _command("markdown", Where.PANE, "v", "Switch between tokens and Markdown", "turns:markdown"),
    _command("details", Where.PANE, "y",
             "Details: the request as curl, usage and cost", "turns:details"),
    _command("cross_score", Where.PANE, "s", "Cross-score: recolour this reply by another model",
             "analysis:cross_score"),
    _command("matrix", Where.PANE, "M",
             "Matrix: score every reply under every model", "analysis:matrix"),
    _command("disagreement", Where.PANE, "equals_sign",
             "Compare the replies: their first disagreement",
             "analysis:disagreement"),
    _command("strip", Where.PANE, "u", "Show or hide the surprisal strips", "analysis:strip"),
    _command("sweep", Where.PANE, "S", "Sweep a parameter over several panes", "analysis:sweep"),
    Action("change_model", Where.PANE, "m", "Change this pane's model"),
    Action("tune", Where.PANE, "p", "Set parameters for this pane alone", "screen.tune"),
    Action("enter_key", Where.PANE, "k", "Enter a key for this pane's provider"),
    Action("get_probabilities", Where.PANE, "o", "Set what gives this pane probabilities"),
    Action("duplicate", Where.PANE, "d", "Duplicate this pane"),
    Action("close", Where.PANE, "w", "Close this pane"),
    Action("reopen", Where.PANE, "W", "Reopen the last closed pane", yields=True),
    Action("enable", Where.PANE, "e", "Disable or enable this pane"),
    Action("maximise", Where.PANE, "z", "Maximise or restore this pane"),
    Action("move_back", Where.PANE, "less_than_sign", "Move this pane back", "move(-1)"),
    Action("move_on", Where.PANE, "greater_than_sign", "Move this pane on", "move(1)"),
    Action("to_prompt", Where.PANE, "enter,i", "Go to the prompt", "screen.to_prompt"),
    *(Action(f"pane_{n}", Where.PANE, str(n), f"Go to pane {n}", f"go({n})") for n in range(1, 10)),

    Action("token_left", Where.REPLY, "left", "Inspect the previous token", "step(-1)"),
    Action("token_right", Where.REPLY, "right", "Inspect the next token", "step(1)"),
    Action("token_up", Where.REPLY, "up", "Inspect the token above", "climb(-1)"),
    Action("token_down", Where.REPLY, "down", "Inspect the token below", "climb(1)"),
    Action("select_left", Where.REPLY, "shift+left", "Select to the left", "step(-1, True)"),
    Action("select_right", Where.REPLY, "shift+right", "Select to the right", "step(1, True)"),
    Action("page_up", Where.REPLY, "pageup", "Scroll up a page", "page(-1)"),
    Action("page_down", Where.REPLY, "pagedown", "Scroll down a page", "page(1)"),
    Action("first_token", Where.REPLY, "home", "Inspect the first token"),
    Action("follow", Where.REPLY, "end", "Go to the end and follow the stream"),
    Action("next_doubt", Where.REPLY, "n", "Go to the next unsure token", "doubt(1)", yields=True),
    Action("previous_doubt", Where.REPLY, "N", "Go to the previous unsure token", "doubt(-1)",
           yields=True),
    _command("branch", Where.REPLY, "b", "Branch from this token", "analysis:branch"),
    _command("fork", Where.REPLY, "f", "Fork from this token into every pane", "analysis:fork"),
    _command("lens", Where.REPLY, "l", "Show or hide the sampler lens", "analysis:lens"),
    Action("fold", Where.REPLY, "t", "Show or fold the reasoning"),
    Action("copy", Where.REPLY, "c,ctrl+c", "Copy the selection, or else the reply"),

    Action("control_up", Where.SIDEBAR, "up", "Go to the control above", "walk(-1)"),
    Action("control_down", Where.SIDEBAR, "down", "Go to the control below", "walk(1)"),
    Action("leave_parameters", Where.SIDEBAR, "escape", "Leave the parameters", "leave"),
    Action("apply", Where.SIDEBAR, "enter", "Run again with these parameters"),

    Action("decrease", Where.SLIDER, "left", "Lower the value", "nudge(-1)"),
    Action("increase", Where.SLIDER, "right", "Raise the value", "nudge(1)"),
    Action("decrease_more", Where.SLIDER, "shift+left", "Lower it by five steps", "nudge(-5)"),
    Action("increase_more", Where.SLIDER, "shift+right", "Raise it by five steps", "nudge(5)"),
    Action("unset", Where.SLIDER, "backspace,delete", "Unset it, or follow all panes again"),
)  # fmt: skip

ACTIONS = {action.id: action for action in _TABLE}
_KeysTable: TypeAlias = Annotated[dict[str, Texts], OwnKeys(tuple(ACTIONS))]

_SHORT_NAMES = {"escape": "esc", "left": "←", "right": "→", "up": "↑", "down": "↓"}
_SPELLINGS = {"esc": "escape", "return": "enter", "del": "delete", ",": "comma"}
_NAMED_KEYS = {key.value for key in Keys if key.value.isalnum()}


def bindings(where: Where) -> list[BindingType]:
    # With priority they run in the order typed, not after a trip through the widget's queue.
    return [
        Binding(a.keys, a.call or a.id, a.description, show=False, priority=True, id=a.id)
        for a in _TABLE
        if a.where is where
    ]


class Keymap:
    """The keys in force: the defaults, with the config's changes."""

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
        """The rebound keys, for Textual. It takes no empty list, so that is a key nobody has."""
        return {name: ",".join(keys) or f"no_key_{name}" for name, keys in self._keys.items()}

    def keys(self, action: str) -> list[str]:
        return self._keys.get(action, ACTIONS[action].keys.split(","))

    def label(self, action: str) -> str:
        """Return the action's first key as it is shown, or the palette's if it has none."""
        return key_label((self.keys(action) or self.keys("palette"))[0])

    def _settle_clashes(self, action: Action, location: Location) -> None:
        nested = ({Where.PANE, Where.REPLY}, {Where.SIDEBAR, Where.SLIDER})
        for other in _TABLE:
            places = {action.where, other.where}
            meet = len(places) == 1 or Where.ANYWHERE in places or places in nested
            clashing = set(self.keys(action.id)) & set(self.keys(other.id))
            if other is action or not (meet and clashing):
                continue
            if other.id in self._rebound or not other.yields:
                problem = f'takes "{min(clashing)}", which {other.id} has. Rebind that as well.'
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
        (binding,) = Binding.make_bindings([(name, "")])  # spells "?" as question_mark
        keys.append("+".join([*sorted(modifiers), binding.key]))
    if not keys:
        raise location.error("needs at least one key.")
    return keys
