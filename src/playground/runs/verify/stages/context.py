"""Whether the model gets as long a window as the reference has."""

from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Runtime
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import table
from playground.runs.verify.subject import REFUSALS, CannotCheckError, Pair

# Each is just past a usual default. A longer prompt would take a CPU minutes.
_LENGTHS = (600, 2200, 4400)
_SPARE = 100


async def check(pair: Pair) -> None:
    expected, facts = pair.reference.facts.context, pair.model.facts
    if expected is None:
        raise CannotCheckError("The reference does not say how long its window is.")
    if facts.context is None:
        return await _try_long_prompts(pair, expected)
    pair.result.summary = f"Its window holds {facts.context:,} tokens."
    if facts.context >= expected:
        return None
    what = f"{pair.it}'s window holds {facts.context:,} tokens, and {pair.original}'s {expected:,}."
    if pair.model.runtime is Runtime.OLLAMA:
        what += " By default, Ollama silently drops the start of a longer chat."
    if pair.own and (length := await _own_length(pair)) and length >= facts.context:
        what += f" Your request has {length:,}."
    fix = cure(Fault.CONTEXT, pair.model.runtime, facts.context_key, expected)
    if pair.model.runtime.is_local and not facts.context_key:
        fix = "Raise the `context` that its name or the config gives it."
    return pair.find(f"{what} {fix}")


async def _own_length(pair: Pair) -> int | None:
    assert pair.own
    try:
        return (await pair.reference.render(pair.own)).length
    except ModelError:  # the template stage has said so
        return None


async def _try_long_prompts(pair: Pair, window: int) -> None:
    """See whether the server's count of a prompt's tokens grows as the prompt does."""

    async def count(sentences: int) -> int:
        request = probes.conversation(" ".join([probes.PLAIN] * sentences))
        if (length := (await pair.model.render(request)).length) is None:
            raise CannotCheckError("The server says neither its window nor how much it read.")
        return length

    first = await count(1)
    step, read = await count(2) - first, first
    fix = cure(Fault.CONTEXT, pair.model.runtime, value=window)
    lengths = sorted({min(length, window - _SPARE) for length in _LENGTHS})
    for at, length in enumerate(lengths):
        pair.on_progress(at / len(lengths))
        more = max(1, (length - first) // max(1, step))
        sent = first + more * step
        try:
            read = await count(1 + more)
        except ModelError as error:
            if error.kind is not ErrorKind.CONTEXT_LENGTH:
                raise CannotCheckError(error.cause) if error.kind in REFUSALS else error from None
            what = (
                f"{pair.it} refuses a prompt of {sent:,} tokens, and {pair.original} takes "
                f"{window:,}."
            )
            return pair.find(f"{what} {fix}")
        if read < sent - _SPARE:
            what = (
                f"{pair.it} silently drops part of a long prompt: it read {read:,} of {sent:,} "
                "tokens."
            )
            return pair.find(f"{what} {fix}", table("Its count", [("sent", "read"), (sent, read)]))
    pair.result.summary = f"It read all of {read:,} tokens."
    if lengths[-1] < window - _SPARE:
        raise CannotCheckError(
            f"The server does not say its window. It holds at least {read:,} tokens."
        )
    return None
