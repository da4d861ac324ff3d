"""Commands that open more of a turn's tokens: its JSON fields, and its prompt."""

import asyncio
import math

from playground.core.errors import ModelError
from playground.core.text import excerpt
from playground.core.token_place import section_tokens
from playground.reports.fields import ReplyField, format_field, least_sure_first
from playground.tui.background import start_latest
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.screens.main import MainScreen

_HIDDEN = (
    "This provider does not show a prompt's tokens. Local models, llama-server and vLLM do. "
    "Details ({}) has the request as it was sent."
)


class FieldChooser(Menu[ReplyField]):
    """Chooses a field of a JSON reply, to go to its least likely token."""

    HINTS = "↑↓ choose · enter go to its least likely token · esc close"


async def fields(screen: MainScreen) -> None:
    body, turn = screen.grid.current.body, selected_turn(screen)
    reply, revision = turn.shown, turn.shown.revision
    found = await asyncio.to_thread(least_sure_first, reply)

    def item(each: ReplyField) -> Item:
        path, value, chance = format_field(reply, each)
        forced = any(map(section_tokens(reply, each.section).is_forced, _span(each)))
        return Item(f"{excerpt(path, 60)} = {value[:200]}", "forced · " * forced + chance)

    def go(each: ReplyField) -> None:
        if reply.revision == revision:
            logprob = section_tokens(reply, each.section).logprob
            at = min(_span(each), key=lambda at: math.inf if (p := logprob(at)) is None else p)
            body.show_tokens()
            body.move_cursor(body.position(turn, at, each.section))

    options = await asyncio.to_thread(lambda: [(item(each), each) for each in found])
    screen.ask(FieldChooser("Fields, the least sure first", options), go)


def _span(each: ReplyField) -> range:
    return range(each.field.first, each.field.last + 1)


def prompt_tokens(screen: MainScreen) -> None:
    """Show a turn's prompt as tokens, then with their probabilities, then as it was typed."""
    body, turn = screen.grid.current.body, selected_turn(screen)
    body.sync()
    if (layout := body.transcript.turn_layouts.get(turn)) is None:
        return
    shown = layout.prompt_tokens
    if shown and shown.measured:
        layout.prompt_tokens = None
        return

    async def load() -> None:
        try:
            prompt = await screen.state.workbench.client.prompt_tokens(
                turn.reply, shown is not None
            )
        except ModelError as error:
            screen.notify(error.message, severity="warning")
            layout.prompt_tokens = None  # or a model that cannot score would keep it on show
        else:
            if prompt is None:
                screen.notify(_HIDDEN.format(screen.state.keymap.label("details")))
            layout.prompt_tokens = prompt
        layout.reading_prompt = False
        body.sync()
        if layout.prompt_tokens and not shown:
            body.scroll_to_turn(turn)

    layout.reading_prompt = True
    start_latest(body, "prompt tokens", load)
