"""Whether a request that sets nothing is sampled alike, and whether a server obeys settings."""

import math
from collections.abc import Mapping
from dataclasses import replace

from playground.core.errors import ModelError
from playground.core.events import Token
from playground.core.inspection import Facts, Runtime
from playground.core.notices import Code
from playground.core.params import Params
from playground.core.reply import Reply
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import passage, quote, table
from playground.runs.verify.subject import REFUSALS, CannotCheckError, Pair, completion

_NO_STOP = ("\ue000",)  # in place of the server's own
_NO_PENALTY: Params = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
GREEDY: Params = {"temperature": 0, "top_n": 2, "stop": _NO_STOP, **_NO_PENALTY}
_FREE: Params = {**GREEDY, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 24}
_ONLY_THE_TOP: Mapping[str, Params] = {
    "top_k": {"top_k": 1}, "top_p": {"top_p": 0.01}, "min_p": {"min_p": 1},
}  # fmt: skip
_WHEN_SAMPLING: Mapping[str, object] = {
    "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "xtc_probability": 0, "top_n_sigma": -1,
    "mirostat": 0, "dynatemp_range": 0,
}  # fmt: skip
_OFF: Mapping[str, object] = {
    **_WHEN_SAMPLING, **_NO_PENALTY, "dry_multiplier": 0, "no_repeat_ngram_size": 0, "num_beams": 1,
}  # fmt: skip
_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty")
_OWN_NAMES = {"repetition_penalty": "repeat_penalty"}
_FLAGS = {"temperature": "temp", "typical_p": "typical", "max_tokens": "n-predict"}
_TIE, _FEWEST_TOKENS, _LONG_REPLY, _TRIES = 0.02, 12, 64, 3


async def check(pair: Pair) -> None:
    _compare_defaults(pair)
    pair.result.summary = "Neither has a default of its own that the other lacks."
    if pair.model.runtime.is_local:
        return
    prompt = await pair.prompt(
        replace(probes.conversation(probes.OPEN_QUESTION), prefill=probes.OPEN_START)
    )
    await _try_greedy(pair, prompt)
    await _try_settings(pair, prompt)
    if pair.model.facts.defaults is None or pair.reference.facts.defaults is None:
        raise CannotCheckError(f"The server does not show its defaults. {pair.result.summary}")


def _defaults(facts: Facts, params: Params) -> dict[str, object]:
    """Return the settings that have an effect on a request that has these `params`."""
    given = {name: v for name, v in params.items() if name in (*_OFF, "temperature", "max_tokens")}
    settings = {**(facts.defaults or {}), **given}
    defaults = {name: value for name, value in settings.items() if value != _OFF.get(name)}
    if defaults.get("temperature") == 0 or defaults.get("top_k") == 1:
        defaults = {name: v for name, v in defaults.items() if name not in _WHEN_SAMPLING}
        defaults["temperature"] = 0
    return defaults


def _compare_defaults(pair: Pair) -> None:
    """A runtime's own defaults are a finding only if the reference has asked for others."""
    reference, facts = pair.reference.facts, pair.model.facts
    if reference.defaults is None or facts.defaults is None:
        return
    old, new = _defaults(reference, pair.params), _defaults(facts, pair.params)
    values = {name: [each.get(name, _OFF.get(name)) for each in (old, new)] for name in old | new}
    differing = {name: both for name, both in values.items() if not _is_close(*both)}
    chosen = {
        name: both
        for name, both in differing.items()
        if name in reference.chosen or (name in facts.chosen and name in new)
    }
    if chosen:
        own, theirs = (
            " and ".join(f"{name} {_format(both[side])}" for name, both in chosen.items())
            for side in (1, 0)
        )
        settings = " and ".join(_setting(facts.runtime, n, both[0]) for n, both in chosen.items())
        rows = [(name, *map(_format, both)) for name, both in differing.items()]
        pair.find(
            f"By default, {pair.it} uses {own}, and {pair.original} {theirs}. "
            + cure(Fault.DEFAULT, facts.runtime, value=settings),
            table("The defaults that differ", [("", "the reference", "this model"), *rows]),
            request=probes.conversation(probes.OPEN_QUESTION),
        )
    elif both := differing.get("temperature"):
        pair.note(
            f"Neither model sets a temperature, so a request without one gets {_format(both[1])} "
            f"from {pair.it} and {_format(both[0])} from {pair.original}."
        )


def _is_close(one: object, other: object) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, abs_tol=1e-4)
    return one == other


def _format(value: object) -> str:
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _setting(runtime: Runtime, name: str, value: object) -> str:
    """Return the flag, or the line of a Modelfile, that gives a parameter a value."""
    text, own = "-1" if value is None else _format(value), _OWN_NAMES.get(name, name)
    if runtime is Runtime.OLLAMA:
        return f"`PARAMETER {'num_predict' if name == 'max_tokens' else own} {text}`"
    flag = f"--{_FLAGS.get(name, own).replace('_', '-')}"
    return f"no `{flag}`" if value is None else f"`{flag} {text}`"


def _passed_over(reply: Reply) -> list[Token]:
    """Return the tokens that were chosen although another was likelier."""
    return [
        token
        for token in reply.tokens
        if token.top and token.logprob is not None and (token.span or 1) == 1
        if token.logprob < token.top[0].logprob - _TIE
    ]


async def _try_greedy(pair: Pair, prompt: str) -> None:
    """See whether the server has a penalty or a bias that nobody asked for."""
    params: Params = {"temperature": 0, "top_n": 2, "stop": _NO_STOP, "max_tokens": _LONG_REPLY}
    reply = await pair.model.complete(prompt, params)
    if sum(bool(token.top) for token in reply.tokens) < _FEWEST_TOKENS:
        raise CannotCheckError("The server gave too few logprobs to show how it samples.")
    stated = {name for each in (pair.reference, pair.model) for name in _defaults(each.facts, {})}
    stated |= pair.params.keys() & _NO_PENALTY.keys()
    if stated - {"temperature", "max_tokens", *_WHEN_SAMPLING} or not (odd := _passed_over(reply)):
        return
    if _passed_over(await pair.model.complete(prompt, params | _NO_PENALTY)):
        if pair.result.findings:
            raise CannotCheckError("Its defaults change even a greedy reply.")
        what, fix = (
            "ignores temperature 0, or biases some tokens",
            cure(Fault.IGNORED, pair.model.runtime),
        )
    else:
        what = f"has a repetition penalty by default, which {pair.original} does not"
        setting = _setting(pair.model.runtime, "repetition_penalty", 1)
        fix = cure(Fault.DEFAULT, pair.model.runtime, value=setting)
    rows = [(quote(token.text), quote(token.top[0].text)) for token in odd]
    pair.find(
        f"{pair.it} {what}: it passed over the likeliest token {len(odd)} times in a greedy "
        f"reply. {fix}",
        table("What it chose at temperature 0", [("chosen", "likeliest"), *rows]),
        request=completion(prompt),
    )


async def _try_settings(pair: Pair, prompt: str) -> None:
    """Give each setting a value whose effect cannot be missed."""
    if _passed_over(
        await pair.model.complete(prompt, {**GREEDY, "max_tokens": _FEWEST_TOKENS * 2})
    ):
        return  # a default has been found that would hide the effect of any setting
    tried, ignored = [], dict[str, Reply]()
    names = ("temperature", *_ONLY_THE_TOP, "repetition_penalty", "seed", "max_tokens")
    for at, name in enumerate(each for each in names if each in pair.model.capabilities.params):
        pair.on_progress(at / len(names))
        try:
            reply = await _reply_that_ignores(pair, prompt, name)
        except ModelError as error:
            if error.kind not in REFUSALS:
                raise
            pair.note(f"{pair.it} refuses {name}.")
            continue
        if reply and name in _NOT_OPENAIS and pair.model.runtime is Runtime.OTHER:
            pair.note(f"{pair.it} ignores {name}, which it may know by another name.")
            continue
        tried.append(name)
        ignored |= {name: reply} if reply else {}
    pair.result.summary = f"It obeys {', '.join(tried)}."
    if ignored and not (pair.result.findings and "mirostat" in pair.model.facts.chosen):
        pair.find(
            f"{pair.it} ignores {' and '.join(ignored)} in a request, and does not say so. "
            + cure(Fault.IGNORED, pair.model.runtime),
            *(
                passage(f"With {name} {reply.request.params.get(name)}", prompt, reply.text)
                for name, reply in ignored.items()
            ),
            request=completion(prompt),
        )


async def _reply_that_ignores(pair: Pair, prompt: str, name: str) -> Reply | None:
    """Return a reply which shows that a setting had no effect, if there is one."""

    async def ask(params: Params) -> Reply:
        return await pair.model.complete(prompt, {**_FREE, "seed": 1, **params})

    if name in _ONLY_THE_TOP:
        reply = await ask(_ONLY_THE_TOP[name])
        return reply if _passed_over(reply) and not _lacks_a_parameter(reply) else None
    if name == "max_tokens":
        reply = await ask({"temperature": 0, "max_tokens": _TRIES})
        return reply if (reply.usage.completion_tokens or 0) > _TRIES else None
    # Chance or rounding could spoil any one try, so each of these needs all to agree.
    texts = set()
    for attempt in range(_TRIES):
        if name == "seed":
            reply = await ask({"temperature": 2, "max_tokens": _FEWEST_TOKENS // 2})
            is_obeyed = reply.text in texts
            texts.add(reply.text)
        else:
            strong: Params = {
                "temperature": 0,
                "repetition_penalty": 2,
                "max_tokens": _LONG_REPLY // 2,
            }
            reply = await ask(
                {"temperature": 2, "seed": attempt} if name == "temperature" else strong
            )
            is_obeyed = bool(_passed_over(reply)) or len(reply.tokens) < _FEWEST_TOKENS
        if is_obeyed or _lacks_a_parameter(reply):
            return None
    return reply


def _lacks_a_parameter(reply: Reply) -> bool:
    return any(notice.code is Code.PARAMETER_LEFT_OUT for notice in reply.notices)
