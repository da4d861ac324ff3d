"""From the replies of one cell to its result."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from playground.core.errors import ErrorKind
from playground.core.events import FinishReason, Token
from playground.core.prompt_set import Case, Check, Failure, Result, Task
from playground.core.reply import Reply
from playground.core.samples import answer_text
from playground.core.text import excerpt
from playground.formatting.results import final_usage
from playground.sets.checks import UncheckedError, folded, passes

OTHER_LABEL = -1


class Judge:
    def __init__(self, task: Task, labels: Sequence[str]) -> None:
        self._task = task
        self._labels = {folded(label, task.exact): at for at, label in enumerate(labels)}

    def result(self, case: Case, replies: Sequence[Reply]) -> Result:
        """Judge replies that have ended: one that was written, or the scores of the given texts."""
        if error := next((reply.error for reply in replies if reply.error), None):
            result = Result(error=Failure(error.kind, error.message))
        elif self._task.scores and any(_total(reply) is None for reply in replies):
            result = Result(error=Failure(ErrorKind.INVALID_REQUEST, _why_unrated(replies)))
        elif case.choices:
            result = self._rank(case, [_total(reply) or 0.0 for reply in replies])
        elif case.target:
            result = _judge_target(replies[0])
        else:
            result = self._check(case, replies[0])
        usages = [final_usage(reply) for reply in replies]
        return replace(
            result,
            prompt_tokens=_sum(usage.prompt_tokens for usage in usages),
            completion_tokens=_sum(usage.completion_tokens for usage in usages),
            notices=tuple(dict.fromkeys(notice for reply in replies for notice in reply.notices)),
        )

    def _rank(self, case: Case, logprobs: list[float]) -> Result:
        places, choices = range(len(logprobs)), case.choices
        best = max(places, key=logprobs.__getitem__)
        by_character = max(places, key=lambda at: logprobs[at] / len(choices[at]))
        judged = case.expected is not None
        return Result(
            choices[best],
            correct=choices[best] == case.expected if judged else None,
            correct_norm=choices[by_character] == case.expected if judged else None,
            logprob=logprobs[best],
            confidence=1 / sum(math.exp(each - logprobs[best]) for each in logprobs),
            logprobs=tuple(logprobs),
            labels=self._confusion(case, [choices[best]]),
        )

    def _check(self, case: Case, reply: Reply) -> Result:
        task, answer, correct = self._task, answer_text(reply), None
        check = task.check or Check.EQUALS
        if case.expected is not None or (check is Check.JSON and not task.expect):
            try:
                correct = passes(check, reply, case.expected, task.exact)
            except UncheckedError as error:
                return Result(answer, Failure(ErrorKind.INVALID_REQUEST, str(error)))
        given = self._labels_given(reply, answer)
        # "unsafe" contains "safe", and passes for it, but the table shows what was said.
        if correct and not (check is Check.CONTAINS and len(given) == 1):
            given = [case.expected or ""]
        logprobs = _logprobs(reply)
        return Result(
            answer,
            correct=correct,
            logprob=sum(logprobs) if logprobs else None,
            confidence=math.exp(min(logprobs)) if logprobs else None,
            labels=self._confusion(case, given),
            cut_off=reply.finish_reason is FinishReason.LENGTH,
        )

    def _labels_given(self, reply: Reply, answer: str) -> list[str]:
        if self._task.check is Check.CONTAINS:
            text, found = folded(answer, self._task.exact), list[str]()
            for label in sorted(self._labels, key=len, reverse=True):
                if label in text:
                    found.append(label)
                    text = text.replace(label, "\0")
            return found
        return [call.name for call in reply.tool_calls[:1]] or [answer]

    def _confusion(self, case: Case, given: Sequence[str]) -> tuple[int, int] | None:
        def place(text: str) -> int:
            return self._labels.get(folded(text, self._task.exact), OTHER_LABEL)

        if case.expected is None or place(case.expected) == OTHER_LABEL:
            return None
        return place(case.expected), place(given[0]) if len(given) == 1 else OTHER_LABEL


def _why_unrated(scores: Sequence[Reply]) -> str:
    tokens = (token for score in scores for token in score.tokens if token.logprob is None)
    token = next(tokens, Token("…"))
    cause = f": {token.note.rstrip('.')}" if token.note else ""
    return f'The model gave no probability for "{excerpt(token.text, 30)}"{cause}.'


def _judge_target(score: Reply) -> Result:
    """Judge a target. The answer is its start up to the first miss, then the model's token."""
    tokens, total = list(score.tokens), _total(score) or 0.0
    miss = next((at for at, token in enumerate(tokens) if not _is_likeliest(token)), None)
    instead = "" if miss is None or not tokens[miss].top else tokens[miss].top[0].text
    if miss is None and score.all_likeliest is False:  # it went another way inside a character
        miss, instead = next((at for at, t in enumerate(tokens) if t.span != 1), 0), "\ufffd"
    answer = "".join(token.text for token in tokens[:miss]) + instead
    return Result(answer, correct=miss is None, logprob=total, confidence=math.exp(total))


def _is_likeliest(token: Token) -> bool:
    if token.rank is not None:
        return token.rank == 1
    return bool(token.top) and token.top[0].text == token.text


def _logprobs(reply: Reply) -> list[float]:
    """Return the logprob of each token of the answer and its calls, or none if any is unknown."""
    lists = (reply.tokens, *(call.token_list for call in reply.tool_calls))
    found = [tokens.logprob(at) for tokens in lists for at in range(len(tokens))]
    known = [logprob for logprob in found if logprob is not None]
    return known if len(known) == len(found) else []


def _total(reply: Reply) -> float | None:
    return sum(logprobs) if (logprobs := _logprobs(reply)) else None


def _sum(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
