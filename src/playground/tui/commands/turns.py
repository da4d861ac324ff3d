"""Commands on a conversation, its turns and their tokens."""

import asyncio
import math

from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import ModelError, UsageError
from playground.core.text import excerpt
from playground.core.token_place import ANSWER, section_tokens
from playground.reports.fields import ReplyField, format_field, least_sure_first
from playground.reports.summary import differing_settings, format_call
from playground.session import branching, conversation
from playground.tui.background import start_latest
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.details import DetailsDialog
from playground.tui.dialogs.edit import EditDialog, not_blank
from playground.tui.screens.main import MainScreen

_DEEPEST_INDENT = 12
_NO_PROMPT_TOKENS = (
    "This provider does not show a prompt's tokens. Local models, llama-server and vLLM do. "
    "Details ({}) has the request as it was sent."
)


class TreeChooser(Menu[Turn]):
    """Chooses a turn from a pane's conversation tree."""


def selected_turn(screen: MainScreen) -> Turn:
    """Return the turn that an action in the current pane applies to."""
    if (turn := screen.grid.current.body.turn) is None:
        raise UsageError("This pane has no reply yet.")
    return turn


def new_conversation(screen: MainScreen) -> None:
    """Start a new conversation in every pane."""
    state = screen.state
    had_replies = any(state.workbench.comparison.replies())
    state.workbench.start_new_chat()
    screen.drawer.show(None)
    screen.action_to_prompt()
    if had_replies and state.recorder and not state.recorder.problem:
        key = state.keymap.label("history")
        screen.notify(f"That conversation is in history ({key}).", timeout=3)


def edit(screen: MainScreen) -> None:
    workbench, view = screen.state.workbench, screen.grid.current
    trees = (pane.tree for pane in (view.pane, *workbench.enabled) if pane.enabled)
    paths = ([t for t in tree.path if t.prompt or t.origin is not Origin.SCORED] for tree in trees)
    turns = next(filter(None, paths), [])

    def edit_turn(turn: Turn) -> None:
        def run(prompt: str) -> None:
            conversation.edit(workbench, turn, prompt)
            screen.prompt.remember(prompt)

        title = f"Edit turn {len(turn.lineage)}"
        screen.ask(EditDialog(screen.state, title, turn.prompt, not_blank), run)

    if not turns:
        raise UsageError("No enabled pane has a prompt to edit yet.")
    if (chosen := view.body.chosen_turn) in turns or len(turns) == 1:
        edit_turn(chosen if chosen and chosen in turns else turns[0])
    else:
        options = [(Item(excerpt(t.prompt, 200), f"turn {len(t.lineage)}"), t) for t in turns]
        screen.ask(Menu("Edit which prompt?", options, len(turns) - 1), edit_turn)


def continue_reply(screen: MainScreen) -> None:
    """Continue a reply that was cut short."""
    branching.continue_reply(
        screen.state.workbench, screen.grid.current.pane, selected_turn(screen)
    )


def truncate(screen: MainScreen) -> None:
    pane = screen.grid.current.pane
    conversation.retry_truncated(screen.state.workbench, pane, selected_turn(screen))


def earlier(screen: MainScreen) -> None:
    _switch_attempt(screen, -1)


def later(screen: MainScreen) -> None:
    _switch_attempt(screen, 1)


def _switch_attempt(screen: MainScreen, by: int) -> None:
    """Show another attempt at the selected turn, or at the nearest earlier turn that has one."""
    view, lineage = screen.grid.current, selected_turn(screen).lineage
    tree, cursor = view.pane.tree, view.body.cursor
    turn = next((each for each in reversed(lineage) if len(tree.attempts(each)) > 1), None)
    if turn is None:
        key = screen.state.keymap.label("run_pane")
        raise UsageError(f"There is only one attempt. {key} makes another, and keeps this one.")
    place = cursor.place if cursor and cursor.block.turn is turn else None
    other = tree.show_sibling(turn, by, place.at if place and place.section == ANSWER else None)
    view.sync()
    if place and (position := view.body.position(other, place.at, place.section)):
        view.body.move_cursor(position)
    else:
        view.body.scroll_to_turn(other)


def show_tree(screen: MainScreen) -> None:
    view, shown = screen.grid.current, selected_turn(screen)
    tree, options = view.pane.tree, []
    for depth, turn in tree.walk():
        first = turn.at if turn.section == ANSWER else 0
        new_words = "".join(turn.reply.tokens.texts[first : first + 60])
        new_words = " → ".join([new_words, *map(format_call, turn.reply.tool_calls)])
        start = "  " * min(depth, _DEEPEST_INDENT)
        if turn.source:
            start += "└ …"
        elif turn.prompt:
            start += f"› {excerpt(turn.prompt, 22)}  "
        label = f"{'●' if turn in tree.path else ' '} {start}{excerpt(new_words, 200)}"
        own, _ = differing_settings(tree, turn)
        origin = "" if turn.origin is Origin.ASKED else turn.origin
        aside = " · ".join(filter(None, [origin, *own]))
        options.append((Item(label, excerpt(aside, 40)), turn))

    def show(turn: Turn) -> None:
        tree.show(turn)
        view.sync()
        view.body.scroll_to_turn(turn)

    first = [turn for _, turn in options].index(shown)
    screen.ask(TreeChooser(f"Turns of {view.pane.title}", options, first), show)


def adopt(screen: MainScreen) -> None:
    conversation.adopt(screen.state.workbench, screen.grid.current.pane, selected_turn(screen))
    screen.notify(
        "Every pane now continues from here. Their replies stay as attempts.",
        timeout=3,
    )


def markdown(screen: MainScreen) -> None:
    body = screen.grid.current.body
    selected_turn(screen)
    body.transcript.markdown = not body.transcript.markdown
    if body.transcript.markdown and body.pane.running:
        screen.notify("This reply will be rendered once it is finished.", timeout=3)


def details(screen: MainScreen) -> None:
    screen.app.push_screen(DetailsDialog(screen.state, selected_turn(screen).shown))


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
            layout.prompt_tokens = None  # or it could never be hidden if scoring fails
        else:
            if prompt is None:
                screen.notify(_NO_PROMPT_TOKENS.format(screen.state.keymap.label("details")))
            layout.prompt_tokens = prompt
        layout.reading_prompt = False
        body.sync()
        if layout.prompt_tokens and not shown:
            body.scroll_to_turn(turn)

    layout.reading_prompt = True
    start_latest(body, "prompt tokens", load)
