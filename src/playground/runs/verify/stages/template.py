"""Whether both models make the same text of a conversation."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Rendering, Runtime
from playground.core.notices import Code
from playground.core.request import Mode, Request
from playground.reports.quantities import format_count
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import first_edit, prompt_diff, quote, table
from playground.runs.verify.probes import Probe
from playground.runs.verify.subject import REFUSALS, CannotCheckError, Pair

_WITH_TOOLS = (Probe.TOOLS, Probe.CALLS)
_MAY_BE_REFUSED = (Probe.PREFILL, Probe.REASONING, Probe.OWN)
_SWITCHES = {Probe.THINKING: "on", Probe.NOT_THINKING: "none"}
_CONTENTS = {
    probes.SYSTEM: "the system prompt",
    probes.TOOL.description: "the tools",
    probes.ANSWER: "the assistant's earlier replies",
    probes.QUESTION: "a message of the user's",
    probes.TOOL_RESULT: "a tool's result",
    probes.THOUGHT: "the reasoning of earlier replies",
}


class Prompts(NamedTuple):
    request: Request
    reference: Rendering
    model: Rendering


async def check(pair: Pair) -> None:
    if pair.reference.facts.has_template is False:
        pair.result.summary = "The reference has no chat template, so it has no chat to differ in."
        return None
    if pair.model.facts.has_template is False:
        fix = cure(Fault.TEMPLATE, pair.model.runtime)
        message = f"{pair.it} has no chat template, and {pair.original} has one. {fix}"
        return pair.find(message, request=probes.CHATS[Probe.BARE])
    prompts, refusals = await _render_all(pair)
    if all(None not in (each.reference.text, each.model.text) for each in prompts.values()):
        _compare_texts(pair, prompts)
    else:
        await _compare_counts(pair, prompts)
    for probe, error in [*refusals.items()][:1]:
        pair.find(
            f"{pair.it} refuses a chat {probe}, which {pair.original} takes. "
            f"{cure(Fault.TEMPLATE, pair.model.runtime)} It said: {error.cause}",
            request=probes.CHATS[probe],
        )
    pair.result.summary = f"{format_count(len(prompts), 'conversation')} gave the same prompt."
    return None


async def _render_all(pair: Pair) -> tuple[dict[Probe, Prompts], dict[Probe, ModelError]]:
    prompts, refusals = {}, {}
    own = {Probe.OWN: pair.own} if pair.own and pair.own.mode is Mode.CHAT else {}
    for at, (probe, request) in enumerate((chats := probes.CHATS | own).items()):
        pair.on_progress(at / len(chats))
        if (expected := await _expected(pair, probe, request)) is None:
            continue
        try:
            prompts[probe] = Prompts(request, expected, await pair.model.render(request))
        except ModelError as error:
            # llama-server answers a template's own exception with status 500.
            if error.kind not in (*REFUSALS, ErrorKind.SERVER):
                raise
            if probe in _MAY_BE_REFUSED or error.kind is ErrorKind.CONTEXT_LENGTH:
                pair.note(f"The prompts were not compared {probe}: {error.cause}")
            else:
                refusals[probe] = error
    if not (prompts or refusals):
        raise CannotCheckError("Neither model would render a conversation.")
    return prompts, refusals


async def _expected(pair: Pair, probe: Probe, request: Request) -> Rendering | None:
    """Return the reference's prompt, or None if its template has no place for such a chat."""
    reference = pair.reference
    efforts = reference.capabilities.params.get("reasoning_effort")
    if probe in _SWITCHES and not (efforts and _SWITCHES[probe] in efforts.choices):
        return None
    try:
        expected = await reference.render(request)
    except ModelError as error:
        if error.kind not in (*REFUSALS, ErrorKind.SERVER):
            raise
        if probe is Probe.OWN:
            pair.note(f"The reference cannot render your request: {error.cause}")
        return None
    codes = {notice.code for notice in expected.notices}
    text = expected.text
    if probe in _WITH_TOOLS and text is not None and probes.TOOL.description not in text:
        return None
    if probe in _SWITCHES and text == (await reference.render(replace(request, params={}))).text:
        return None
    # Where the template lacks a feature, we stand in for it in one way, and a server in another.
    stands_in = Code.MESSAGE_CHANGED in codes and not pair.model.runtime.is_local
    if Code.TOOLS_CHANGED in codes or stands_in:
        if probe is Probe.OWN:
            pair.note("The reference's template cannot write all of your request as it is.")
        return None
    return expected


def _compare_texts(pair: Pair, prompts: Mapping[Probe, Prompts]) -> None:
    texts = {probe: _comparable(pair, each) for probe, each in prompts.items()}
    differing = {probe: both for probe, both in texts.items() if both[0] != both[1]}
    said: set[str] = set()
    for probe, (old, new) in differing.items():
        if Probe.SYSTEM in differing and said:
            break  # the plainest chat differs, and all the others follow from that
        named = next(_causes(pair, probe, old, new, texts), None)
        if any(notice.code is Code.TOOLS_CHANGED for notice in prompts[probe].model.notices):
            named = f"{pair.it}'s template leaves out the tools.", Fault.TEMPLATE
        if named is None and said:
            continue
        if named is None and probe is Probe.PREFILL and pair.model.runtime is Runtime.LLAMA_SERVER:
            # It writes a prefill itself, whatever its template and its flags.
            pair.note(_edit(pair, probe, old, new).replace("'s template", "", 1))
            continue
        what, fault = named or (_edit(pair, probe, old, new), Fault.TEMPLATE)
        if what not in said:
            said.add(what)
            reference, model = (each.text or "" for each in prompts[probe][1:])
            evidence = prompt_diff(f"The two prompts, {probe}", reference, model)
            fix = cure(fault, pair.model.runtime)
            pair.find(f"{what} {fix}", evidence, request=prompts[probe].request)


def _comparable(pair: Pair, prompts: Prompts) -> tuple[str, str]:
    """Return both texts without the differences that belong to the tokens and the stop stages."""
    old, new = prompts.reference.text or "", prompts.model.text or ""
    if marks := "|".join(re.escape(each.bos) for each in (pair.reference, pair.model) if each.bos):
        old, new = (re.sub(f"^(?:{marks})+", "", text) for text in (old, new))
    if (own := pair.model.facts.eos) and (eos := pair.reference.facts.eos) and own.data:
        mended = new.encode().replace(own.data, eos.data).decode(errors="replace")
        new = mended if mended == old else new
    return old, new


def _causes(
    pair: Pair, probe: Probe, old: str, new: str, texts: Mapping[Probe, tuple[str, str]]
) -> Iterator[tuple[str, Fault]]:
    """Yield the well-known faults that would explain a difference, the likeliest first."""
    its = f"{pair.it}'s template"
    if probe is Probe.BARE and (with_system := texts.get(Probe.SYSTEM)):
        theirs, own = (_default_system(with_system[0], text) for text in (old, new))
        if theirs and not own:
            yield (
                f"{pair.it} leaves out the default system prompt, {quote(theirs)}.",
                Fault.DEFAULT_SYSTEM,
            )
        elif own and own != theirs:
            other = f"{pair.original} has {quote(theirs) if theirs else 'none'}"
            yield (
                f"{pair.it}'s default system prompt is {quote(own)}, and {other}.",
                Fault.DEFAULT_SYSTEM,
            )
    for content, name in _CONTENTS.items():
        if content in old and content not in new:
            yield f"{its} leaves out {name}.", Fault.TEMPLATE
        elif content in new and content not in old:
            yield f"{its} keeps {name}, which {pair.original}'s leaves out.", Fault.TEMPLATE
    if probe is Probe.PREFILL and not new.endswith(probes.PREFILL):
        yield (
            f"{pair.it} closes a prefill as a finished turn, so the model does not continue it.",
            Fault.PREFILL,
        )
    if probe in _SWITCHES and new == texts.get(Probe.SYSTEM, ("", ""))[1]:
        yield f"{its} ignores the switch that turns reasoning on and off.", Fault.TEMPLATE
    if probe is Probe.SPACES and old.split() == new.split():
        trims = "trims" if len(new) < len(old) else "does not trim"
        yield (
            f"{its} {trims} the white space around a message, unlike {pair.original}'s.",
            Fault.TEMPLATE,
        )


def _default_system(with_system: str, bare: str) -> str:
    """Return what a prompt without a system message has in the place of one."""
    before, _, after = with_system.partition(probes.SYSTEM)
    fits = bare.startswith(before) and bare.endswith(after)
    return bare[len(before) : len(bare) - len(after)] if fits else ""


def _edit(pair: Pair, probe: Probe, old: str, new: str) -> str:
    before, removed, added = first_edit(old, new)
    where = f"after {quote(before)}" if before else "at the start"
    where = "at the end" if old.startswith(new) or new.startswith(old) else where
    when = "" if probe is Probe.SYSTEM else f"{probe}, "
    if not added:
        return f"{when}{pair.it}'s template leaves out {quote(removed)} {where}."
    if not removed:
        return f"{when}{pair.it}'s template adds {quote(added)} {where}."
    return (
        f"{when}{pair.it}'s template writes {quote(added)} {where}, where {pair.original}'s "
        f"writes {quote(removed)}."
    )


async def _compare_counts(pair: Pair, prompts: Mapping[Probe, Prompts]) -> None:
    """Compare how long the prompts are, which is all that some servers reveal."""
    gaps: dict[Probe, tuple[int, int]] = {}
    for probe, (_, reference, model) in prompts.items():
        if reference.length is None or model.length is None or probe is Probe.PREFILL:
            continue
        expected = reference.length
        if reference.text is not None:
            try:  # the model's own count of the right text, so that its tokenizer is not at issue
                read = await pair.model.tokenize(reference.text)
            except ModelError as error:
                if error.kind not in REFUSALS:
                    raise
            else:
                if abs(read.length - expected) > 1:
                    raise CannotCheckError("It hides its prompt, and counts tokens in another way.")
        gaps[probe] = expected, model.length
    # A difference of one in every prompt may be a BOS, which is the next stage's to find.
    offsets = {own - expected for expected, own in gaps.values()}
    if not gaps or offsets in ({0}, {1}, {-1}):
        agree = f", though the lengths of {len(gaps)} prompts agree" if offsets == {0} else ""
        raise CannotCheckError(f"The server does not show its prompt{agree}.")
    probe = next(probe for probe, (expected, own) in gaps.items() if own != expected)
    expected, own = gaps[probe]
    what = "another chat template"
    if probe is Probe.BARE:
        what = (
            "no default system prompt, or a shorter one"
            if own < expected
            else "a default system prompt of its own"
        )
    rows = [(each.value, *counts) for each, counts in gaps.items()]
    pair.find(
        f"{pair.it} has {what}: {probe}, it reads {own:,} tokens where {pair.original} reads "
        f"{expected:,}. {cure(Fault.TEMPLATE, pair.model.runtime)}",
        table("The lengths of the prompts", [("chat", "the reference", "this model"), *rows]),
        request=prompts[probe].request,
    )
