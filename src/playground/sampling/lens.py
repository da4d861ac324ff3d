"""The lens, which shows what the sampler would do with one token's distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from playground.analysis.confidence import listed_rows, remaining_mass
from playground.core.events import Token
from playground.core.params import PARAMS, Params
from playground.core.sampler_inputs import SamplerInputs
from playground.sampling.bias import biases_by_id
from playground.sampling.sampler import DEFAULTS, STAGES, Logits, Needs, Sampler

_LONGEST_GUESSED_TAIL = 50_000
# If the listed tokens leave less probability than this, the remainder is mostly rounding.
_LEAST_MEANINGFUL_MASS = 1e-3
# A larger gap than quantisation explains means that another model wrote the reply.
_MISMATCH = 1.0
_ROUNDING = 1e-4


@dataclass(frozen=True, slots=True)
class Distribution:
    """A full distribution, and the history that the sampler would know.

    An exact one is indexed by the model's token ids. An estimate, made from a server's top
    logprobs, has its own numbering: the listed tokens, then guessed ones for the remaining mass,
    and then, past the end of `logprobs`, the other tokens of the history.
    """

    logprobs: NDArray[np.float64]
    rows: Sequence[int]
    """The listed tokens."""
    exact: bool
    offset: float = 0
    """What turns a logprob back into a logit, whose sign the repetition penalty depends on."""
    inputs: SamplerInputs = field(default_factory=SamplerInputs)
    ruled_out: Sequence[int] = ()
    row_ids: Sequence[int] = ()
    """The model's ids of an estimate's listed tokens, where they are known."""


class Sampled(NamedTuple):
    shares: list[float | None]
    """The chance of drawing each listed token, then any other. None for what is cut off."""
    survivors: int


def estimate_distribution(listed: Sequence[float], floor: float) -> Distribution:
    """Share the unlisted mass among as few equal tokens as can hold it, each under `floor`."""
    mass = remaining_mass(listed)
    count = math.ceil(min(_LONGEST_GUESSED_TAIL, mass / max(math.exp(floor), 1e-300)))
    each = min(math.log(mass / count), floor) if count else floor
    return Distribution(
        np.array([*listed, *[each] * count], np.float64), range(len(listed)), exact=False
    )


def exact_distribution(listed: Sequence[float], ids: Sequence[int], logits: Logits) -> Distribution:
    """Fill in the unlisted tokens from `logits`. The listed ones keep their recorded logprobs."""
    offset = float(np.logaddexp.reduce(logits, dtype=np.float64))
    logprobs = logits.astype(np.float64) - offset
    if np.allclose(logprobs[list(ids)], listed, rtol=0, atol=_ROUNDING):
        return Distribution(logprobs, ids, exact=True, offset=offset)  # with its ties as they were
    logprobs[list(ids)] = -np.inf
    if (mass := remaining_mass(listed)) > _LEAST_MEANINGFUL_MASS and np.isfinite(logprobs.max()):
        logprobs += math.log(mass) - np.logaddexp.reduce(logprobs)
    # Just under, or rounding could put an unlisted token first.
    logprobs = np.minimum(logprobs, max(listed) - _ROUNDING)
    logprobs[list(ids)] = listed
    return Distribution(logprobs, ids, exact=True, offset=offset)


def estimated_at(token: Token, before: Sequence[Token]) -> Distribution:
    """Estimate `token`'s distribution from its top logprobs. Tokens are matched by their text."""
    rows = listed_rows(token)
    estimate = estimate_distribution([row.logprob for row in rows], token.top[-1].logprob)
    texts = [*(other.text for other in token.top), token.as_written][: len(rows)]
    listed = {text: row for row, text in reversed(list(enumerate(texts)))}
    numbers, unlisted = dict(listed), len(estimate.logprobs)
    reply = [numbers.setdefault(each.as_written, unlisted + len(numbers)) for each in before]
    inputs = SamplerInputs(
        reply_ids=reply,
        pieces={number: text.encode(errors="replace") for text, number in numbers.items()},
        spellings={text: [row] for text, row in listed.items()},
    )
    return replace(estimate, inputs=inputs, ruled_out=token.ruled_out, row_ids=_row_ids(token))


def exact_at(token: Token, inputs: SamplerInputs) -> Distribution | None:
    """Return `token`'s whole distribution, or None if these logits are not the ones that it had."""
    logits, ids = np.frombuffer(inputs.logits, np.float32), _row_ids(token)
    listed = [row.logprob for row in listed_rows(token)]
    if len(ids) < len(listed) or max(ids) >= len(logits):
        return None
    again = logits[ids] - np.logaddexp.reduce(logits, dtype=np.float64)
    if not abs(again[0] - listed[0]) < _MISMATCH:
        return None
    if (token.span or 1) > 1:  # its own figure is that of several tokens together
        listed[len(token.top) :] = again[len(token.top) :].tolist()
    # For a text that is given a bias after these inputs were fetched.
    spellings = {other.text: [each] for other, each in zip(token.top, ids, strict=False)}
    inputs = replace(inputs, spellings={**spellings, **inputs.spellings})
    ruled_out = [ids[row] for row in token.ruled_out]
    return replace(exact_distribution(listed, ids, logits), inputs=inputs, ruled_out=ruled_out)


def sample_shares(distribution: Distribution, params: Params) -> Sampled:
    """Run the local sampler on the distribution, with all of `params` that can be applied."""
    inputs = distribution.inputs
    logits = (distribution.logprobs + distribution.offset).astype(np.float32)
    logits[list(distribution.ruled_out)] = -np.inf
    params = _applicable(distribution, params)
    sampler = Sampler(params, inputs.prompt_ids, inputs.suppressed, (), inputs.pieces.__getitem__)
    sampler.accept(*inputs.reply_ids)
    allowed = None if inputs.allowed is None else np.frombuffer(inputs.allowed, np.bool_)
    ids, weights = sampler.candidates(logits, allowed)
    listed = np.isin(ids, distribution.rows)
    own = dict(zip(ids[listed].tolist(), weights[listed].tolist(), strict=True))
    rest = None if listed.all() else float(weights[~listed].sum(dtype=np.float64))
    return Sampled([*map(own.get, distribution.rows), rest], len(ids))


def left_out(distribution: Distribution, params: Params) -> list[str]:
    """Name the settings that affect sampling, but need more than this distribution provides."""
    names, texts = [], set(params.get("bias_text", ()))
    if distribution.exact:
        texts |= {f" {text}" for text in texts if text[:1].isalnum()}
    if not texts <= distribution.inputs.spellings.keys():
        names.append("text bias on unlisted tokens")
    if distribution.exact:
        return names
    if not set(params.get("logit_bias", ())) <= set(distribution.row_ids):
        names.append("logit bias on unlisted ids" if distribution.row_ids else "logit bias")
    settled = cast(Params, {**DEFAULTS, **params})
    for need, wording in ((Needs.LOGITS, "{}"), (Needs.PROMPT, "{} over the prompt")):
        stages = (stage for stage in STAGES if stage.needs is need and stage.is_on(settled))
        names += (wording.format(PARAMS[next(iter(stage.defaults))].label) for stage in stages)
    return names


def _applicable(distribution: Distribution, params: Params) -> Params:
    """Return the parameters that can be applied, with every bias by the distribution's numbers."""
    spellings, size = distribution.inputs.spellings, len(distribution.logprobs)
    if not distribution.exact:
        biases, rows = params.get("logit_bias", {}), enumerate(distribution.row_ids)
        by_row = {row: biases[token] for row, token in rows if token in biases}
        skipped = {name for s in STAGES if s.needs is Needs.LOGITS for name in s.defaults}
        kept = {name: value for name, value in params.items() if name not in skipped}
        params = cast(Params, {**kept, "logit_bias": by_row})
        # A server gives a bias to the very text that is named, and not to the word after a space.
        spellings = {text: spellings.get(text, ()) for text in params.get("bias_text", ())}
    by_id = biases_by_id(params, lambda text: spellings.get(text, ()))
    return {**params, "logit_bias": {token: by_id[token] for token in by_id if token < size}}


def _row_ids(token: Token) -> list[int]:
    return [*token.top_ids, *token.ids[:1]][: len(listed_rows(token))] if token.top_ids else []
