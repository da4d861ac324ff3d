"""Commands that analyse replies: branching, scoring, the sampler lens and sweeps."""

import asyncio
import math
from collections.abc import Mapping

from playground.analysis.confidence import Measure, format_percent, listed_rows
from playground.core.errors import UsageError
from playground.core.events import Token
from playground.core.sweep import Sweep
from playground.core.text import spell_out, well_formed
from playground.runs.options import OptionReader
from playground.session import branching, scoring
from playground.session.conversation import ask_alike, latest_turn
from playground.session.lens import SHAPING
from playground.session.pane import Pane
from playground.tui.commands.availability import chosen_token, other_scorers, reply_place
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.chooser import Chooser, Item, Menu
from playground.tui.dialogs.sweep import SweepDialog
from playground.tui.screens.main import MainScreen
from playground.tui.widgets.reports import Disagreement, Matrix


class BranchChooser(Chooser[int | str]):
    """Chooses a token's replacement: the index of an alternative, or typed text."""

    def __init__(self, token: Token, title: str = "In place of {}") -> None:
        super().__init__(title.format(spell_out(token.as_written)), "Choose, or type your own text")
        self._rows = listed_rows(token)
        self._space = " " if token.as_written.startswith(" ") else ""
        self._first = next(
            (str(n) for n, row in enumerate(self._rows) if not (row.chosen or row.ruled_out)), None
        )

    def items(self, query: str) -> Mapping[str, Item]:
        listed = {
            str(number): Item(
                ("▸ " if row.chosen else "  ") + spell_out(row.text),
                "ruled out · " * row.ruled_out + format_percent(math.exp(row.logprob)),
            )
            for number, row in enumerate(self._rows)
            if query.lower() in row.text.lower()
        }
        typed = well_formed(self._input.value).replace("\\n", "\n")
        # Most tokens begin with their space, which few people would think to type.
        texts = dict.fromkeys([self._space + typed, typed] if typed[:1].isalnum() else [typed])
        return {f"={t}": Item(f"  {spell_out(t)}", "your text") for t in texts if t} | listed

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(chosen[1:] if chosen.startswith("=") else int(chosen))


class ScorerChooser(Menu[Pane | bool]):
    """Chooses the pane whose model colours a reply, or False for the reply's own colours."""


def branch(screen: MainScreen) -> None:
    position, pane = chosen_token(screen), screen.grid.current.pane
    turn = position.block.turn

    def chosen(choice: int | str) -> None:
        branching.branch(screen.state.workbench, pane, turn, reply_place(position), choice)

    screen.ask(BranchChooser(position.token), chosen)


def branch_to(screen: MainScreen, row: int) -> None:
    """Branch to the alternative on this row of the inspector's card."""
    position, pane = chosen_token(screen), screen.grid.current.pane
    branching.branch(screen.state.workbench, pane, position.block.turn, reply_place(position), row)


def fork(screen: MainScreen) -> None:
    position, pane = chosen_token(screen), screen.grid.current.pane
    branching.fork(screen.state.workbench, pane, position.block.turn, reply_place(position))


def ban(screen: MainScreen) -> None:
    position, pane = chosen_token(screen), screen.grid.current.pane
    branching.ban(screen.state.workbench, pane, position.block.turn, reply_place(position))
    key, name = screen.state.keymap.label("tune"), spell_out(position.token.as_written)
    screen.notify(
        f"{name} is banned in this pane. Its parameters ({key}) have the bias.", timeout=4
    )


def lens(screen: MainScreen) -> None:
    state, view = screen.state, screen.grid.current
    if state.lens and view.body.cursor:
        state.lens = False
        screen.show_sidebar(None)
        return
    position = chosen_token(screen)
    view.body.move_cursor(position)
    state.lens = True
    # If the pane overrides a sampling parameter, changing the shared value would show nothing.
    screen.sidebar.set_scope(view.pane if view.pane.overrides.keys() & SHAPING else None)
    screen.sidebar.select_param("temperature")
    screen.show_sidebar(True)


def score(screen: MainScreen) -> None:
    workbench, typed = screen.state.workbench, well_formed(screen.prompt.text)
    turn = latest_turn(workbench)
    if not (text := typed if typed.strip() else turn and turn.prompt):
        raise UsageError("Type or paste a text into the prompt box, and then score it.")
    scoring.score_text(workbench, text)


def cross_score(screen: MainScreen) -> None:
    workbench, pane, turn = screen.state.workbench, screen.grid.current.pane, selected_turn(screen)
    options: list[tuple[Item, Pane | bool]] = [
        (
            Item(workbench.title_of(scorer.model), f"pane {workbench.panes.index(scorer) + 1}"),
            scorer,
        )
        for scorer in other_scorers(screen)
    ]
    if turn.tint:
        options.insert(0, (Item("Its own colours"), False))

    def recolour(scorer: Pane | bool) -> None:
        if isinstance(scorer, Pane):
            scoring.cross_score(workbench, pane, turn, scorer)
        turn.tinted_by = scorer.model if isinstance(scorer, Pane) else None

    if len(options) == 1:
        recolour(options[0][1])
    else:
        screen.ask(ScorerChooser("Colour this reply by", options), recolour)


def tint(screen: MainScreen, place: int, number: int) -> None:
    """Colour the reply in pane `place` by its score `number`, or undo that. Both count from 0."""
    if turn := screen.state.workbench.panes[place].tree.current:
        model = next(iter([*turn.scores][number:]), None)
        turn.tinted_by = None if model == turn.tinted_by else model


def matrix(screen: MainScreen) -> None:
    workbench = screen.state.workbench
    if isinstance(screen.drawer.report, Matrix):
        screen.drawer.show(None)
    else:
        rows = scoring.score_all(workbench)
        screen.drawer.show(Matrix(screen.state, rows, scoring.scorers(workbench)))


def disagreement(screen: MainScreen) -> None:
    def reveal() -> None:
        screen.grid.repaint()
        for view in screen.grid.views:
            turn = view.pane.tree.current
            at = screen.state.first_differences.get(turn.shown) if turn else None
            if turn and at is not None and (position := view.body.position(turn, at)):
                view.body.reveal(position)

    if not isinstance(screen.drawer.report, Disagreement):
        screen.drawer.show(Disagreement(screen.state, lambda: screen.call_after_refresh(reveal)))
        return
    # Close the report, and leave the cursor on the differing token.
    view = screen.grid.current
    turn = view.pane.tree.current
    if turn and (at := screen.state.first_differences.get(turn.shown)) is not None:
        view.body.move_cursor(view.body.position(turn, at))
    screen.drawer.show(None)


def measure(screen: MainScreen) -> None:
    state, measures = screen.state, [*Measure, Measure.PROBABILITY]
    state.measure, state.coloured = measures[measures.index(state.measure) + 1], True
    screen.repaint()
    lacking = [
        str(number)
        for number, pane in enumerate(state.workbench.panes, 1)
        if (turn := pane.tree.current)
        and (tokens := turn.shown.tokens)
        and all(state.measure.step(tokens, at) is None for at in range(len(tokens))[-64:])
    ]
    if lacking and state.measure is not Measure.PROBABILITY:
        where = f"{'panes' if len(lacking) > 1 else 'pane'} {', '.join(lacking)}"
        screen.notify(f"No {state.measure} was reported in {where}, so the text there is plain.")


def strip(screen: MainScreen) -> None:
    screen.state.strips = not screen.state.strips


def sweep(screen: MainScreen) -> None:
    pane = screen.grid.current.pane
    screen.ask(SweepDialog(pane.title), lambda chosen: run_sweep(screen, pane, chosen))


async def run_sweep(screen: MainScreen, pane: Pane, chosen: Sweep) -> None:
    workbench, reader = screen.state.workbench, OptionReader(screen.state.config, {})
    layers = await asyncio.to_thread(reader.sweep, chosen)
    setups = [reader.vary(workbench.lineup, pane.setup, layer) for layer in layers]
    turn, panes = pane.tree.last_asked, workbench.fan_out(pane, setups)
    for notice in reader.notices:
        screen.notify(notice, severity="warning")
    if turn:
        ask_alike(workbench, panes, turn)
    screen.grid.maximised = False
    await screen.grid.reconcile(pane)
