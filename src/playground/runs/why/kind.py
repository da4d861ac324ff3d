"""Runs of `why` as a kind of run. Each is a comparison whose turns hold their attributions."""

from dataclasses import replace
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct

from playground.analysis.sources import check_sources
from playground.core.attribution import Ablation, Attribution, ScoredToken, Source, Unit
from playground.core.comparison import Comparison, PaneSetup, comparison_of
from playground.core.conversation_tree import Origin, Turn
from playground.core.events import Progress, Status, Token
from playground.core.limits import MOST_PANES
from playground.core.messages import Message, PartKind
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ModelRef
from playground.core.text import excerpt
from playground.core.token_place import ANSWER
from playground.history.entries import History
from playground.history.records import Count, SavedCall
from playground.runs.compare.document import ReplyJson, read_reply_json
from playground.runs.compare.kind import ComparisonKind
from playground.runs.why.report import format_cut, format_effect, ranked
from playground.runs.why.search import context_of

_Effect: TypeAlias = Annotated[float, Meta(gt=-1e30, lt=1e30)] | None
_ONLY_SOURCES = (
    "The file held only the sources' texts, so the prompt's roles, its tools and the settings are "
    "unknown. Run why again to measure more."
)


class _Token(Struct):
    text: str
    logprob: Annotated[float, Meta(le=0)] | None


class _Source(Struct):
    text: Annotated[str, Meta(min_length=1)]
    count: int
    effect: _Effect
    token_effects: list[_Effect]


class _Together(Struct):
    sources: tuple[Count, ...]
    effect: _Effect


class _Record(Struct):
    reply: ReplyJson
    attribution: Attribution | None


class _Result(Struct):
    """A result of `why --format json`. Earlier releases wrote no `record`."""

    sources: list[_Source]
    model: str
    label: str | None
    written_by: str | None
    status: Status
    error: str | None
    text: str
    tool_calls: list[SavedCall]
    tokens: list[_Token]
    context_effect: _Effect
    together: list[_Together]
    notices: list[str]
    noise: float = 0.0
    record: _Record | None = None


class _Document(Struct):
    results: Annotated[list[_Result], Meta(min_length=1, max_length=MOST_PANES)]
    name: str = ""


class WhyKind(ComparisonKind):
    screen = "why:open_saved"
    caches_headline = True

    def read(self, text: str) -> Comparison:
        try:
            document = msgspec.json.decode(text, type=_Document)
        except msgspec.ValidationError as error:  # as for the output of `run` or `score`
            cure = "Open a file that playground export, eval, diff or why wrote"
            raise ValueError(f"it is not an export ({error}). {cure}") from None
        panes = [comparison_of([_turn(result)]) for result in document.results]
        return replace(
            panes[0],
            lineup=replace(panes[0].lineup, panes=[_own_settings(c, panes[0]) for c in panes]),
            trees=[each.trees[0] for each in panes],
            name=document.name,
        )

    def headline(self, history: History, number: int) -> str:
        turns = (turn for tree in self.load(history, number).trees for turn in tree.turns)
        for turn, found in ((t, each) for t in turns for each in reversed(t.attributions)):
            effects = found.effects(found.span)
            sources = set(found.groups)
            for cut in ranked(found, effects):
                if cut in sources and effects.get(cut) is not None:
                    _, text = format_cut(turn.reply.request, found, cut)
                    return f"{format_effect(effects[cut])} {excerpt(text, 50)}"
        return "nothing measured"


def _own_settings(own: Comparison, first: Comparison) -> PaneSetup:
    """Return a comparison's one pane, with the settings in which it differs from the first."""
    shared, lineup = first.lineup, own.lineup
    params = dict.fromkeys(shared.params) | dict(lineup.params)
    return replace(
        lineup.panes[0],
        params={name: each for name, each in params.items() if each != shared.params.get(name)},
        system=None if lineup.system == shared.system else lineup.system,
        prefill=None if lineup.prefill == shared.prefill else lineup.prefill,
    )


def _turn(result: _Result) -> Turn:
    if result.record:
        reply, attribution = read_reply_json(result.record.reply), result.record.attribution
    else:
        reply, attribution = _partial_reply(result), _partial_attribution(result)
    turn = Turn(reply, origin=Origin.SCORED if reply.is_score else Origin.ASKED)
    if attribution:
        ModelRef.parse(attribution.model)
        attribution.check()
        check_sources(reply.request, attribution.sources)
        turn.attributions = [attribution]
    return turn


def _partial_reply(result: _Result) -> Reply:
    """Return the reply without figures, after a prompt that has a source on each line."""
    model = ModelRef.parse(result.written_by or result.model)
    prompt = Message.of("user", "\n".join(source.text for source in result.sources))
    request = BaseRequest(model.name, (prompt,), Mode.COMPLETION)
    reply = Reply(
        model, request.continuing(None) if result.written_by else request.scoring(result.text)
    )
    reply.add_token(reply.add_part(PartKind.TEXT), Token(result.text))
    for call in result.tool_calls:
        part = reply.add_part(PartKind.TOOL_CALL)
        part.name = call.name
        reply.add_token(part, Token(call.arguments))
    reply.label, reply.notices = result.label or "", [Notice(Code.MESSAGE_LEFT_OUT, _ONLY_SOURCES)]
    reply.progress = Progress(Status.COMPLETED)
    return reply


def _partial_attribution(result: _Result) -> Attribution:
    found = Attribution(result.model, Unit.SENTENCE, [], [], status=result.status, partial=True)
    found.error, found.notices = result.error or "", [_ONLY_SOURCES, *result.notices]
    found.tokens = [ScoredToken(token.text, token.logprob, ANSWER) for token in result.tokens]
    found.is_noisy, start = result.noise > 0, 0
    for at, source in enumerate(result.sources):
        found.sources.append(Source(0, 0, start, start + len(source.text)))
        found.groups.append((at,))
        start += len(source.text) + 1
        if source.token_effects:
            logprobs = [
                None if token.logprob is None or effect is None else token.logprob - effect
                for token, effect in zip(result.tokens, source.token_effects, strict=True)
            ]
            found.ablations.append(Ablation((at,), logprobs))
    found.together = [each.sources for each in result.together]
    found.totals = [(each.sources, each.effect) for each in result.together]
    if (context := context_of(found)) and result.sources[-1].count == 1:
        found.totals.append((context, result.context_effect))
    return found


KIND = WhyKind()
