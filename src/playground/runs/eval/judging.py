"""Judging a cell: checking a written reply, or ranking choices and targets by logprob."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from playground.analysis.validation import UncheckedError
from playground.checks import Check, Match, NoVerdict, Opinion, Verdict
from playground.checks.functions import Functions
from playground.checks.judge import Question
from playground.checks.table import ERROR, JUDGE, Subject, logprobs_of, verdict_of, why_unfinished
from playground.checks.text import caseless, continues_word, plain
from playground.checks.verdicts import folded, passes
from playground.core.errors import ErrorKind
from playground.core.events import FinishReason, Token
from playground.core.notices import Code, codes_of, texts_of
from playground.core.reply import Reply
from playground.core.samples import answer_text
from playground.core.text import excerpt
from playground.reports.results import final_usage
from playground.runs.eval.record import Case, Cell, Failure, Labelled, Result, Task
from playground.runs.eval.row_checks import checks_of, main_check

_LINE_BREAK = "\n"
# A float32 logprob cannot tell a smaller share from none.
_LEAST_SHARE = 1e-7
OTHER_LABEL = -1
_LONGEST_QUICK_REPLY = 2000
_MAY_BE_SLOW = (Match.REGEX, Match.JSON, ERROR)
_CUT_APART = (
    "The prompt had to be cut differently for each choice, so they cannot be ranked. Shorten it."
)
_NO_ALTERNATIVES = (
    "The server gave no alternatives, so it is not known whether the target was the likeliest. "
    "Score it on a local model, or use --choice."
)


def with_ends(choices: Sequence[str]) -> list[str]:
    """Return the texts to score. A choice that begins another, as 1 begins 10, gains a newline.

    The alternatives at that newline show how likely the model was to continue the word.
    """
    if not _one_begins_another(choices):
        return [*choices]
    return [each + _LINE_BREAK * continues_word(each, each[-1]) for each in choices]


def own_tokens(choices: Sequence[str], scores: Sequence[Sequence[Token]]) -> list[list[Token]]:
    """Return each choice's tokens, without the line break that `with_ends` added."""
    return [
        [*tokens][: -1 if text != choice and tokens and tokens[-1].text.isspace() else None]
        for choice, text, tokens in zip(choices, with_ends(choices), scores, strict=True)
    ]


def choice_logprobs(choices: Sequence[str], scores: Sequence[Sequence[Token]]) -> list[float]:
    """Return the choices' logprobs, from the scores of `with_ends`. Their own tokens are rated."""
    owns = own_tokens(choices, scores)
    if not _one_begins_another(choices):
        return [*map(_logprob, owns)]
    logprobs = []
    for choice, own, scored in zip(choices, owns, scores, strict=True):
        after = scored[len(own)] if len(scored) > len(own) else Token("")
        ways_on: dict[tuple[str, ...], float] = {
            (text,): logprob for text, logprob in after.top if continues_word(choice, text)
        }
        ways_on |= _ways_into_others(own, owns)
        ends = 1 - sum(
            math.exp(logprob)
            for way, logprob in ways_on.items()
            if not any(way[:length] in ways_on for length in range(1, len(way)))
        )
        least = _LEAST_SHARE if after.logprob is None else math.exp(after.logprob)
        logprobs.append(_logprob(own) + math.log(max(ends, least) or _LEAST_SHARE))
    return logprobs


def _one_begins_another(choices: Sequence[str]) -> bool:
    return any(later.startswith(first) for first, later in pairwise(sorted({*choices})))


def _ways_into_others(
    own: Sequence[Token], others: Sequence[Sequence[Token]]
) -> Iterator[tuple[tuple[str, ...], float]]:
    """Yield how each longer choice goes on from this one, as far as its next letter or digit.

    So 1 loses ".5" to the choice 1.5, and keeps the full stop that ends a sentence.
    """
    texts = [token.text for token in own]
    for other in others:
        if (rest := other[len(own) :]) and all(map(str.__eq__, texts, (t.text for t in other))):
            words = (at for at, token in enumerate(rest, 1) if any(map(str.isalnum, token.text)))
            way = rest[: next(words, None)]
            yield tuple(token.text for token in way), _logprob(way)


def _logprob(tokens: Sequence[Token]) -> float:
    return sum(token.logprob or 0.0 for token in tokens)


class Grader:
    """Gives each cell its result. It sends nothing: the judge's opinions are passed to it."""

    def __init__(self, task: Task, labels: Sequence[str], functions: Functions | None) -> None:
        self._task, self._labels, self._functions = task, labels, functions
        self._main = main_check(task).name
        self._places = {folded(label, task.exact): at for at, label in enumerate(labels)}

    def is_slow(self, case: Case, replies: Sequence[Reply]) -> bool:
        """Return whether judging these could hold up the event loop."""
        is_long = any(reply.characters > _LONGEST_QUICK_REPLY for reply in replies)
        return is_long or any(each.kind in _MAY_BE_SLOW for each in checks_of(case, self._task))

    def questions(self, cell: Cell, case: Case, replies: Sequence[Reply]) -> list[Question]:
        """Return all that the judge must answer before a cell has its result."""
        if not self._task.judge or replies[0].error:
            return []
        labelled = (question for _, _, question in _labelled(cell, case))
        return [*dict.fromkeys([*_questions(case, replies[0]).values(), *labelled])]

    def result(
        self, cell: Cell, case: Case, replies: Sequence[Reply], opinions: Mapping[int, Opinion]
    ) -> Result:
        """Judge replies that have ended: one that was written, or the scores of the given texts.

        `opinions` has the answer to each of the cell's `questions`, by its key.
        """
        if error := next((reply.error for reply in replies if reply.error), None):
            result = self._check_failure(case, replies[0]) or Result(
                error=Failure(error.kind, error.message)
            )
        elif self._task.scores and (why := _why_unrated(case, replies)):
            result = Result(error=Failure(ErrorKind.INVALID_REQUEST, why))
        elif case.choices and not _read_alike(replies):
            result = Result(error=Failure(ErrorKind.CONTEXT_LENGTH, _CUT_APART))
        elif case.choices:
            scores = [[*reply.tokens] for reply in replies]
            result = self._rank(case, choice_logprobs(case.choices, scores))
        elif case.target:
            result = _judge_target(replies[0])
        else:
            result = self._check(cell, case, replies[0], opinions)
        usages = [final_usage(reply) for reply in replies]
        notices = [*dict.fromkeys(notice for reply in replies for notice in reply.notices)]
        if result.no_verdict is NoVerdict.DEFAULT_LIMIT:  # which the summary says once for all
            notices = [notice for notice in notices if notice.code is not Code.DEFAULT_LIMIT]
        return replace(
            result,
            prompt_tokens=_sum(usage.prompt_tokens for usage in usages),
            completion_tokens=_sum(usage.completion_tokens for usage in usages),
            notices=tuple(texts_of(notices)),
            notice_codes=tuple(codes_of(notices)),
            expects_nothing=bool(result.error) and not self._expects(case),
        )

    def _expects(self, case: Case) -> bool:
        return case.expected is not None or bool(checks_of(case, self._task))

    def _rank(self, case: Case, logprobs: list[float]) -> Result:
        distinct = dict(zip(case.choices, logprobs, strict=True))
        best = max(distinct, key=distinct.__getitem__)
        by_character = max(distinct, key=lambda choice: distinct[choice] / len(choice))
        verdicts = {text in case.answers for text, own in distinct.items() if own == distinct[best]}
        judged = bool(case.answers) and len(verdicts) == 1
        return Result(
            best,
            correct=best in case.answers if judged else None,
            correct_norm=by_character in case.answers if judged else None,
            logprob=distinct[best],
            confidence=1 / sum(math.exp(each - distinct[best]) for each in distinct.values()),
            logprobs=tuple(logprobs),
            labels=self._confusion(case, best) if judged else None,
            no_verdict=NoVerdict.TIE if len(verdicts) > 1 else None,
        )

    def _check(
        self, cell: Cell, case: Case, reply: Reply, opinions: Mapping[int, Opinion]
    ) -> Result:
        logprobs = _logprobs(reply)
        result = Result(
            answer_text(reply),
            logprob=sum(logprobs) if logprobs else None,
            confidence=math.exp(min(logprobs)) if logprobs else None,
            cut_off=reply.finish_reason is FinishReason.LENGTH,
            labelled=tuple(
                Labelled(check.name, label, opinions[question.key])
                for check, label, question in _labelled(cell, case)
            ),
        )
        checks = checks_of(case, self._task)
        said = {text: opinions[each.key] for text, each in _questions(case, reply).items()}
        subject = Subject(reply, case.cells, (), self._functions, said)
        main = next((check for check in checks if check.name == self._main), None)
        # A label that another check asks for is not a rival answer.
        wanted = {folded(text) for each in checks if each is not main for text in each.texts}
        labels = [each for each in self._labels if not wanted or folded(each) not in wanted]
        try:
            verdicts = {
                check: verdict_of(check, subject._replace(labels=labels if check is main else ()))
                for check in checks
            }
        except UncheckedError as error:
            failure = Failure(ErrorKind.INVALID_REQUEST, str(error))
            return Result(result.answer, failure, unchecked=True)
        if main and self._labels and (passed := verdicts[main].passed) is not None:
            given = case.expected if passed else self._label(main, reply)
            result = replace(result, labels=self._confusion(case, given))
        return _with_verdicts(result, [*verdicts.values()])

    def _check_failure(self, case: Case, reply: Reply) -> Result | None:
        """Judge a request that failed, if a check is about that and has a verdict on it."""
        verdicts = [verdict_of(check, Subject(reply)) for check in case.checks]
        if not reply.error or all(verdict.passed is None for verdict in verdicts):
            return None
        return _with_verdicts(Result(reply.error.message, request_failed=True), verdicts)

    def _label(self, main: Check, reply: Reply) -> str | None:
        """Return the one label for which a reply would have been right, if there is one."""
        text, match = caseless(plain(answer_text(reply))), Match(main.kind)
        likely = (label for label in self._labels if caseless(plain(label)).rstrip(".") in text)
        given = [each for each in likely if passes(match, reply, each, main.exact, self._labels)]
        return given[0] if len(given) == 1 else None

    def _confusion(self, case: Case, given: str | None) -> tuple[int, int] | None:
        def place(text: str | None) -> int:
            return self._places.get(folded(text or "", self._task.exact), OTHER_LABEL)

        return None if place(case.expected) == OTHER_LABEL else (place(case.expected), place(given))


def _with_verdicts(result: Result, verdicts: Sequence[Verdict]) -> Result:
    """A reply is wrong if any check fails, and right if all hold."""
    result = replace(result, checks=tuple(verdicts))
    if any(verdict.passed is False for verdict in verdicts):
        return replace(result, correct=False)
    if why := next((verdict.no_verdict for verdict in verdicts if verdict.no_verdict), None):
        return replace(result, no_verdict=why)
    return replace(result, correct=True) if verdicts else result


def _questions(case: Case, reply: Reply) -> dict[str, Question]:
    """Return the judge's questions about a reply, by their texts. An unfinished one has none."""
    texts = [check.texts[0] for check in case.checks if check.kind == JUDGE]
    if not texts or why_unfinished(reply):
        return {}
    return {text: Question.about_reply(case.messages, reply, text) for text in texts}


def _labelled(cell: Cell, case: Case) -> Iterator[tuple[Check, bool, Question]]:
    """Yield the questions that a row has labels for. They count once, with its first cell."""
    checks = (check for check in case.checks if check.kind == JUDGE)
    for check, label in zip(checks, case.judge_labels, strict=False):
        if label is not None and not (cell.variant or cell.repeat):
            yield check, label, Question.about(case.messages, case.labelled_reply, check.texts[0])


def _read_alike(replies: Sequence[Reply]) -> bool:
    first, *others = (reply.request_as_read.messages for reply in replies)
    return all(each == first for each in others)


def _why_unrated(case: Case, replies: Sequence[Reply]) -> str:
    """Return why a scored text has no logprob, or nothing if they all have."""
    scores = [[*reply.tokens] for reply in replies]
    scores = own_tokens(case.choices, scores) if case.choices else scores
    unrated = (each for tokens in scores for each in tokens or [Token("…")] if each.logprob is None)
    if not (token := next(unrated, None)):
        return ""
    cause = f": {token.note.rstrip('.')}" if token.note else ""
    return f'The model gave no probability for "{excerpt(token.text, 30)}"{cause}.'


def _judge_target(score: Reply) -> Result:
    """Judge a target. The answer is its start up to the first miss, then the model's token."""
    tokens, total = list(score.tokens), sum(_logprobs(score))
    likeliest = [*map(_is_likeliest, tokens)]
    miss = next((at for at, each in enumerate(likeliest) if each is False), None)
    if miss is None and None in likeliest:
        return Result(error=Failure(ErrorKind.INVALID_REQUEST, _NO_ALTERNATIVES))
    instead = "" if miss is None or not tokens[miss].top else tokens[miss].top[0].text
    if miss is None and score.all_likeliest is False:  # it went another way inside a character
        miss, instead = next((at for at, t in enumerate(tokens) if t.span != 1), 0), "\ufffd"
    answer = "".join(token.text for token in tokens[:miss]) + instead
    return Result(
        answer,
        correct=miss is None,
        logprob=total,
        confidence=math.exp(total),
        target_tokens=sum(token.span or 1 for token in tokens),
    )


def _is_likeliest(token: Token) -> bool | None:
    if token.rank is not None:
        return token.rank == 1
    if token.top:
        return token.top[0].text == token.text
    return True if token.logprob is not None and token.logprob > math.log(0.5) else None


def _logprobs(reply: Reply) -> list[float]:
    """Return the logprob of each token of the answer and its calls, or none if any is unknown."""
    found = logprobs_of(reply)
    known = [logprob for logprob in found if logprob is not None]
    return known if len(known) == len(found) else []


def _sum(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
