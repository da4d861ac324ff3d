"""A shrink from start to end: measure the request, cut it down, check the result, try the cure."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from playground.checks import Check
from playground.checks.checklist import Checklist
from playground.checks.expected_calls import parse_calls
from playground.checks.table import CALLS, ERROR
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError, did_you_mean
from playground.core.events import Status, Usage
from playground.core.limits import MOST_SOURCES
from playground.core.notices import texts_of
from playground.core.request import Api, BaseRequest, ModelRef, Request
from playground.reports.details import format_dollars
from playground.runs.compare.document import compact_reply_json
from playground.runs.shrink.bodies import Bodies, characters
from playground.runs.shrink.causes import all_but, causes_among, described, pinned_by, question_of
from playground.runs.shrink.evidence import Evidence, Tally, UnsteadyError
from playground.runs.shrink.layout import lay_out
from playground.runs.shrink.pieces import NO_THINKING, Piece
from playground.runs.shrink.ranking import ranked
from playground.runs.shrink.record import Shrink
from playground.runs.shrink.search import Search
from playground.runs.shrink.slippage import Change, named_so_far, suspects_among
from playground.runs.shrink.structure import PARAMETER, Structure
from playground.runs.shrink.trials import OutOfBudgetError, Trials
from playground.runs.shrink.wording import format_behaviour

DEFAULT_BUDGET = 300
_WORTH_RANKING = 16
_LONG_REPLY = 300  # characters
_CHARACTERS_PER_TOKEN, _USUAL_REPLY = 4, 200


class Goal(NamedTuple):
    """What to shrink, and how far."""

    model: ModelRef
    request: BaseRequest
    checklist: Checklist
    works: BaseRequest | None
    keep: Sequence[str]
    keep_question: bool
    budget: int
    splits_sentences: bool
    tallies: Mapping[str, Tally]
    """What an earlier run of the same checks on the same model has seen."""


class Shrinker:
    """Fills in a `Shrink`, which has the best request so far however the work ends."""

    def __init__(self, client: ModelClient, goal: Goal) -> None:
        """Divide the request into pieces, or raise `UsageError`. This blocks."""
        self.stage = "measuring"
        self._client, self._goal = client, goal
        self._is_of_calls = any(check.kind == CALLS for check in goal.checklist.checks)
        self._bodies = Bodies(goal.request)
        self._structure = structure = _structure_of(self._bodies, goal)
        self._pinned, self._pieces = _pins_and_pieces(structure, goal)
        self._context: list[Piece] = []
        """What stays beside the pinned pieces, because the cause shows only against it."""
        self._whole = self._text(self._pieces)
        size = characters(self._bodies.request(self._whole))
        self.shrink = Shrink(
            model=str(goal.model),
            checks=[check.name for check in goal.checklist.checks],
            behaviour=format_behaviour(goal.checklist.checks),
            keep=[*goal.keep],
            keep_question=goal.keep_question,
            api=self._bodies.api,
            headers=self._bodies.headers,
            request=self._whole,
            characters=(size, size),
            budget=goal.budget,
            original=self._whole,
            working=self._text([]) if structure.is_difference else "",
            tallies={key: copy(each) for key, each in goal.tallies.items()},
            by="word" if goal.splits_sentences else "sentence",
            fixed=[
                *(
                    p.label
                    for p in structure.root.slots
                    if p.label and p.is_fixed and p.noun == PARAMETER
                ),
                *dict.fromkeys(each.new.strip().rstrip(".,;:!") for each in _switches(structure)),
            ],
        )
        self._trials = Trials(client, self._bodies, goal.checklist, self.shrink)
        self._evidence = Evidence(self._trials.ask, self.shrink.tallies)
        self._order: tuple[list[Piece], list[int]] | None = None
        self._show(self._pieces)

    @property
    def activity(self) -> str:
        """The stage, or else the length of a reply that keeps it waiting."""
        longest = max((reply.size for reply in self._trials.running), default=0)
        return f"a reply has {longest:,} characters" if longest > _LONG_REPLY else self.stage

    async def run(self) -> None:
        """Raise `ModelError` if the model cannot be asked, or `UsageError` if not judged."""
        shrink = self.shrink
        try:
            with suppress(OutOfBudgetError):
                if await self._measure():
                    await self._search_and_check()
            shrink.status = Status.COMPLETED
        except (ModelError, UsageError) as error:
            shrink.status, shrink.error = Status.FAILED, str(error)
            raise
        finally:
            if example := self._trials.examples.get(shrink.request):
                shrink.reply = compact_reply_json(example)
                shrink.notices = texts_of(example.notices)

    async def shows(self, kept: Sequence[Piece], is_final: bool = False) -> bool:
        return await self._evidence.shows(self._text(kept), is_final)

    async def check_steady(self, kept: Sequence[Piece]) -> None:
        await self._evidence.check_steady(self._text(kept))

    def keep(self, kept: Sequence[Piece]) -> None:
        if (text := self._text(kept)) != self.shrink.request:
            after = characters(self._bodies.request(text))
            self.shrink.request, self.shrink.characters = text, (self.shrink.characters[0], after)
        self._show(kept)

    def _show(self, kept: Sequence[Piece]) -> None:
        self._kept = kept
        self.shrink.layout = lay_out(self._structure.root, kept, [*self._pinned, *self._context])

    def _text(self, kept: Sequence[Piece]) -> str:
        body = self._structure.body([*self._pinned, *self._context, *kept])
        return json.dumps(body, ensure_ascii=False)

    def _start_over(self, pieces: Sequence[Piece], context: list[Piece]) -> None:
        self._context, self.shrink.has_context = context, bool(context)
        self.keep(pieces)

    async def _measure(self) -> bool:
        """Return whether the whole request shows the behaviour, and any that works does not."""
        shrink, evidence, trials = self.shrink, self._evidence, self._trials
        shrink.is_out_of_budget = True
        await evidence.measure(
            self._whole, shrink.whole, self._goal.request.params.get("temperature") == 0
        )
        if not shrink.whole.judged:
            if trials.error:
                raise trials.error
            raise UsageError(
                f"No reply to the whole request got a verdict ({trials.why_unclear.rstrip('.')}). "
                "Change the check, or the limit on the reply's length."
            )
        failing = trials.examples.get(self._whole)
        if failing and failing.error and failing.error.kind is ErrorKind.CONTEXT_LENGTH:
            raise UsageError(
                f"The cause is the request's length, and no one part of it. {failing.error.cause}"
            )
        if self._structure.is_difference and shrink.whole.shown:
            shrink.works = Tally()
            await evidence.sample(self._text([]), evidence.fresh_count, shrink.works)
        shrink.is_out_of_budget = False
        return shrink.is_shown

    async def _search_and_check(self) -> None:
        shrink, evidence, trials = self.shrink, self._evidence, self._trials
        try:
            stage = "cutting"
            while not await self._search_once(stage):
                stage = "replies vary, so cutting again"
                self._start_over(self._pieces, [])
                shrink.reproduced = Tally()
                if evidence.rate is None:
                    self.stage = "replies vary, so measuring again"
                    await evidence.measure_rate(self._whole, shrink.whole)
                else:
                    evidence.demand_more()
        except OutOfBudgetError:
            shrink.is_out_of_budget, trials.reserve, self.stage = True, 0, "checking"
            count = evidence.fresh_count - shrink.reproduced.sent
            await evidence.sample(shrink.request, count, shrink.reproduced)
            return
        await self._try_cure()

    async def _search_once(self, stage: str) -> bool:
        """Return whether fresh replies bear the result out. If not, a reply has misled us."""
        shrink, evidence = self.shrink, self._evidence
        self._trials.reserve = min(
            evidence.fresh_count + evidence.count_for_absence(shrink.whole), shrink.budget // 4
        )
        if self._order is None:
            self._order = await self._ranked() or (self._pieces, [])
        self.stage = stage
        search = Search(self, self._goal.splits_sentences)
        try:
            self.keep(await search.run(*self._order))
            if suspects := await self._suspects():
                self.stage = "a cause was cut, so cutting again"
                self._start_over(suspects, all_but(self._structure, suspects))
                # Beside all that stays, a sentence's words are not worth their requests.
                self.keep(await Search(self, splits_sentences=False).run(suspects, []))
        except UnsteadyError:
            return False
        self._trials.reserve, self.stage = 0, "checking"
        await evidence.sample(shrink.request, evidence.fresh_count, shrink.reproduced)
        return evidence.is_typical(shrink.reproduced)

    async def _suspects(self) -> list[Piece]:
        """Return any cut pieces that the whole request needs, though the smallest does not."""
        if (structure := self._structure).is_difference:
            return []
        for group in suspects_among(structure, self._pinned, self._kept, self._is_of_calls):
            if (change := await self._change_without(group)) is Change.NONE:
                continue
            named = named_so_far(structure, self._kept)
            theirs = await self._change_without(named) if named else Change.NONE
            if theirs > change:
                return []
            beside = named if theirs is change else []
            return [*beside, *(each for each in group if set(beside).isdisjoint(each.lineage))]
        return []

    async def _change_without(self, pieces: Sequence[Piece], is_final: bool = True) -> Change:
        rest = await asyncio.to_thread(self._text, all_but(self._structure, pieces))
        if await self._evidence.shows(rest, is_final) or not self._evidence.tally(rest).absent:
            return Change.NONE
        if rest not in self._trials.other_calls:  # its count came from an earlier run
            await self._evidence.sample(rest, 1)
        calls = self._trials.other_calls[rest]
        return Change.CALLS_ANOTHER if 2 * sum(calls) > len(calls) else Change.STOPS

    async def _ranked(self) -> tuple[list[Piece], list[int]] | None:
        """Return the pieces with the likeliest first, and how many of them to try at a time."""
        failing = self._trials.examples[self._whole]
        is_free = await self._client.is_local(self._goal.model)
        if failing.error or not (is_free and failing.parts) or len(self._pieces) < _WORTH_RANKING:
            return None
        self.stage = "ranking"
        question = self._structure.question[-1:]
        first = [each for each in self._pieces if each.noun == PARAMETER or each in question]

        def request_with(group: Sequence[Piece]) -> Request:
            return self._bodies.request(self._text([*first, *group]))

        others = [each for each in self._pieces if each not in first]
        order = await ranked(self._client, failing, others, request_with) if others else None
        return ([*first, *order], [len(first) + n for n in (1, 2, 4, 12)]) if order else None

    async def _try_cure(self) -> None:
        shrink, structure, evidence, kept = self.shrink, self._structure, self._evidence, self._kept
        rests = (self._text([each for each in kept if each is not piece]) for piece in kept)
        tallies = [evidence.tally(text) for text in rests]
        is_needed = (not each.shown and each.absent + each.refused for each in tallies)
        shrink.minimal = all(is_needed) and not shrink.has_context
        self.stage, without = "trying the cure", shrink.without
        causes = causes_among(kept, structure)
        with suppress(OutOfBudgetError, UnsteadyError):
            causes = await self._deciding(causes)
        shrink.causes = [described(each, structure.is_difference) for each in causes]
        if not causes:
            return
        shrink.rest = await asyncio.to_thread(self._text, all_but(structure, causes))
        count = evidence.count_for_absence(shrink.whole)
        with suppress(OutOfBudgetError):
            await evidence.sample(shrink.rest, evidence.fresh_count, without)
            await evidence.sample(
                shrink.rest, 0 if without.shown else count - without.sent, without
            )
            if without.shown and (evidence.rate or without.absent):
                await self._weigh_against_chance()
            elif without.shown or without.absent == count:
                shrink.cured = not without.shown

    async def _deciding(self, causes: list[Piece]) -> list[Piece]:
        """Return those of several causes that decide which tool is called, if some do."""
        if len(causes) < 2 or not self._is_of_calls or self._structure.is_difference:
            return causes
        changes = [await self._change_without([each], is_final=False) for each in causes]
        pairs = [*zip(causes, changes, strict=True)]
        has_others = Change.CALLS_ANOTHER in changes
        return [each for each, change in pairs if not (has_others and change is Change.STOPS)]

    async def _weigh_against_chance(self) -> None:
        """Keep causes that do not cure a random model only if fresh replies show that they act."""
        shrink, is_rarer = self.shrink, self._evidence.is_rarer
        shrink.is_main_cause = await is_rarer(
            shrink.rest, shrink.without, self._whole, shrink.whole
        )
        if shrink.is_main_cause or await is_rarer(
            self._text([]), Tally(), shrink.request, shrink.reproduced
        ):
            shrink.cured = False
        else:
            shrink.causes, shrink.minimal, shrink.is_chance = [], False, True


async def format_cost(
    client: ModelClient, model: ModelRef, request: BaseRequest, budget: int
) -> str:
    """Return what a shrink may cost, or nothing if the model runs here."""
    if await client.is_local(model):
        return ""
    count = f"This sends at most {budget:,} requests{', and usually 25 to 100' * (budget > 100)}."
    written = min(request.params.get("max_tokens", _USUAL_REPLY), _USUAL_REPLY)
    usage = Usage(characters(request) // _CHARACTERS_PER_TOKEN, written)
    if not (price := await client.price(model, usage, time.time())):
        return f"{count} Their price is not known."
    each, most = (format_dollars(price.dollars * n) for n in (1, budget))
    return f"{count} The whole request costs about {each}, so the most is about {most}."


def _structure_of(bodies: Bodies, goal: Goal) -> Structure:
    whole, works = bodies.whole, Bodies(goal.works).whole if goal.works else None
    if works and (works.messages_field != whole.messages_field or not works.apis & whole.apis):
        raise UsageError(
            "The request that works and the one that fails are in different protocols. Give both "
            "in one."
        )
    # Without these, replies would grow long or begin to vary. Only an error may depend on them.
    is_error = any(check.kind == ERROR for check in goal.checklist.checks)
    names = ["max_tokens"] * (not is_error or bodies.api is Api.ANTHROPIC)
    names += ["temperature"] * (not is_error and whole.value("temperature") == 0)
    kept = [path for name in names if name in whole.settings for path in whole.settings[name].paths]
    structure = Structure(whole, works, kept)
    if len(structure.pieces) > MOST_SOURCES:
        raise UsageError(
            f"The request has {len(structure.pieces):,} sentences and other pieces, and the limit "
            f"is {MOST_SOURCES:,}. Cut some of it by hand first."
        )
    if not structure.pieces:
        same = "The two requests are the same. Give one that works, and one that fails."
        raise UsageError(same if works else "The request has nothing that can be cut.")
    return structure


def _pins_and_pieces(structure: Structure, goal: Goal) -> tuple[list[Piece], list[Piece]]:
    """Return what is never cut, and the rest, with what is likeliest to be needed first."""
    if structure.is_difference and (goal.keep or goal.keep_question):
        raise UsageError("What the two requests share stays anyway. Leave out what is to be kept.")
    pinned = [piece for text in goal.keep for piece in pinned_by(structure, text)]
    pinned += question_of(structure) if goal.keep_question else ()
    pinned += _switches(structure)
    pieces, pins = [*structure.pieces], set(pinned)
    known = [each.name for each in goal.request.tools]
    # That a model cannot call a tool which it lacks is no cause, so such a tool stays.
    for name in dict.fromkeys(n for check in goal.checklist.checks for n in _tools_named(check)):
        if (tool := structure.tools.get(name)) and tool not in pins and not structure.is_difference:
            at = pieces.index(tool)
            pieces[at : at + 1] = tool.pieces
            pinned.append(tool.shell)
        elif name not in known and (hint := did_you_mean(name, known)):
            raise UsageError(f'The request has no tool "{name}". {hint}')
    question = structure.question[-1:]
    pieces.sort(key=lambda each: (each not in question, each.noun != PARAMETER))
    return pinned, [each for each in pieces if each not in pins]


def _switches(structure: Structure) -> list[Piece]:
    """Return the pieces without which a model would reason at length before every reply."""
    texts = (each for each in structure.pieces if isinstance(each.new, str))
    found = [each for each in texts if NO_THINKING.fullmatch(each.new.lstrip())]
    return [] if structure.is_difference else found


def _tools_named(check: Check) -> list[str]:
    if check.kind != CALLS:
        return []
    return [call.name for call in parse_calls(check.texts[0]) or ()] or [check.texts[0].strip()]
