"""Answering a program from an earlier run, up to the step at which it goes live."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher

from playground.core.errors import UsageError
from playground.core.limits import MOST_STEPS
from playground.core.reply import Reply
from playground.core.samples import answer_text
from playground.core.text import excerpt
from playground.reports.quantities import format_count
from playground.runs.trace.bodies import Body, Item
from playground.runs.trace.matching import Matcher
from playground.runs.trace.steps import Origin, Parting, Step, Trace, call_key

_MOST_WEIGHED = 50


class NotRecordedError(AssertionError):
    """A replay met a request that its recording lacks. The message has the difference."""


class Playback:
    """Hands out each recorded step once, to the request that matches it, in whatever order."""

    def __init__(self, old: Trace, ignored: Sequence[str], live_from: int | None) -> None:
        last = old.steps[-1].number if old.steps else 0
        if live_from is not None and not 1 <= live_from <= last + 1:
            raise UsageError(
                f"The recording has {format_count(last, 'step')}, so go live from a step between 1 "
                f"and {last + 1}."
            )
        if any(step.origin is Origin.LOGGED for step in old.steps):
            raise UsageError(
                "A tracer's log does not hold the requests as they were sent, so it cannot be "
                "replayed. Record the program with playground trace --record FILE."
            )
        self.live_from = live_from
        self.parting: Parting | None = None
        self.under_old_prompt: list[Step] = []
        """The steps that were replayed though their system prompt or their tools have changed."""
        self._matcher = Matcher(ignored)
        self._steps = [step for step in old.steps if step.origin is not Origin.MISSED]
        self._unused = dict.fromkeys(self._steps)
        self._by_key: defaultdict[Hashable, list[Step]] = defaultdict(list)
        self._counterparts: dict[Step, Step] = {}
        for step in (*self._steps, *(c for c in old.counts if c.origin is not Origin.MISSED)):
            same = self._by_key[self._matcher.key(step.body)]
            if same and same[-1].is_cut_off and not step.is_cut_off:  # its program asked again
                self._unused.pop(same.pop(), None)
            same.append(step)

    @property
    def unused(self) -> list[Step]:
        """The steps that were to be replayed, and that no request has asked for."""
        return [step for step in self._unused if not self._is_live(step.number)]

    def take(self, step: Step) -> Step | None:
        """Return the recorded step that answers a new one, or None if a model is to.

        Raise `NotRecordedError` if neither may.
        """
        same = self._by_key.get(self._matcher.key(step.body), [])
        if step.number < 0:  # a count is free, and the same however often it is asked for
            if same or self.live_from is not None:
                return same[-1] if same else None
            raise NotRecordedError("A request to count tokens was not recorded. Record it again.")
        if unused := [each for each in same if each in self._unused]:
            old, *others = unused[:_MOST_WEIGHED]
            if others:
                old = max(old, *others, key=lambda each: _shared(each.body, step.body))
            del self._unused[old]
            self._counterparts[step] = old
            return None if self._is_live(old.number) else old
        if self._is_live(step.number) and self.parting:
            return None
        nearest = self._nearest(step.body, [*self._unused] if self.live_from else self._steps)
        if self._is_live(step.number) or self._is_live(nearest.number if nearest else MOST_STEPS):
            self._part(step, nearest, self._describe_request(step, nearest))
            return None
        # A mended prompt is in every request, and so in those before the step that it mends.
        if (
            self.live_from
            and nearest
            and self._matcher.has_same_conversation(nearest.body, step.body)
        ):
            del self._unused[nearest]
            self.under_old_prompt.append(step)
            return nearest
        raise NotRecordedError(self._describe_miss(step, same[-1] if same else nearest, len(same)))

    def note_reply(self, step: Step) -> None:
        """Compare the reply that a program got with the one that it got before."""
        old = self._counterparts.get(step)
        if old and _gist(old.reply) != _gist(step.reply):
            now, then = (excerpt(_spelt(each.reply), 120) for each in (step, old))
            self._part(step, old, f"the reply is {now}, and was {then}")

    def note_end(self, steps: Sequence[Step]) -> None:
        if self.live_from and steps and (left := next(iter(self._unused), None)):
            self._part(steps[-1], left, f"the run ends here, and went on to step {left.number}")

    def _part(self, step: Step, old: Step | None, description: str) -> None:
        if self.parting is None or step.number < self.parting.step:
            self.parting = Parting(step.number, old.number if old else None, description)

    def _is_live(self, number: int) -> bool:
        return self.live_from is not None and number >= self.live_from

    def _nearest(self, body: Body, steps: Sequence[Step]) -> Step | None:
        distances = {step: self._matcher.distance(step.body, body) for step in steps}
        least = min(distances.values(), default=0)
        ties = sorted(
            (s for s in steps if distances[s] == least), key=lambda s: s not in self._unused
        )

        def likeness(step: Step) -> tuple[bool, float]:
            found = self._matcher.differences(step.body, body)
            ratios = [SequenceMatcher(None, old, new).ratio() - 1 for _, old, new in found]
            return step in self._unused, sum(ratios)

        return max(ties[:_MOST_WEIGHED], key=likeness, default=None)

    def _describe_request(self, step: Step, nearest: Step | None) -> str:
        if nearest is None:
            return "the old run had ended by now"
        path, before, after = self._matcher.differences(nearest.body, step.body)[0]
        return f"the request has {after} at {path}, and had {before}"

    def _describe_miss(self, step: Step, nearest: Step | None, times: int) -> str:
        subject = f"The request of step {step.number}"
        if nearest is None:
            return f"{subject} was not recorded: the recording has no steps."
        if times:
            often = "once" if times == 1 else f"{times} times"
            return (
                f"{subject} was recorded only {often}, as step {nearest.number}. Record it again."
            )
        lines = [f"{subject} was not recorded. It differs from recorded step {nearest.number}:"]
        for path, before, after in self._matcher.differences(nearest.body, step.body):
            lines += [f"  {path}", f"  - {before}", f"  + {after}"]
        lines.append(
            "If that changes on every run, ignore it with a pattern, or with dates or uuids. If it "
            f"is meant, record again, or go live from step {min(step.number, nearest.number)}."
        )
        return "\n".join(lines)


def _shared(old: Body, new: Body) -> int:
    """Count the items that are the same to the letter, so that ignored text still tells apart."""

    def texts(body: Body) -> set[str]:
        fields = body.fields.values()
        return {item.text for f in fields for item in ((f,) if isinstance(f, Item) else f)}

    return len(texts(old) & texts(new))


def _gist(reply: Reply) -> object:
    return bool(reply.error), reply.text, reply.refusal, [*map(call_key, reply.tool_calls)]


def _spelt(reply: Reply) -> str:
    if reply.error:
        return f"an error ({reply.error.cause})"
    return answer_text(reply) if reply.tool_calls else f'"{answer_text(reply)}"'
