"""One row of a run as a comparison, so that the panes can show its tokens."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from playground.core.comparison import Comparison, Lineup
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.limits import MOST_PANES
from playground.core.prompt_set import Case, Cell, Result
from playground.core.reply import Reply
from playground.core.text import excerpt
from playground.formatting.words import percent
from playground.sets.set_run import SetRun
from playground.sets.variants import variants_of

_NOT_RUN = "This pane was not in the set's run. Run it to see its answer."


class OpenedRow(NamedTuple):
    case: Case
    comparison: Comparison
    settings: Lineup
    """The line-up before the row lent it its own system prompt and tools."""

    def without_the_rows_own(self, lineup: Lineup) -> Lineup:
        """Return the panes' line-up as it is now, less what is this row's alone."""
        shown, own = self.comparison.lineup, self.settings
        return replace(
            lineup,
            system=own.system if lineup.system == shown.system else lineup.system,
            tools=own.tools if lineup.tools == shown.tools else lineup.tools,
        )

    def lineup_to_keep(
        self, own: Lineup, panes: Lineup, trees: Sequence[ConversationTree]
    ) -> Lineup | None:
        """Return the run's `own` panes as they are now, then those added. None if all have gone."""
        now = self.without_the_rows_own(panes)
        if [pane.model for pane in now.panes] == [pane.model for pane in own.panes]:
            return now
        others, kept = dict(zip(trees, now.panes, strict=True)), []
        for tree, pane in zip(self.comparison.trees, own.panes, strict=False):
            is_there = tree in others and others[tree].model == pane.model
            kept.append(others.pop(tree) if is_there else pane)
        if len(others) == len(trees):
            return None
        return replace(now, panes=[*kept, *others.values()][:MOST_PANES])


def open_row(run: SetRun, row: int, lineup: Lineup) -> OpenedRow:
    """Return a row with a pane for each variant. Its repeats or its choices are the attempts."""
    (read,) = run.read(range(row, row + 1))
    case, trees = read.case, [ConversationTree() for _ in lineup.panes]
    for variant, tree in enumerate(trees[: len(run.variants)]):
        turns: list[tuple[Turn, bool]] = []
        for repeat, result in enumerate(read.repeats(variant, run.outline.task.repeat)):
            if result:
                turns += _turns(run.replies(Cell(row, variant, repeat), case), case, result)
        for turn, _ in turns:
            tree.add(turn)
        if turns:
            tree.show(max(turns, key=lambda pair: pair[1])[0])
    for added, tree in [*zip(variants_of(lineup), trees, strict=True)][len(run.variants) :]:
        for reply in added.empty_replies(case, 0):
            reply.notices.append(_NOT_RUN)
            reply.cancel()
            tree.add(Turn(reply, origin=Origin.SCORED if reply.is_score else Origin.ASKED))
    system = case.messages[0].text if case.messages[0].role == "system" else ""
    shown = replace(lineup, system=lineup.system or system, tools=lineup.tools or case.tools)
    return OpenedRow(case, Comparison(shown, trees), lineup)


def _turns(replies: list[Reply], case: Case, result: Result) -> list[tuple[Turn, bool]]:
    """Return a turn for each reply, and whether to show it: the chosen one, or a wrong one."""
    turns = []
    for at, reply in enumerate(replies):
        chosen = bool(result.logprobs) and case.choices[at] == result.answer
        if not result.error:
            reply.notices[:0] = filter(None, [_verdict(case, result, at)])
        origin = Origin.SCORED if reply.is_score else Origin.ASKED
        turns.append((Turn(reply, origin=origin), chosen if case.choices else not result.correct))
    return turns


def _verdict(case: Case, result: Result, at: int) -> str:
    mark = {None: "", True: "✓ ", False: "✗ "}[result.correct]
    expected = "" if case.expected is None else f"Expected: {excerpt(case.expected, 200)}"
    if not result.logprobs or result.logprob is None or result.confidence is None:
        return mark + expected if expected else ""
    share = math.exp(result.logprobs[at] - result.logprob) * result.confidence
    chosen = f"{mark}Chosen" if case.choices[at] == result.answer else "Not chosen"
    return f"{chosen}, with {percent(share)} among the choices. {expected}".strip()
