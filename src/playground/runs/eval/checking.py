"""Taking a cell's replies to its result: asking the judge, and running the checks off the loop."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import structs

from playground.checks.functions import Functions
from playground.checks.judge import Judge, Question, opinion_of
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import OnEvent
from playground.core.log import get_logger
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.runs.eval.breaker import PROBE, CircuitBreaker
from playground.runs.eval.judging import Grader
from playground.runs.eval.record import Case, Cell, Failure, Result, Task
from playground.runs.eval.reuse import Reuse
from playground.runs.eval.row_checks import functions_of
from playground.runs.eval.set_run import SetRun

Value = TypeVar("Value")
# Variants that give a row the same reply do so at about the same time.
_REMEMBERED_QUESTIONS = 1024
_log = get_logger(__name__)


class Replied(NamedTuple):
    """A cell whose requests have ended."""

    cell: Cell
    case: Case
    replies: Sequence[Reply]
    judge_replies: Sequence[Reply] = ()
    """The replies that the judge is known to have given, some of which may be about this cell."""


class Checked(NamedTuple):
    result: Result
    judge_replies: Sequence[Reply] = ()
    unasked: int = 0
    """How many questions the judge has still to answer."""


def check_named(task: Task, functions: Functions | None) -> None:
    """Refuse to run a Python check that only a saved set names."""
    if names := [name for name in functions_of(task) if not (functions and name in functions)]:
        raise UsageError(
            f'The check "python:{names[0]}" runs code, and a saved set never starts that by '
            "itself. Give the set's suite or its checks again."
        )


def unchecked(replied: Replied, error: Failure | None = None) -> Result:
    """Return the result of a cell whose reply is kept until it can be checked."""
    return Result(answer_text(replied.replies[0]), error, unchecked=True)


class Checker:
    def __init__(
        self, run: SetRun, client: ModelClient, functions: Functions | None, reuse: Reuse | None
    ) -> None:
        task = run.outline.task
        check_named(task, functions)
        self.on_event: OnEvent = lambda _: None
        """Gets the events of the judge's requests."""
        self.judge = Judge(client, ModelRef.parse(task.judge)) if task.judge else None
        self.breaker = CircuitBreaker(client, self._probe, run.board.states.size)
        self._client, self._reuse = client, reuse
        self._functions = functions if functions_of(task) else None
        self._grader = Grader(task, run.outline.labels, functions)
        self._asked: OrderedDict[Question, asyncio.Task[Reply]] = OrderedDict()

    @property
    def may_wait(self) -> bool:
        """Whether a check can take any time, so that stopping must not wait for it."""
        return bool(self.judge or self._functions)

    @property
    def tracebacks(self) -> dict[str, str]:
        found = dict(self._functions.tracebacks) if self._functions else {}
        return {f"python:{name}": text for name, text in found.items()}

    async def check(self, replied: Replied, asks: bool = True) -> Checked:
        """Return a cell's result. Unless it `asks` the judge, a cell may stay unchecked."""
        questions = self._grader.questions(*replied[:3])
        known, dollars = await self._known(questions, replied), list[float | None]()
        for question in questions if asks else ():
            if question not in known and await self.breaker.allows():
                reply, cost = await self._ask(question)
                if reply.error:
                    failure = Failure(reply.error.kind, f"The judge failed. {reply.error.message}")
                    return Checked(unchecked(replied, failure), [*known.values()])
                known[question] = reply
                dollars.append(cost)
        if self._functions or self._grader.is_slow(replied.case, replied.replies):
            checked = await self._off_loop(partial(self._graded, replied, questions, known))
        else:
            checked = self._graded(replied, questions, known)
        cost = None if None in dollars or not questions else sum(filter(None, dollars), 0.0)
        return checked._replace(result=structs.replace(checked.result, judge_dollars=cost))

    async def check_offline(self, batch: Sequence[Replied]) -> list[Checked]:
        """Check many cells, with only those opinions of the judge that are known already."""
        asked = [self._grader.questions(*replied[:3]) for replied in batch]
        earlier = await self._earlier([question for each in asked for question in each])

        def grade() -> list[Checked]:
            return [
                self._graded(replied, questions, {q: earlier[q] for q in questions if q in earlier})
                for replied, questions in zip(batch, asked, strict=True)
            ]

        return await self._off_loop(grade)

    def stop(self) -> None:
        for asking in self._asked.values():
            asking.cancel()

    async def _known(
        self, questions: Sequence[Question], replied: Replied
    ) -> dict[Question, Reply]:
        known = _answers(questions, replied.judge_replies)
        return known | await self._earlier([each for each in questions if each not in known])

    async def _earlier(self, questions: Sequence[Question]) -> dict[Question, Reply]:
        if not (questions and (reuse := self._reuse)):
            return {}
        return _answers(
            questions, await reuse.source.on_thread(partial(reuse.judge_replies, questions))
        )

    async def _ask(self, question: Question) -> tuple[Reply, float | None]:
        """Return the judge's reply and its cost, which is nothing if another cell has asked."""
        assert self.judge
        if asking := self._asked.get(question):
            return await asking, 0.0
        asking = self._asked[question] = asyncio.create_task(
            self.judge.ask(question, self.on_event)
        )
        if len(self._asked) > _REMEMBERED_QUESTIONS:
            self._asked.popitem(last=False)
        if error := (reply := await asking).error:
            self._asked.pop(question, None)
            await self.breaker.failed(error)
            return reply, None
        self.breaker.succeeded()
        cost = await self._client.cost(reply)
        return reply, cost.dollars if cost else None

    def _graded(
        self, replied: Replied, questions: Sequence[Question], known: Mapping[Question, Reply]
    ) -> Checked:
        if unasked := len(questions) - len(known):
            return Checked(unchecked(replied), [*known.values()], unasked)
        try:
            opinions = {
                question.key: opinion_of(question, each) for question, each in known.items()
            }
            result = self._grader.result(*replied[:3], opinions)
        except Exception as error:  # it fails this row, and no other
            _log.error("a reply could not be judged", exc_info=error)
            problem = f"The reply could not be judged. {ModelError.wrap(error)}"
            has_reply = not any(reply.error for reply in replied.replies)
            result = Result(error=Failure(ErrorKind.INTERNAL, problem), unchecked=has_reply)
        result = structs.replace(result, judge_dollars=0.0) if questions else result
        return Checked(result, [known[question] for question in questions])

    async def _off_loop(self, work: Callable[[], Value]) -> Value:
        if self._functions:
            return await asyncio.wrap_future(self._functions.submit(work))
        return await asyncio.to_thread(work)

    def _probe(self) -> Reply:
        assert self.judge
        return self.judge.empty_reply(PROBE)


def _answers(questions: Sequence[Question], replies: Sequence[Reply]) -> dict[Question, Reply]:
    """Return the reply to each question that has one among these."""
    by_text = {reply.request.messages[-1].text: reply for reply in replies}
    found = ((question, by_text.get(question.messages[-1].text)) for question in questions)
    return {q: reply for q, reply in found if reply and reply.request.messages == q.messages}
