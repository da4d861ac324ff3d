"""One row of a run as a comparison, so that the panes can show its tokens."""

import math
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from playground.core.comparison import Comparison, Lineup
from playground.core.conversation_edits import NO_EDITS
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.settings import NO_SCHEMA
from playground.core.text import excerpt
from playground.importers.data.columns import DataError
from playground.reports.quantities import percent
from playground.runs.eval.filling import Filler, filled, own_system
from playground.runs.eval.record import Case, Cell, Result
from playground.runs.eval.reports.text import format_no_verdict
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.variants import variants_of

_NOT_RUN = "This pane was not in the set's run. Run it to see its answer."
_EDITS_NOT_RUN = "These turns were not in the set's run, whose reply is the attempt before this."


class OpenedRow(NamedTuple):
    case: Case
    comparison: Comparison
    settings: Lineup
    """The line-up before the row filled its templates in, and lent it a system prompt and tools."""


def open_row(run: SetRun, row: int, lineup: Lineup) -> OpenedRow:
    """Return a row with a pane for each variant. Its repeats or its choices are the attempts."""
    (read,) = run.read(range(row, row + 1))
    try:
        case = _filled_for(lineup, read.case, run)
    except (DataError, UsageError):  # what was changed for another row does not suit this one
        case, lineup = read.case, run.lineup
    trees = [ConversationTree() for _ in lineup.panes]
    for at, (variant, tree) in enumerate(zip(variants_of(lineup), trees, strict=True)):
        is_added = at >= len(run.variants)
        turns: list[tuple[Turn, bool]] = []
        for repeat, result in enumerate(
            [] if is_added else read.repeats(at, run.outline.task.repeat)
        ):
            if result:
                turns += _turns(run.replies(Cell(row, at, repeat), read.case), case, result)
        for turn, _ in turns:
            tree.add(turn)
        if turns:
            tree.show(max(turns, key=lambda pair: pair[1])[0])
        if is_added or variant.edits != run.variants[at].edits:
            for reply in variant.empty_replies(case, 0):
                reply.notices.append(_NOT_RUN if is_added else _EDITS_NOT_RUN)
                reply.cancel()
                tree.add(Turn(reply, origin=Origin.SCORED if reply.is_score else Origin.ASKED))
    return OpenedRow(case, Comparison(_as_the_row_has_it(lineup, case), trees), lineup)


def _filled_for(lineup: Lineup, case: Case, run: SetRun) -> Case:
    """Return a row with the templates that are new since its run filled in too."""
    if lineup == run.lineup:
        return case
    texts = Filler(lineup, run.outline.task).fill(case).filled
    return structs.replace(case, filled=texts | case.filled)


def _as_the_row_has_it(lineup: Lineup, case: Case) -> Lineup:
    """Return the settings with which the panes send what the variants do for this row."""

    def system(text: str) -> str:
        own = "".join(message.text for message in own_system(case))
        return filled(case, "system prompt", text) if text else own

    panes = [
        replace(
            pane,
            system=None if pane.system is None else system(pane.system),
            prefill=pane.prefill and filled(case, "prefill", pane.prefill),
            # A variant that has none of these sends the row's own.
            tools=case.tools if pane.tools == () else pane.tools,
            tool_choice=case.tool_choice if pane.tool_choice == "" else pane.tool_choice,
            schema=(case.schema or NO_SCHEMA) if pane.schema == NO_SCHEMA else pane.schema,
            edits=NO_EDITS,  # they are in its conversation
        )
        for pane in lineup.panes
    ]
    return replace(
        lineup,
        panes=panes,
        system=system(lineup.system),
        prefill=filled(case, "prefill", lineup.prefill),
        tools=lineup.tools or case.tools,
        tool_choice=lineup.tool_choice or case.tool_choice,
        schema=lineup.schema or case.schema,
    )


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
    if result.no_verdict:
        mark, expected = "? ", f"{format_no_verdict([result])} {expected}".strip()
    if not result.logprobs or result.logprob is None or result.confidence is None:
        return mark + expected if expected else ""
    share = math.exp(result.logprobs[at] - result.logprob) * result.confidence
    chosen = f"{mark}Chosen" if case.choices[at] == result.answer else "Not chosen"
    return f"{chosen}, with {percent(share)} among the choices. {expected}".strip()
