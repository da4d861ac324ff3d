"""Commands on a conversation and its turns."""

from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.text import excerpt
from playground.core.token_place import ANSWER
from playground.reports.summary import differing_settings, format_call
from playground.session import branching, conversation
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.details import DetailsDialog
from playground.tui.dialogs.edit import EditDialog, not_blank
from playground.tui.screens.main import MainScreen

_DEEPEST_INDENT = 12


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
    state.workbench.start_afresh()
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
    screen.notify("Every pane now goes on from this reply. Theirs are kept as attempts.", timeout=3)


def markdown(screen: MainScreen) -> None:
    body = screen.grid.current.body
    selected_turn(screen)
    body.transcript.markdown = not body.transcript.markdown
    if body.transcript.markdown and body.pane.running:
        screen.notify("This reply will be rendered once it is finished.", timeout=3)


def details(screen: MainScreen) -> None:
    screen.app.push_screen(DetailsDialog(screen.state, selected_turn(screen).shown))
