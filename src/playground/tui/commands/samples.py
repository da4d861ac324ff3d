"""The command that samples a pane many times, to see how stable its answer is."""

from collections.abc import Callable

from playground.client.repeated_sampling import draw_samples
from playground.core.reply import Reply
from playground.core.samples import Samples
from playground.session.conversation import new_reply
from playground.session.reruns import open_answer
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.samples import SampleCountChooser, SamplesDialog
from playground.tui.screens.main import MainScreen


def sample(screen: MainScreen) -> None:
    """Show the samples of this prompt, or of the attempt that this one came from, or draw some."""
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
                turn.samples = samples  # only now, so that a false start loses no earlier ones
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
