"""A user who presses, pastes, points and resizes at random."""

import asyncio
import random
from collections import deque

from textual import events
from textual.geometry import Size

from playground.tui.actions import ACTIONS, Where
from playground.tui.compat import is_busy
from tests.tui.conftest import User, key_event
from tests.tui.monkey.world import HOSTILE, LOG, REQUEST, SURE_MODELS, TEXTS

_BOUND = [key for action in ACTIONS.values() for key in action.keys.split(",") if key]
_IN_PANES = [
    action.keys.split(",")[0]
    for action in ACTIONS.values()
    if action.keys and action.where in (Where.PANE, Where.REPLY)
]
_EDITING = (
    "enter enter escape escape tab tab up down left right pageup pagedown home end backspace "
    "delete space ctrl+a ctrl+d ctrl+k ctrl+u ctrl+v ctrl+w ctrl+x ctrl+y ctrl+z ctrl+left "
    "ctrl+pageup ctrl+pagedown shift+home shift+down f7 0 . - é 日"
)
_KEYS = [*_BOUND, *_EDITING.split()]
_WIDTHS = (*range(1, 14), 20, 27, 40, 41, 60, *[80, 120] * 8, 109, 160)
_HEIGHTS = (*range(1, 11), 14, *[24, 30] * 6, 55)

# Chance alone seldom gets this far. A step is a key, or text to paste after a "+".
_ASK = ["+the sea", "enter"]
_RUN_A_SET = ["ctrl+p", "+file of prompts", "enter", "+rows.jsonl", "enter", "enter"]
_RUN_A_SUITE = ["ctrl+p", "+open a suite", "enter", "+suite.toml", "enter", "enter"]
_LINE_UP_A_PAIR = ["f5", "+sure pair", "enter"]
_LINE_UP_DEMOS = ["f5", "+two demos", "enter"]
_ASK_MORE = [f"+The sea. {HOSTILE}. The boats.", "enter"]
_UNTIL_DONE = "…"
_ERRANDS = [
    _ASK,
    [f"+{HOSTILE}", "enter"],
    [*_ASK, "tab", "u", "equals_sign", "left", "l"],
    [*_ASK, "tab", "left", "shift+left"],
    [*_ASK, *_ASK, "f9"],
    [*_ASK, "f9", "enter"],
    ["tab", "left", "b"],
    [*_LINE_UP_DEMOS, *_ASK_MORE, _UNTIL_DONE, "tab", "left", "enter"],
    ["tab", "left", "left", "b", "enter", "h"],
    ["tab", "left", "f"],
    ["tab", "M"],
    ["tab", "s"],
    [*_LINE_UP_DEMOS, "ctrl+n", "+lab:text", "enter", "i", *_ASK, _UNTIL_DONE, "tab", "3", "s"],
    ["tab", "S"],
    ["tab", "y"],
    ["tab", "k"],
    ["tab", "v"],
    ["tab", "p", "up", "up", "up", "up", f"+{HOSTILE}"],
    ["ctrl+n", "+lab:late", "enter"],
    ["ctrl+n", "+demo:bigram", "enter"],
    ["ctrl+o", "ctrl+r"],
    ["ctrl+l", "ctrl+o", "enter"],
    ["ctrl+s", "+saved.json", "enter", "enter"],
    ["ctrl+o", "+saved.json", "enter"],
    ["ctrl+t"],
    ["ctrl+p"],
    ["f1"],
    ["f4"],
    ["f5", "down", "down", "enter"],
    [f"+{HOSTILE}", "f6"],
    ["f7", f"+{REQUEST}", "enter"],
    ["f7", f"+{REQUEST}", "down", "down", "a"],
    ["f7", f"+{LOG}", "enter", "down"],
    ["ctrl+p", "+replay", "enter"],
    ["ctrl+p", "+tool choice", "enter"],
    ["ctrl+p", "+picture", "enter"],
    ["ctrl+n", "+lab:calls", "enter", "i", *_ASK, "enter"],
    ["tab", "E", "down", "m"],
    ["tab", "T"],
    ["tab", "F"],
    [*_LINE_UP_A_PAIR, *_ASK, _UNTIL_DONE, "tab", "F"],
    ["tab", "L"],
    ["tab", "P", "home", "P"],
    ["tab", "t", "left", "B"],
    _RUN_A_SET,
    [*_RUN_A_SET, "s"],
    [*_RUN_A_SET, "slash"],
    ["f10", "down", "enter"],
    [*_LINE_UP_A_PAIR, *_RUN_A_SET, _UNTIL_DONE, "v"],
    ["f10", "r", "down", "down", "down", "enter"],
    ["f10", "o"],
    [*_RUN_A_SUITE, _UNTIL_DONE, "m", "y"],
    [*_RUN_A_SUITE, _UNTIL_DONE, "j"],
    [*_RUN_A_SUITE, "S", "enter"],
    [*_RUN_A_SUITE, "r", "enter"],
    ["tab", "question_mark"],
    [
        *_LINE_UP_DEMOS,
        *_ASK_MORE,
        _UNTIL_DONE,
        "tab",
        "left",
        "question_mark",
        "right",
        "space",
        "t",
    ],
    [*_LINE_UP_DEMOS, *_ASK_MORE, _UNTIL_DONE, "tab", "question_mark", "b", "down", "enter", "r"],
    [*_LINE_UP_A_PAIR, *_ASK_MORE, _UNTIL_DONE, "tab", "question_mark"],
    [*_LINE_UP_DEMOS, f"+the sea {HOSTILE} the boats", "tab", "D", "enter"],
    ["ctrl+p", "+diff from history", "enter", "down", "enter", "n", "s"],
    ["tab", "A"],
    ["tab", "tilde"],
    [*_LINE_UP_A_PAIR, *_ASK, _UNTIL_DONE, "tab", "tilde", "+lab:embeds", "enter"],
    [*_LINE_UP_DEMOS, *_ASK, _UNTIL_DONE, "ctrl+p", "+loaded models", "enter"],
    ["f12", "s"],
    [
        *_LINE_UP_A_PAIR,
        *_ASK_MORE,
        _UNTIL_DONE,
        "tab",
        "Z",
        "down",
        "enter",
        "f7",
        "+json",
        "enter",
        "up",
        "enter",
    ],
    ["ctrl+o", "+verify.json", "enter", "n", "m", "down"],
    ["ctrl+o", "+loss.json", "enter", "down", "n", "c", "space", "w"],
    [*_LINE_UP_DEMOS, "ctrl+p", "+bad rows", "enter", "+rows.jsonl", "enter", "enter"],
    ["ctrl+o", "+layers.json", "enter", "down", "left", "tab", "tab"],
    ["ctrl+o", "+shrink.json", "enter", "h", "y", "enter"],
    [*_LINE_UP_DEMOS, *_ASK_MORE, _UNTIL_DONE, "tab", "left", "V", "enter"],
    ["ctrl+o", "+trace.json", "enter", "down", "s", "enter", "tab", "I"],
    ["f12", "slash"],
    ["f12", "up", "enter"],
    ["f12", "A", "a", "enter"],
    [*_LINE_UP_A_PAIR, *_ASK, _UNTIL_DONE, "tab", "A", "enter", "tab"],
    ["+the sea", "ctrl+p", "+add this prompt", "enter", "ctrl+u", "+rows.jsonl", "enter"],
]
_ASK_TINY = ["f5", "+two tiny", "enter", "+big", "enter", _UNTIL_DONE, "tab", "home"]
INSIDE_A_MODEL = [
    [*_ASK_TINY, "Y", "down", "tab", "m"],
    [*_ASK_TINY, "Y", "V", "enter"],
    [*_ASK_TINY, "Y", "H", "down", "enter"],
    [*_ASK_TINY, "H", "enter", "backspace", "t", "enter", "left", "enter"],
    [*_ASK_TINY, "G"],
    [*_ASK_TINY, "G", "enter"],
    [*_ASK_TINY, "X", "down", "x"],
    [*_ASK_TINY, "r", "ctrl+p", "+device", "enter"],
    [*_ASK_TINY, "ctrl+p", "+bad rows", "enter", "+rows.jsonl", "enter", "enter"],
]


class Monkey(User):
    """Its seed decides what it does. The streams' timing is the machine's, so runs can differ."""

    def __init__(self, app, seed, errands=_ERRANDS):
        super().__init__(app)
        self.dice = random.Random(seed)
        self.trail = deque(maxlen=40)
        """The latest events, for the report of a failure."""
        self._all_errands, self._errands = errands, []
        weights = {
            self._key: 30, self._burst: 8, self._paste: 5, self._click: 14, self._double_click: 7,
            self._drag: 6, self._scroll: 5, self._hover: 11, self._resize: 6, self.run_errand: 6,
            self._stray_button: 2, self._go_to_a_pane: 5,
        }  # fmt: skip
        # Each seed has habits of its own, and so goes deeper into some part of the app.
        self._moves = list(weights)
        self._weights = [weight * self.dice.choice([0.3, 1, 2]) for weight in weights.values()]
        self._keys = self.dice.choice([_KEYS, _KEYS + _IN_PANES * 3])

    async def act(self):
        """Do one thing, and wait for the app to take it in, to finish with it, or not at all."""
        await self.dice.choices(self._moves, self._weights)[0]()
        patience = self.dice.random()
        if patience < 0.15:
            await self.wait_until_idle()
        elif patience < 0.8:
            await self._taken_in()

    async def run_errand(self):
        """Go back to the prompt and take the next of the errands, which come in shuffled rounds."""
        self._errands = self._errands or self.dice.sample(self._all_errands, len(self._all_errands))
        await self._go_to_the_prompt()
        for step in self._errands.pop():
            if step == _UNTIL_DONE:
                await self._taken_in()
                await self._wait(self._are_sure_models_done, lambda: "A reply never ended")
            else:
                self._post(events.Paste(step[1:]) if step.startswith("+") else key_event(step))
        await self._taken_in()

    def _are_sure_models_done(self):
        """Return whether the models that never hang have ended, in the panes and in a set."""
        open_set, busy = self.app.state.open_set, [p.model for p in self.panes if p.running]
        if self.app.state.workbench.limiter.sequential:  # they may wait behind one that does
            return True
        if open_set and open_set.runner:
            busy += [variant.model for variant in open_set.run.variants]
        return not busy or any(
            model.name not in (*SURE_MODELS, "bigram", "trigram", "tiny") for model in busy
        )

    async def _go_to_the_prompt(self):
        await self._taken_in()
        while self.app.screen is not self.main:
            self._post(key_event("escape"))
            await self._taken_in()
        self.main.action_to_prompt()

    async def _go_to_a_pane(self):
        await self._go_to_the_prompt()
        self._post(*map(key_event, ["tab", self.dice.choice("123"), "left"]))

    async def _taken_in(self):
        def done():
            if self.app._exception:
                raise self.app._exception
            return not is_busy(self.app)

        await asyncio.sleep(0)
        await self._wait(done, lambda: "The app stopped taking input")

    def _post(self, *messages):
        for message in messages:
            self.trail.append(message)
            self.app.post_message(message)

    def _point(self, kind, cell, button=1):
        self._post(kind(None, *cell, 0, 0, button, False, False, False))

    def _cell(self):
        """Choose a cell. Most are in a widget chosen evenly, or small ones would seldom be hit."""
        region = self.app.size.region
        widgets = self.app.screen._compositor.visible_widgets
        if widgets and self.dice.random() < 0.8:
            toasts = [widget for widget in widgets if type(widget).__name__ == "Toast"]
            bodies = [view.body for view in self.main.grid.views if view.body in widgets]
            chosen = self.dice.choice(self.dice.choice([toasts, bodies, []]) or list(widgets))
            region = widgets[chosen][0].intersection(region) or region
        # Text is mostly at the top left.
        x, y = (int(self.dice.random() ** 1.5 * length) for length in region.size)
        return region.x + x, region.y + y

    async def _key(self):
        self._post(key_event(self.dice.choice(self._keys)))

    async def _burst(self):
        keys = self.dice.choices(self._keys, k=self.dice.randint(2, 6))
        self._post(*map(key_event, self.dice.choice([keys, [keys[0], keys[0], keys[0]]])))

    async def _paste(self):
        self._post(events.Paste(self.dice.choice(TEXTS)))

    async def _click(self):
        self._click_at(self._cell())

    async def _double_click(self):
        cell = self._cell()
        for _ in range(self.dice.choice([2, 2, 3])):
            self._click_at(cell)
            for _ in range(self.dice.choice([0, 1, 3, 10, 30])):  # the first may be half handled
                await asyncio.sleep(0)

    def _click_at(self, cell):
        self._point(events.MouseDown, cell)
        self._point(events.MouseUp, cell)

    async def _drag(self):
        self._point(events.MouseDown, self._cell())
        for _ in range(self.dice.randint(1, 3)):
            self._point(events.MouseMove, end := self._cell())
        self._point(events.MouseUp, end)

    async def _stray_button(self):
        """Press or release alone, so that other things happen in the middle of a drag."""
        kind = self.dice.choice([events.MouseDown, events.MouseUp])
        self._point(kind, self._cell(), self.dice.randint(1, 3))

    async def _scroll(self):
        kind, cell = self.dice.choice([events.MouseScrollUp, events.MouseScrollDown]), self._cell()
        for _ in range(self.dice.randint(1, 4)):
            self._point(kind, cell, 0)

    async def _hover(self):
        self._point(events.MouseMove, self._cell(), 0)

    async def _resize(self):
        size = Size(self.dice.choice(_WIDTHS), self.dice.choice(_HEIGHTS))
        if size != self.app._driver._size:  # Textual never finishes with one that changes nothing
            self.app._driver._size = size
            self._post(events.Resize(size, size))
