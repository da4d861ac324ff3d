"""The command that samples a pane many times, and lists the distinct answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, Literal

from textual.binding import Binding, BindingType

from playground.client.repeated_sampling import check_samples, draw_samples
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.samples import Samples, answer_text
from playground.core.text import excerpt
from playground.reports.answer_counts import branches, findings, format_samples, format_share
from playground.session.conversation import new_reply, open_answer
from playground.tui.background import REQUESTS
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.errors import logged
from playground.tui.screens.main import MainScreen

_USUAL_COUNTS = (20, 10, 50, 100)
_BAR_CELLS, _FRAME_S = 10, 0.2
Draw = Callable[[Callable[[], object]], Awaitable[None]]
"""Draws the samples, and calls its argument after each one."""


def sample(screen: MainScreen) -> None:
    """Show the samples that this turn already has or came from, or else draw new ones."""
    state, pane, turn = screen.state, screen.grid.current.pane, selected_turn(screen)

    def answered(chosen: Reply | str) -> None:
        if isinstance(chosen, Reply):
            open_answer(state.workbench, pane, turn, chosen)
        else:
            screen.ask(SampleCountChooser(pane.title), start)

    def start(count: int) -> None:
        first = new_reply(state.workbench, pane, turn.messages, turn.parent, turn.reply.request)
        samples = Samples()

        async def draw(changed: Callable[[], object]) -> None:
            def keep() -> None:
                turn.samples = samples  # not before, or a cancelled run would lose the old ones
                state.touch()
                changed()

            await draw_samples(state.workbench.client, first, count, samples, keep)

        screen.ask(SamplesDialog(pane.title, samples, count, draw), answered)

    drawn = (each.samples for each in pane.tree.attempts(turn) if each.samples)
    parent = next((s for s in drawn if any(a.reply is turn.reply for a in s.answers)), None)
    if samples := turn.samples or parent:
        screen.ask(SamplesDialog(pane.title, samples), answered)
    else:
        screen.ask(SampleCountChooser(pane.title), start)


class SampleCountChooser(Chooser[int]):
    def __init__(self, title: str) -> None:
        super().__init__(f"Sample {title}", "How many times")

    def items(self, query: str) -> Mapping[str, Item]:
        counts = [query] if query else map(str, _USUAL_COUNTS)
        return {count: Item(f"{count} times", "a request each") for count in counts}

    def accept(self, chosen: str | None, query: str) -> None:
        is_count = chosen and chosen.isdecimal() and len(chosen) < 10
        try:
            self.dismiss(check_samples(int(chosen or 0) if is_count else 0))
        except UsageError as error:
            self.show_error(logged(error))


class SamplesDialog(Chooser[Reply | Literal["again"]]):
    """Lists the answers, and returns one to open. Closing it stops sampling and keeps them."""

    HINTS = "enter open in the pane · tab list or tree · ctrl+r again · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "switch", priority=True),
        Binding("ctrl+r", "dismiss('again')", priority=True),
    ]

    def __init__(
        self, title: str, samples: Samples, count: int = 0, draw: Draw | None = None
    ) -> None:
        super().__init__(f"Answers of {title}", "Search the answers")
        self._samples, self._wanted, self._draw = samples, count, draw
        self._as_tree = self._is_stale = False
        self._replies: dict[str, Reply] = {}

    def on_mount(self) -> None:
        if self._draw:
            self.run_worker(self._run(self._draw), group=REQUESTS)

    def items(self, query: str) -> Mapping[str, Item]:
        samples, ranked = self._samples, self._samples.ranked
        places = {id(answer): at for at, answer in enumerate(samples.answers)}
        if self._as_tree:
            rows = [
                (line, each.times, ranked[min(each.answers)], each.depth)
                for line, each in branches(samples)
            ]
        else:
            rows = [
                (excerpt(answer_text(each.reply), 200) or "(nothing)", each.count, each, 0)
                for each in ranked
            ]
        items, self._replies = {}, {}
        for text, count, answer, depth in rows:
            if query.casefold() in answer_text(answer.reply).casefold():
                share, interval = format_share(count, samples.count)
                bar = ("█" * round(_BAR_CELLS * count / samples.count) or "▏").ljust(_BAR_CELLS)
                name = f"{places[id(answer)]}.{depth}"
                items[name] = Item(f"{bar} {share:>4} {f'({interval})':8} {text}", f"×{count:,}")
                self._replies[name] = answer.reply
        return items

    def status_message(self, query: str) -> str:
        self._is_stale, samples = False, self._samples
        progress = f" so far, of {self._wanted:,}" if self._draw else ""
        return "\n".join(
            [
                f"{format_samples(samples)}{progress}. In brackets: the 95% interval.",
                *findings(samples),
            ]
        )

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(self._replies[chosen])

    def action_switch(self) -> None:
        self._as_tree = not self._as_tree
        self.refill()

    async def _run(self, draw: Draw) -> None:
        await draw(self._refill_soon)
        self._draw = None
        self.refill()

    def _refill_soon(self) -> None:
        if not self._is_stale:
            self._is_stale = True
            self.set_timer(_FRAME_S, self.refill)
