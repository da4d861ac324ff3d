"""Between a set and the panes: opening a row as a comparison, and reading panes as variants."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from msgspec import structs

from playground.core.comparison import Comparison, Lineup, PaneSetup, comparison_of
from playground.core.conversation_edits import NO_EDITS, ConversationEdits, Replacement
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.messages import ImagePart, Message, PartKind
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.core.text import excerpt
from playground.importers.data.columns import DataError
from playground.reports.quantities import percent
from playground.runs.eval.record import Case, Cell, Result
from playground.runs.eval.reports.text import format_no_verdict, format_verdict, lists_checks
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.templates import (
    NO_SYSTEM,
    ROWS_SYSTEM,
    Filler,
    Kind,
    edited_template,
    filled,
    is_template,
    own_system,
    texts_of,
    variables_of,
)
from playground.runs.eval.variants import edited_messages, variants_of

_NOT_RUN = Notice(Code.NOT_RUN, "This pane was not in the set's run. Run it to see its answer.")
_EDITS_NOT_RUN = Notice(
    Code.NOT_RUN, "These turns were not in the set's run, whose reply is the attempt before this."
)
_PROMPT_NOT_TAKEN = (
    "The edited prompt no longer holds the row's cells as they are, so it cannot be made a "
    "template. Change the template here, or choose the variants of this run."
)
_TEXT_NOT_TAKEN = (
    "The edited {0} changes what this row filled in, so it would be wrong for the others. Write "
    "each column in it as {{{{ name }}}}, or choose the variants of this run."
)
_REPLY_NOT_TAKEN = (
    "A pane sends this row's own reply, which would be wrong for the others. Put example turns "
    "before the row's prompt, or choose the variants of this run."
)
_TURNS_NOT_TAKEN = (
    "A pane's changes to this row's messages cannot be made to the other rows. Make them in the "
    "file, or choose the variants of this run."
)
_EXAMPLES_NOT_TAKEN = (
    "A pane changes the examples, or puts something before them. Change them in their file, or "
    "choose the variants of this run."
)
_TOOLS_NOT_TAKEN = "Each row brings its own tools. To do without them, set the tool choice to none."


class OpenedRow(NamedTuple):
    case: Case
    comparison: Comparison
    settings: Lineup
    """The line-up before the row filled its templates in, and lent it a system prompt and tools."""


def open_row(run: SetRun, row: int, lineup: Lineup) -> OpenedRow:
    """Return a row with a pane for each variant. Its repeats or its choices are the attempts."""
    read = run.read_row(row)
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
                replies = run.replies(Cell(row, at, repeat), read.case)
                turns += _turns(replies, case, result, lists_checks(run.outline.task))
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


def open_judge(run: SetRun, cell: Cell) -> Comparison:
    """Return a pane of the judge, whose attempts are its replies about a row under one variant."""
    read = run.read_row(cell.row)
    replies: list[Reply] = []
    for own, result in read.results.items():
        judged = run.kept(own, read.case).judge_replies if own.variant == cell.variant else []
        # Any replies after those are about a labelled reply from the data.
        for reply, verdict in zip(judged, (v for v in result.checks if v.opinion), strict=False):
            about = f'{format_verdict(verdict)} The reply was "{excerpt(result.answer, 200)}".'
            reply.notices.insert(0, Notice(Code.VERDICT, about))
        replies += judged
    if not replies:
        raise UsageError("The judge has no reply about this cell.")
    return comparison_of([*map(Turn, replies)])


def _filled_for(lineup: Lineup, case: Case, run: SetRun) -> Case:
    """Return a row with the templates that are new since its run filled in too."""
    if lineup == run.lineup:
        return case
    texts = Filler.of(lineup, run.outline.task).fill(case).filled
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
            tool_choice="" if pane.tools == () and case.tool_choice else pane.tool_choice,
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


def _turns(
    replies: list[Reply], case: Case, result: Result, by_check: bool
) -> list[tuple[Turn, bool]]:
    """Return a turn for each reply, and whether to show it: the chosen one, or a wrong one."""
    turns = []
    for at, reply in enumerate(replies):
        chosen = bool(result.logprobs) and case.choices[at] == result.answer
        verdicts = map(format_verdict, result.checks) if by_check else [_verdict(case, result, at)]
        if state_of(result) > State.FAILED:
            reply.notices[:0] = (Notice(Code.VERDICT, text) for text in verdicts if text)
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


class PromptProblem(str):
    """A problem with the edited prompt, which a change of the template cures."""


class PaneVariants(NamedTuple):
    lineup: Lineup
    problems: list[str]
    """The changes in the running panes that cannot be made to every row, and are left out."""


def variants_of_panes(
    panes: Comparison, opened: OpenedRow | None = None, run: SetRun | None = None
) -> PaneVariants:
    """Return the open panes as variants. A row stands in for the last message of a first turn."""
    pairs = panes.open_panes()
    lineup = replace(panes.lineup, panes=[pane for pane, _ in pairs])
    turns = [tree.path[0] for _, tree in pairs if tree.path]
    # A pane that has no conversation would be sent the latest one.
    latest = max(turns, key=lambda turn: turn.reply.created, default=None)
    if opened and run:
        return _RowReader(opened, run).read(lineup, [tree for _, tree in pairs], latest)
    own = []
    for pane, tree in pairs:
        added = _added_to(_first(tree, latest), lineup)
        kept = structs.replace(added, prompt=pane.edits.prompt, examples=pane.edits.examples)
        own.append(replace(pane, edits=kept))
    return PaneVariants(replace(lineup, panes=own), [])


def lineup_to_keep(panes: Comparison, opened: OpenedRow, run: SetRun) -> Lineup | None:
    """Return the run's panes as they are now, then any added ones, or None if all are closed."""
    now, own = variants_of_panes(panes, opened, run).lineup, run.lineup.panes
    trees = [tree for _, tree in panes.open_panes()]
    kept, others = list(now.panes), dict[ConversationTree, PaneSetup]()
    if [pane.model for pane in kept] != [pane.model for pane in own]:
        others, kept = dict(zip(trees, now.panes, strict=True)), []
        for tree, pane in zip(opened.comparison.trees, own, strict=False):
            is_there = tree in others and others[tree].model == pane.model
            kept.append(others.pop(tree) if is_there else pane)
        if len(others) == len(trees):
            return None
    for at, pane in enumerate(own):  # an edited prompt belongs to the row that was open
        kept[at] = replace(
            kept[at], edits=structs.replace(kept[at].edits, prompt=pane.edits.prompt)
        )
    return replace(now, panes=[*kept, *others.values()][:MOST_PANES])


def as_sent(
    lineup: Lineup, unsent: Sequence[Collection[str]], images: tuple[ImagePart, ...]
) -> Lineup:
    """Leave out the shared settings that the sidebar greys, and attach the waiting `images`."""
    panes = [
        replace(pane, params={**dict.fromkeys(names), **pane.params})
        for pane, names in zip(lineup.panes, unsent, strict=True)
    ]
    if all((pane.mode or lineup.mode) is Mode.COMPLETION for pane in panes):
        panes = [pane.without(["system", "tools", "tool_choice"]) for pane in panes]
        return replace(lineup, panes=panes, system="", tools=(), tool_choice="")
    lineup = replace(lineup, panes=panes)
    return with_edits(lineup, lambda edits: structs.replace(edits, images=edits.images + images))


def with_edits(lineup: Lineup, change: Callable[[ConversationEdits], ConversationEdits]) -> Lineup:
    return replace(lineup, panes=[replace(p, edits=change(p.edits)) for p in lineup.panes])


def _first(tree: ConversationTree, otherwise: Turn | None) -> Turn | None:
    return tree.path[0] if tree.path else otherwise


def _added_to(turn: Turn | None, lineup: Lineup) -> ConversationEdits:
    """Return the turns that come before a first turn's prompt, and the prompt's images."""
    if turn is None or lineup.mode is Mode.COMPLETION:
        return NO_EDITS
    asked = [at for at, message in enumerate(turn.messages) if message.role == "user"]
    if not asked:
        return NO_EDITS
    images = tuple(turn.messages[asked[-1]].parts_of(ImagePart))
    return ConversationEdits(before=turn.messages[: asked[-1]], images=images)


class _NotTakenError(Exception):
    """A change cannot be made to every row. The message says what to do."""


class _RowReader:
    """Separates the user's changes in the panes from what the opened row put there."""

    def __init__(self, opened: OpenedRow, run: SetRun) -> None:
        self._opened, self._case, self._run = opened, opened.case, run
        self._task = run.outline.task
        self._variables = variables_of(self._case, self._task)
        self._own = self._case.messages[len(own_system(self._case)) :]
        self._sources = {
            (kind, filled(self._case, kind, text)): text for kind, text in texts_of(opened.settings)
        }
        self._problems: list[str] = []

    def read(
        self, lineup: Lineup, trees: Sequence[ConversationTree], latest: Turn | None
    ) -> PaneVariants:
        shown, settings = self._opened.comparison, self._opened.settings
        known = dict(zip(shown.trees, settings.panes, strict=True))
        shows_row = any(t in known or self._own[-1] in _sent(_first(t, None)) for t in trees)
        system = self._text("system prompt", lineup.system, shown.lineup.system, settings.system)
        prefill = self._text("prefill", lineup.prefill, shown.lineup.prefill, settings.prefill)
        if shown.lineup.tools and self._case.tools and not lineup.tools:
            self._problems.append(_TOOLS_NOT_TAKEN)
        problems, panes = self._problems, []
        for pane, tree in zip(lineup.panes, trees, strict=True):
            self._problems = problems if pane.enabled else []
            before = known.get(tree, PaneSetup(pane.model))
            turn = _first(tree, None if tree in known else latest)
            own = replace(
                pane,
                system=self._own_text("system prompt", pane.system, before.system, system),
                prefill=self._own_text("prefill", pane.prefill, before.prefill, prefill),
                edits=self._edits(turn, before.edits, trees)
                if shows_row
                else _added_to(turn, lineup),
            )
            as_opened = dict(zip(shown.trees, shown.lineup.panes, strict=True)).get(tree)
            panes.append(replace(own, **_unchanged(pane, as_opened, before)))
        unchanged = _unchanged(lineup, shown.lineup, settings)
        lineup = replace(lineup, panes=panes, system=system, prefill=prefill, **unchanged)
        return PaneVariants(lineup, [*dict.fromkeys(problems)])

    def _own_text(
        self, kind: Kind, text: str | None, source: str | None, shared: str
    ) -> str | None:
        if text is None:
            return None
        if source is None:
            source = self._sources.get((kind, text), shared)
        return self._text(kind, text, self._filled(kind, source), source)

    def _filled(self, kind: Kind, source: str) -> str:
        if kind == "system prompt" and source in ("", ROWS_SYSTEM):
            return "".join(message.text for message in own_system(self._case))
        return filled(self._case, kind, source)

    def _text(self, kind: Kind, text: str, shown: str, source: str) -> str:
        """Return the template for a text that was `shown`, as `source` gave it, and is `text`."""
        if text == shown:
            return source
        if not text:
            return NO_SYSTEM if kind == "system prompt" and own_system(self._case) else ""
        is_the_rows = kind == "system prompt" and bool(shown) and not source
        template = ROWS_SYSTEM if is_the_rows else source
        if (is_template(text) and not is_template(shown)) or template == shown:
            return text
        if (edited := edited_template(template, self._variables, text, may_drop=True)) is not None:
            return edited if is_template(edited) else text
        if template == ROWS_SYSTEM and self._rows_share_their_system():
            return text
        self._problems.append(_TEXT_NOT_TAKEN.format(kind))
        return source

    def _rows_share_their_system(self) -> bool:
        return all(own_system(case) == own_system(self._case) for case in self._run.cases())

    def _edits(
        self, turn: Turn | None, known: ConversationEdits, trees: Sequence[ConversationTree]
    ) -> ConversationEdits:
        if turn is None:
            return known
        sent, mode = self._with_last_spaces(turn, known), turn.reply.request.mode
        if sent == edited_messages(self._case, known, mode):
            return known
        try:
            edits = self._compare(self._without_examples(sent, known, mode), known)
        except _NotTakenError as error:
            self._problems.append(str(error))
            return known
        replies = {each.reply.message.text for tree in trees for each in tree.turns}
        if any(each.role == "assistant" and each.text in replies for each in edits.after):
            self._problems.append(_REPLY_NOT_TAKEN)
            return known
        return edits

    def _with_last_spaces(self, turn: Turn, known: ConversationEdits) -> tuple[Message, ...]:
        """Return what a turn sends, with the spaces that were moved to its scored text."""
        if not (self._task.scores and turn.reply.request.mode is Mode.COMPLETION):
            return turn.messages
        prompt = edited_messages(self._case, known, Mode.COMPLETION)[-1].text
        moved = prompt[len(prompt.rstrip()) :]
        return (Message.of("user", turn.prompt.removesuffix(moved) + moved),)

    def _without_examples(
        self, sent: tuple[Message, ...], known: ConversationEdits, mode: Mode
    ) -> tuple[Message, ...]:
        if not known.examples:
            return sent
        whole = edited_messages(self._case, known, mode)
        rest = edited_messages(self._case, structs.replace(known, examples=None), mode)
        if mode is Mode.COMPLETION:
            examples = whole[-1].text.removesuffix(rest[-1].text)
            if sent[-1].text.startswith(examples):
                return (Message.of("user", sent[-1].text.removeprefix(examples)),)
        elif sent[: (count := len(whole) - len(rest))] == whole[:count] and sent[count:]:
            return sent[count:]
        raise _NotTakenError(_EXAMPLES_NOT_TAKEN)

    def _compare(self, sent: tuple[Message, ...], known: ConversationEdits) -> ConversationEdits:
        *earlier, last = self._own
        at, prompt = self._find_prompt(sent, known)
        images = tuple(p for p in sent[at].parts_of(ImagePart) if p not in last.parts)
        if sent[at].role != last.role or any(p not in sent[at].parts for p in _unsaid(last)):
            raise _NotTakenError(_TURNS_NOT_TAKEN)
        before, before_prompt, replaced = tuple[Message, ...](), tuple[Message, ...](), []
        matcher = SequenceMatcher(None, earlier, sent[:at], autojunk=False)
        for change, first, end, start, stop in matcher.get_opcodes():
            new = self._as_typed(sent[start:stop])
            if change == "insert" and first == 0:
                before = new
            elif change == "insert" and first == len(earlier):
                before_prompt = new
            elif change == "insert":
                replaced.append(Replacement(earlier[first - 1], (earlier[first - 1], *new)))
            elif change != "equal":
                replaced.append(Replacement(earlier[first], new))
                replaced += map(Replacement, earlier[first + 1 : end])
        if any(earlier.count(each.old) > 1 for each in replaced):
            raise _NotTakenError(_TURNS_NOT_TAKEN)
        after = self._as_typed(sent[at + 1 :])
        return ConversationEdits(
            before, tuple(replaced), before_prompt, prompt, images, after, known.examples
        )

    def _find_prompt(self, sent: Sequence[Message], known: ConversationEdits) -> tuple[int, str]:
        """Return which message is the row's last, and its template if its text was changed."""
        last = self._own[-1]
        places = [at for at, each in reversed([*enumerate(sent)]) if each.role == last.role]
        texts = {last.text: ""}
        if known.prompt:
            texts[filled(self._case, "prompt", known.prompt)] = known.prompt
        source = known.prompt or self._task.prompt or "{{ prompt }}"
        for at in places:
            if sent[at].text in texts:
                return at, texts[sent[at].text]
            if template := edited_template(source, self._variables, sent[at].text):
                # A later turn may quote the prompt, which is then still there as it was.
                unchanged = next((each for each in places if sent[each].text in texts), None)
                if unchanged is not None and unchanged < at:
                    raise _NotTakenError(_TURNS_NOT_TAKEN)
                return at, template
        if not places or (not self._task.prompt and len(self._own) > 1):
            raise _NotTakenError(_TURNS_NOT_TAKEN)
        self._problems.append(PromptProblem(_PROMPT_NOT_TAKEN))
        return places[0], known.prompt

    def _as_typed(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        return tuple(
            each.reworded(self._sources.get(("added turn", each.text), each.text))
            for each in messages
        )


def _unchanged(now: object, as_opened: object, source: object) -> dict[str, Any]:
    """Return the tools and schema that the user left alone, without what the row lent."""
    names = ("tools", "tool_choice", "schema") if as_opened else ()
    return {n: getattr(source, n) for n in names if getattr(now, n) == getattr(as_opened, n)}


def _sent(turn: Turn | None) -> tuple[Message, ...]:
    return turn.messages if turn else ()


def _unsaid(message: Message) -> Sequence[object]:
    return message.without(PartKind.TEXT, PartKind.TOOL_RESULT).parts
