"""The outline of a comparison: its line-up, and which reply stands where in each conversation.

Users keep these in history and in exports, so add fields with defaults and change none.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from playground.analysis.sources import check_sources
from playground.config.lineups import lineup_table, read_lineup
from playground.config.validation import Location, Section
from playground.core.attribution import Attribution
from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, MutedMessage, Origin, Turn
from playground.core.notices import codes_of, read_notices, texts_of
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import Answer, Samples
from playground.core.token_place import ANSWER
from playground.history.records import Count
from playground.history.save_tracker import Run

Item = TypeVar("Item")


class _Samples(Struct):
    answers: list[tuple[Count, Annotated[int, Meta(ge=1, lt=2**31)]]]
    """The result of each distinct answer, and how often it came."""
    failed: Count
    error: str
    notices: list[str]
    notice_codes: list[str] = []


class _Turn(Struct, omit_defaults=True):
    result: Count
    parent: Count | None
    origin: Origin
    source: Count | None
    at: Count
    scores: list[Count]
    tinted_by: str | None
    section: int = ANSWER
    muted: tuple[MutedMessage, ...] = ()
    attributions: list[Attribution] = field(default_factory=list)
    samples: _Samples | None = None


class _Tree(Struct):
    turns: list[_Turn]
    shown: Count | None


class Outline(Struct):
    lineup: dict[str, Any]
    threads: list[_Tree]


def as_run(comparison: Comparison) -> Run:
    """Return a comparison as the run that history keeps."""
    return Run(
        kind="comparison",
        name=comparison.name,
        title=Comparison(comparison.lineup, comparison.trees).title,
        models=[*dict.fromkeys(str(pane.model) for pane, _ in comparison.open_panes())],
        created=comparison.created,
        replies=comparison.replies(),
        outline=lambda numbers: msgspec.json.encode(outline_of(comparison, numbers)).decode(),
        listed_as=listed_as(comparison),
    )


def listed_as(comparison: Comparison) -> str:
    """Return "why" if no pane has more than one turn, and one of those has been explained."""
    turns = [tree.turns for tree in comparison.trees if tree.turns]
    is_explained = any(each.tokens for own in turns for each in own[0].attributions)
    return "why" if is_explained and all(len(own) == 1 for own in turns) else ""


def outline_of(comparison: Comparison, numbers: Mapping[Reply, int]) -> Outline:
    trees = []
    for tree in comparison.trees:
        places: dict[Turn | None, int] = {turn: at for at, turn in enumerate(tree.turns)}
        turns = [
            _Turn(
                numbers[turn.reply],
                places.get(turn.parent),
                turn.origin,
                places.get(turn.source),
                turn.at,
                [numbers[score] for score in turn.scores.values()],
                str(turn.tinted_by) if turn.tinted_by else None,
                turn.section,
                turn.muted,
                turn.attributions,
                _saved_samples(turn.samples, numbers) if turn.samples else None,
            )
            for turn in tree.turns
        ]
        trees.append(_Tree(turns, places.get(tree.current)))
    return Outline(lineup_table(comparison.lineup), trees)


def _saved_samples(samples: Samples, numbers: Mapping[Reply, int]) -> _Samples:
    # An export runs on a thread, so an answer may have come since the replies were numbered.
    answers = [
        (numbers[each.reply], each.count) for each in samples.answers if each.reply in numbers
    ]
    notices = list(samples.notices)
    return _Samples(answers, samples.failed, samples.error, texts_of(notices), codes_of(notices))


def read_comparison(
    outline: Outline, replies: Sequence[Reply], name: str, created: float
) -> Comparison:
    """Put a comparison together again, or raise `ValueError` if its parts do not fit."""
    lineup = read_lineup(Section(outline.lineup, Location("its line-up")))
    if len(lineup.panes) != len(outline.threads):
        raise ValueError("it does not have one thread for each pane")
    trees = [_read_tree(saved, replies) for saved in outline.threads]
    return Comparison(lineup, trees, name, created)


def _read_tree(saved_tree: _Tree, replies: Sequence[Reply]) -> ConversationTree:
    tree = ConversationTree()
    for saved in saved_tree.turns:
        parent, source = (
            None if at is None else _pick(tree.turns, at) for at in (saved.parent, saved.source)
        )
        if source and source.parent is not parent:
            raise ValueError("a turn branches from another conversation")
        scores = {(score := _pick(replies, at)).model: score for at in saved.scores}
        tinted_by = ModelRef.parse(saved.tinted_by) if saved.tinted_by else None
        reply = _pick(replies, saved.result)
        turn = Turn(reply, parent, saved.origin, source, saved.at, scores, tinted_by)
        turn.section, turn.muted = saved.section, saved.muted
        for attribution in saved.attributions:
            attribution.check()
            check_sources(reply.request, attribution.sources)
        turn.attributions = saved.attributions
        if drawn := saved.samples:
            answers = [Answer(_pick(replies, at), count) for at, count in drawn.answers]
            notices = read_notices(drawn.notices, drawn.notice_codes)
            turn.samples = Samples(answers, drawn.failed, drawn.error, notices)
        tree.add(turn, show=False)
    if saved_tree.shown is not None:
        tree.end_at(_pick(tree.turns, saved_tree.shown))
    return tree


def _pick(items: Sequence[Item], number: int) -> Item:
    if number >= len(items):
        raise ValueError(f"it refers to a turn or result {number} that does not come before")
    return items[number]
