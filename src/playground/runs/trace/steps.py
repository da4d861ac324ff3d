"""A trace and its steps, with what follows from their order: agents, changes and repeats."""

import json
import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from playground.analysis.json_identity import identity
from playground.core.capabilities import Probabilities
from playground.core.errors import UsageError
from playground.core.events import Status, Usage
from playground.core.messages import Message, ToolCallPart, ToolResultPart
from playground.core.notices import Notice
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.secrets import keys_in
from playground.reports.results import final_usage
from playground.runs.trace.bodies import Bodies, Body, Entry
from playground.runs.trace.changes import CacheLoss, Change, cache_loss, first_change
from playground.runs.trace.linking import Footprint, Linker
from playground.wire.json_text import Json, decoded
from playground.wire.routes import COUNT_TOKENS, EMBEDDINGS
from playground.wire.served import ApiError

API_NAMES = {
    "chat/completions": "chat",
    "completions": "completions",
    "responses": "responses",
    "messages": "messages",
    EMBEDDINGS: "embeddings",
    COUNT_TOKENS: "count_tokens",
}
"""What a trace's files call each route."""
ROUTES_BY_NAME = {name: route for route, name in API_NAMES.items()}
_TELLING_ANSWER = 8
_CLOCK_ERROR_S = 0.05


class Origin(StrEnum):
    LIVE = "live"
    REPLAYED = "replayed"
    MISSED = "missed"
    """A replay had no reply for it."""
    RECORDED = "recorded"
    LOGGED = "logged"
    """These two were read from a recording, and from a tracer's log."""


class Failure(Struct, frozen=True, omit_defaults=True):
    """An error that a program got. Recordings hold it: add fields with defaults, change none."""

    status: int
    message: str
    param: str = ""
    code: str = ""
    in_stream: bool = False
    """Whether it ended a stream that had begun, which no client tries again by itself."""


class Parting(Struct, frozen=True):
    """Where a run first differs from the one that it replays."""

    step: int
    old_step: int | None
    description: str


class Call(NamedTuple):
    """A step's tool call, and what became of it."""

    part: ReplyPart
    probability: float | None
    """Of all its tokens together, or None unless each has one."""
    result: str | None
    repeats: int | None
    """The first step of its agent that made the very same call."""


@dataclass(eq=False, repr=False)
class Step:
    number: int
    """From 1. A count of tokens is no step, and is numbered from -1 down."""
    body: Body
    reply: Reply
    """What the program got. Once the step has ended, its request is `Body.short_request`."""
    origin: Origin = Origin.LIVE
    created: float | None = field(default_factory=time.time)
    seconds: float | None = None
    dollars: float | None = None
    answer: Json | Failure | None = None
    """The response, as a replay gives it again."""
    is_cut_off: bool = False
    """Whether the program stopped waiting before it had all of the reply."""
    withheld: Reply | None = None
    """The model's own reply, if the user released another."""
    previous: "Step | None" = None
    """The step that came just before it, of whichever agent."""
    follows: "Step | None" = None
    called_by: "Step | None" = None
    agent: int | None = None
    change: Change | None = None
    results: dict[int, str] = field(default_factory=dict)
    repeats: dict[int, int] = field(default_factory=dict)
    """These two are by the index of the call."""
    footprint: "Footprint[Step] | None" = None

    @property
    def api(self) -> str:
        return API_NAMES[self.body.route]

    @property
    def saved_response(self) -> Json | None:
        """Its response for a file, without any logprobs, if their tokens would spell a key."""
        if not isinstance(self.answer, dict):
            return None
        text = msgspec.json.encode(self.answer).decode()
        has_both = '"logprobs"' in text and keys_in(text)
        return json.loads(text, object_hook=_without_logprobs) if has_both else self.answer

    @property
    def base(self) -> "Step | None":
        """The earlier step that its body is written against on disk."""
        return self.follows or self.previous

    @property
    def usage(self) -> Usage:
        return final_usage(self.withheld or self.reply)

    @property
    def cache_loss(self) -> CacheLoss | None:
        if self.change is None or self.follows is None:
            return None
        return cache_loss(self.change, self.follows.usage, self.usage)

    @property
    def calls(self) -> list[Call]:
        return [
            Call(part, _probability(part, self.reply), self.results.get(at), self.repeats.get(at))
            for at, part in enumerate(self.reply.tool_calls)
        ]

    def new_messages(self) -> list[Message]:
        """Return the messages that the step it follows did not have, without that one's reply."""
        entries = _new_entries(self.body.entries, self.follows.body.entries if self.follows else ())
        messages = [entry.message for entry in entries if entry.message.parts]
        said = [at for at, each in enumerate(messages) if each.role == "assistant"]
        start = said[0] if said and self.follows else len(messages)
        end = next((at for at in range(start, len(messages)) if at not in said), len(messages))
        return messages[:start] + messages[end:]

    def whole_reply(self, reply: Reply | None = None) -> Reply:
        """Return a copy of its reply that has the whole request, or raise `UsageError`."""
        whole = copy(reply or self.reply)
        if self.body.route == EMBEDDINGS:
            raise UsageError(f"Step {self.number} asked for embeddings, which have no tokens.")
        try:
            request = self.body.whole_request(whole.model.name)
        except ApiError as error:
            raise UsageError(f"Step {self.number} cannot be opened. {error.message}") from None
        whole.request = replace(request, params=whole.request.params or request.params)
        return whole


@dataclass(eq=False)
class Trace:
    title: str = ""
    name: str = ""
    created: float = field(default_factory=time.time)
    exit_status: int | None = None
    ignored: list[str] = field(default_factory=list)
    """The patterns that a replay of it does not compare."""
    parting: Parting | None = None
    notices: list[Notice] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    counts: list[Step] = field(default_factory=list)
    """The requests to count tokens, which a replay has to answer too."""
    bodies: Bodies = field(default_factory=Bodies)
    _linker: Linker[Step] = field(default_factory=Linker)
    _latest: list[Step] = field(default_factory=list)
    """The latest step of each agent."""
    _called: list[dict[Hashable, int]] = field(default_factory=list)
    """For each agent, the step at which it first made each call."""

    @property
    def agents(self) -> int:
        return len(self._latest)

    @property
    def models(self) -> list[str]:
        return [*dict.fromkeys(str(step.reply.model) for step in self.steps)]

    def add_ended(self, step: Step) -> None:
        self.note_reply(self.add(step))

    def add(self, step: Step) -> Step:
        """Add a step whose request has just come. `note_reply` follows once it has its reply."""
        steps = self.steps if step.number > 0 else self.counts
        step.previous = steps[-1] if steps else None
        steps.append(step)
        if step.number > 0 and (entries := step.body.entries):
            step.footprint, step.follows, step.called_by, _ = self._linker.link(step, entries)
            if step.called_by and not _had_ended(step.called_by, step):
                step.called_by = None
            self._join_agent(step)
            if earlier := step.follows:
                step.change = first_change(earlier.body, step.body)
                if earlier.reply.tool_calls:
                    self._note_results(earlier, entries)
        return step

    def note_reply(self, step: Step) -> None:
        """Take in a step's reply, or another in its place, and let go of the whole request."""
        reply, short = step.reply, step.body.short_request(step.reply.model.name)
        reply.request = replace(short, params=reply.request.params or short.params)
        reply.request_record = None
        if step.footprint is None or step.agent is None:
            return
        self._linker.note_reply(step.footprint, reply.message, reply.status is not Status.COMPLETED)
        called, step.repeats = self._called[step.agent - 1], {}
        if step.withheld:
            for key in [key for key, number in called.items() if number == step.number]:
                del called[key]
        for at, call in enumerate(reply.tool_calls):
            if (key := call_key(call)) in called:
                step.repeats[at] = called[key]
            elif reply.status is Status.COMPLETED:
                called[key] = step.number

    def _join_agent(self, step: Step) -> None:
        """Go on with an agent, or start one for a new conversation or a branch of one."""
        earlier = step.follows
        if earlier and earlier.agent:
            latest = self._latest[earlier.agent - 1]
            is_again = (
                latest.follows is earlier
                and _had_ended(latest, step)
                and (
                    latest.reply.status is not Status.COMPLETED or latest.body.is_same_as(step.body)
                )
            )
            step.called_by = earlier.called_by
            if latest is earlier or is_again:
                step.agent, self._latest[earlier.agent - 1] = earlier.agent, step
                return
        shared = self._called[earlier.agent - 1].items() if earlier and earlier.agent else ()
        self._called.append({key: n for key, n in shared if earlier and n <= earlier.number})
        self._latest.append(step)
        step.agent = len(self._latest)

    def _note_results(self, earlier: Step, entries: Sequence[Entry]) -> None:
        """Give a step the results of its calls, from the conversation that follows it."""
        results: list[ToolResultPart] = []
        called: list[ToolCallPart] = []
        for message in (entry.message for entry in reversed(entries)):
            if called and message.role != "assistant":
                break
            results[:0] = message.parts_of(ToolResultPart)
            called[:0] = message.parts_of(ToolCallPart)
        by_id = {result.call_id: result.text for result in results}
        is_unique = len(by_id) == len(results)
        for at, call in enumerate(earlier.reply.tool_calls):
            # A program may give the calls ids of its own, or they may have had none.
            is_there = at < len(called) and called[at].name == call.name
            call_id = call.id if call.id in by_id else called[at].id if is_there else None
            if is_unique and call_id in by_id:
                earlier.results.setdefault(at, by_id[call_id])
            elif is_there and len(results) == len(called):
                earlier.results.setdefault(at, results[at].text)
        if earlier.results and self.steps[-1].previous is not earlier:
            self._note_callees(earlier)

    def _note_callees(self, caller: Step) -> None:
        """Find the agents whose last words came back as the result of a step's call."""
        for last in reversed(self._latest):
            answer = last.reply.text.strip()
            if last.number < caller.number or last.called_by or len(answer) < _TELLING_ANSWER:
                continue
            lineage = [last]
            while lineage[-1].follows and lineage[-1].number > caller.number:
                lineage.append(lineage[-1].follows)
            is_returned = any(answer in result for result in caller.results.values())
            if is_returned and lineage[-1].number > caller.number:
                for step in lineage:
                    step.called_by = caller


def _without_logprobs(fields: Json) -> Json:
    given = fields.get("logprobs")
    return fields | {"logprobs": [] if isinstance(given, list) else None} if given else fields


def _had_ended(earlier: Step, later: Step) -> bool:
    """Return whether one step had its reply when another began, as far as their times tell."""
    if earlier.created is None or earlier.seconds is None or later.created is None:
        return not earlier.reply.running
    return earlier.created + earlier.seconds <= later.created + _CLOCK_ERROR_S


def call_key(call: ReplyPart) -> Hashable:
    """Return a key that two calls share if they are the same but for the spelling of their JSON."""
    try:
        return call.name, identity(decoded(call.text or "{}"))
    except RecursionError:
        return call.name, call.text


def _probability(call: ReplyPart, reply: Reply) -> float | None:
    tokens = call.token_list
    own = [at for at in range(len(tokens)) if tokens.raw(at) != ""]  # the rest are another's text
    logprobs = [logprob for at in own if (logprob := tokens.logprob(at)) is not None]
    is_raw = reply.probabilities is not Probabilities.POST_SAMPLER
    return math.exp(sum(logprobs)) if is_raw and own and len(logprobs) == len(own) else None


def _new_entries(entries: Sequence[Entry], earlier: Sequence[Entry]) -> Iterator[Entry]:
    left = Counter(entry.key for entry in earlier)
    for entry in entries:
        left[entry.key] -= 1
        if left[entry.key] < 0:
            yield entry
