"""Finding, in an earlier run, the replies to the very requests that a new run would send."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from playground.checks.judge import Question
from playground.core.notices import Code
from playground.core.reply import Reply
from playground.core.request import ModelRef, ScoreRequest
from playground.providers.identity import WEIGHTS, Identity, differences
from playground.providers.local.names import split_placement
from playground.providers.registry import Registry
from playground.runs.eval.packing import Kept
from playground.runs.eval.preflight import format_change, models_of, recorded_address
from playground.runs.eval.record import Case, Cell, Result
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.variants import Variant


class Taken(NamedTuple):
    result: Result
    """The earlier result, whose time and cost still describe the reply."""
    kept: Kept


class _Index:
    """The cells of the earlier run by a key, in a few bytes each."""

    def __init__(self) -> None:
        self._keys, self._cells = array("q"), array("q")
        self._order = self._sorted = self._turns = np.zeros(0, np.int64)

    def add(self, key: int, cell: int) -> None:
        self._keys.append(key)
        self._cells.append(cell)

    def finish(self) -> None:
        keys = np.array(self._keys, np.int64)
        self._order = np.argsort(keys, kind="stable")
        self._sorted, self._turns = keys[self._order], np.zeros(len(keys), np.int64)

    def find(self, key: int) -> int | None:
        """Return a cell with this key. Several take turns, so that each sample is used once."""
        start, end = (int(self._sorted.searchsorted(key, side)) for side in ("left", "right"))
        if start == end:
            return None
        self._turns[start] += 1
        return self._cells[int(self._order[start + (self._turns[start] - 1) % (end - start)])]


class Reuse:
    """Only `open` may be called on the event loop. The rest runs on the source's thread."""

    def __init__(self, source: SetRun) -> None:
        self.source = source
        self.refusals: list[str] = []
        """Why a model that both runs name is asked again."""
        self._same: dict[ModelRef, list[ModelRef]] = {}
        self._replies: dict[ModelRef, _Index] = defaultdict(_Index)
        self._opinions = _Index()

    async def open(self, run: SetRun, registry: Registry) -> dict[str, Identity]:
        """Index the source for a run. Return its identities, with what only the source knows."""
        source, identities = self.source, dict(run.outline.identities)
        for model in models_of(run):
            now = identities.get(str(model), {})
            pair = partial(self._same_models, model, now, registry)
            self._same[model] = await source.on_thread(pair)
            for old in self._same[model]:
                identities[str(model)] = source.outline.identities.get(str(old), {}) | now
        judge, old_judge = run.outline.task.judge, source.outline.task.judge
        has_same_judge = bool(judge) and old_judge in map(str, self._same[ModelRef.parse(judge)])
        for rows in source.pages():
            await source.on_thread(partial(self._index, rows, has_same_judge))
        for index in (*self._replies.values(), self._opinions):
            index.finish()
        return identities

    def take(self, wanted: Sequence[tuple[Variant, Case, int]]) -> list[Taken | None]:
        """Return the earlier replies for each variant, row and repeat, where there are any."""
        cells = [self._find(*each) for each in wanted]
        asked = (
            (cell, v.asked(case)) for cell, (v, case, _) in zip(cells, wanted, strict=True) if cell
        )
        read = self.source.store.read_cells(asked)
        taken: list[Taken | None] = []
        for cell, (variant, case, repeat) in zip(cells, wanted, strict=True):
            result, kept = read.get(cell, _NOTHING) if cell else _NOTHING
            is_usable = kept.replies and _were_asked_so(kept.replies, variant, case, repeat)
            for reply in kept.replies:
                reply.label = variant.label
            taken.append(Taken(result, kept) if is_usable else None)
        return taken

    def judge_replies(self, questions: Iterable[Question]) -> list[Reply]:
        """Return the replies that the same judge gave to any of these questions."""
        replies = []
        for question in questions:
            if (place := self._opinions.find(question.key)) is not None:
                cell = self._cell(place)
                for case in self.source.store.cases(range(cell.row, cell.row + 1)):
                    replies += self.source.kept(cell, case).judge_replies
        return replies

    def _same_models(self, model: ModelRef, now: Identity, registry: Registry) -> list[ModelRef]:
        """Return the source's models that are this one: by name, or by the same weights."""
        same = []
        for old in models_of(self.source):
            then = self.source.outline.identities.get(str(old))
            if old == model:
                if then is None:  # an earlier release recorded only where its replies came from
                    then = recorded_address(self.source, model, registry)
                    changed = [*then]
                else:
                    changed = differences(then, now)
                if changed:
                    why = format_change(model, changed, then, now)
                elif WEIGHTS in now.keys() - then.keys():
                    why = f"it does not record which weights {model} had"
                else:
                    same.append(old)
                    continue
                self.refusals.append(
                    f"Nothing of {model} is reused from {self.source.name}: {why}."
                )
            elif WEIGHTS in now and then == now and _placement(old) == _placement(model):
                same.append(old)
        return same

    def _index(self, rows: range, has_same_judge: bool) -> None:
        source, wanted = self.source, {old for olds in self._same.values() for old in olds}
        with_replies, shape = source.store.packed(rows).keys(), source.board.states.shape
        for read in source.read(rows):
            for cell, result in read.results.items():
                has_failed = result.request_failed or (result.error and not result.unchecked)
                if has_failed or cell not in with_replies:
                    continue
                place = (cell.row * shape[1] + cell.variant) * shape[2] + cell.repeat
                if (variant := source.variants[cell.variant]).model in wanted:
                    key = variant.request_key(read.case, cell.repeat)
                    self._replies[variant.model].add(key, place)
                opinions = [verdict.opinion for verdict in result.checks]
                opinions += (each.opinion for each in result.labelled)
                for opinion in filter(None, opinions) if has_same_judge else ():
                    self._opinions.add(opinion.key, place)

    def _find(self, variant: Variant, case: Case, repeat: int) -> Cell | None:
        key = variant.request_key(case, repeat)
        for old in self._same[variant.model]:
            if (place := self._replies[old].find(key)) is not None:
                return self._cell(place)
        return None

    def _cell(self, place: int) -> Cell:
        _, variants, repeats = self.source.board.states.shape
        return Cell(place // repeats // variants, place // repeats % variants, place % repeats)


_NOTHING = Result(), Kept([], [])


def _placement(model: ModelRef) -> tuple[str, object]:
    return model.provider, split_placement(model.name)[1]


def _were_asked_so(replies: Sequence[Reply], variant: Variant, case: Case, repeat: int) -> bool:
    """Check what the key leaves out: a prompt that was cut, and the very texts that were scored."""
    was_cut = any(n.code is Code.PROMPT_TRUNCATED for reply in replies for n in reply.notices)
    if was_cut and not variant.settings.may_be_cut:
        return False
    if not (case.choices or case.target):
        return len(replies) == 1
    wanted = variant.empty_replies(case, repeat)
    return [*map(_scored_text, replies)] == [*map(_scored_text, wanted)]


def _scored_text(reply: Reply) -> str | None:
    return reply.request.text if isinstance(reply.request, ScoreRequest) else None
