"""The limits of one model that its server's refusals have shown, kept until the program ends."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from playground.core.capabilities import Support
from playground.core.errors import ErrorKind
from playground.core.params import EFFORT
from playground.core.request import BaseRequest
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile
from playground.wire.settings import STREAM_OPTIONS

SUMMARY = "reasoning summary"

_SPELLINGS = {
    "top_n": r"(top_)?log_?probs?|top_n_tokens|handle the requested parameters",  # OpenRouter's
    EFFORT: r"reasoning([._ ]effort)?|think(ing)?|effort",
    STREAM_OPTIONS: STREAM_OPTIONS,
    SUMMARY: r"reasoning[. ]summar(y|ies)",
}
_ABOUT_THE_VALUE = re.compile(
    r"(less|greater|more) than|at (most|least)|between|[<>]=? ?\d|too (large|long|many|small)"
    r"|(above|below) m|out of range|supported values|invalid value|must be one of",
    re.IGNORECASE,
)
_ABOUT_A_SCHEMA = re.compile(
    r"schema|response_format|(text|output_config)\.format|grammar|structured out"
    r"|function[ ._]parameters",
    re.IGNORECASE,
)
_ABOUT_THE_CHOICE = re.compile(r"tool[ _-]choice", re.IGNORECASE)
_ABOUT_TOOLS = re.compile(r"(?<![a-z])tools?(?![a-z])|function[ _]call", re.IGNORECASE)
_CEILING = re.compile(r"(?:<=|or equal to|at most|between 0 and|max(?:imum)? allowed:?) (\d+)")


@dataclass
class LearnedLimits:
    refusals: dict[str, str] = field(default_factory=dict)
    top_n_cap: int | None = None
    refused_efforts: set[str] = field(default_factory=set)
    reasons_at: set[str | None] = field(default_factory=set)
    """The efforts at which the model has been seen to reason, with None for an unset one."""
    scores_as_written_at: set[str | None] = field(default_factory=set)
    """The efforts at which a finished turn has been seen to begin with the generation prompt."""

    def learn(self, error: ServerError, request: BaseRequest, profile: ModelProfile) -> None:
        """Mark the error with the parameter that it is about, if it is about one."""
        if error.kind not in (ErrorKind.INVALID_REQUEST, ErrorKind.PERMISSION, ErrorKind.SERVER):
            return
        sent, cure = request.params, _cure_for_tools(request, error.said)
        names = [SUMMARY, STREAM_OPTIONS, *(n for n, v in sent.items() if n != "top_n" or v)]
        if error.kind is ErrorKind.PERMISSION:  # a filter's 403 may quote any word of the prompt
            names = [name for name in names if name in (SUMMARY, "top_n")]
        if request.seeks_refusal:  # but for what we add ourselves
            names = [name for name in names if name in (SUMMARY, STREAM_OPTIONS, "top_n")]
        found = {
            name: match.start()
            for name in names
            if name not in self.refusals and (match := _mention(name, profile, error.said))
        }
        if "budget" in error.said:  # without max tokens, the reply would be far longer than asked
            found.pop("max_tokens", None)
        if cure:  # any other name is one of a schema's properties, as "temperature" may well be
            quotes_schema = re.search("schema|parameters", error.said, re.IGNORECASE)
            clashing = ("top_n",) if quotes_schema else ("top_n", EFFORT)
            found = {name: at for name, at in found.items() if name in clashing}
        if not found:
            if cure:
                error.advise(cure)
            return
        # "temperature is not supported with reasoning" is about the first that it names.
        error.refused = min(found, key=found.__getitem__)
        if error.refused == "top_n" and (ceiling := _CEILING.search(error.said)):
            self.top_n_cap = int(ceiling[1])
        elif cure or (error.refused == "top_n" and (request.tools or request.schema)):
            return  # it may be refused only beside these, so a later request asks again
        elif error.refused == EFFORT and _names_value(error.said, sent["reasoning_effort"]):
            self.refused_efforts.add(sent["reasoning_effort"])
        elif error.refused not in sent or not _ABOUT_THE_VALUE.search(error.said):
            self.refusals[error.refused] = error.said

    def narrow(self, support: Mapping[str, Support]) -> dict[str, Support]:
        narrowed = {name: each for name, each in support.items() if name not in self.refusals}
        refused = self.refused_efforts
        narrowed = {
            name: each for name, each in narrowed.items() if each.needs_effort not in refused
        }
        if EFFORT in narrowed and refused:
            choices = tuple(effort for effort in narrowed[EFFORT].choices if effort not in refused)
            narrowed[EFFORT] = replace(narrowed[EFFORT], choices=choices)
            if not choices:
                del narrowed[EFFORT]
        if self.top_n_cap is not None and "top_n" in narrowed:
            narrowed["top_n"] = replace(narrowed["top_n"], high=self.top_n_cap)
        return narrowed


def _cure_for_tools(request: BaseRequest, said: str) -> str:
    """Return the cure if the server objects to the request's tools or schema, or else nothing."""
    if (request.schema or request.tools) and _ABOUT_A_SCHEMA.search(said):
        return "Change the schema to one that this provider takes, or choose another model."
    if request.tools and "--" in said and _ABOUT_TOOLS.search(said):
        return "Start the server with those options."
    if request.tool_choice and _ABOUT_THE_CHOICE.search(said):
        return "Leave the tool choice unset, or choose another model."
    if request.tools and _ABOUT_TOOLS.search(said):
        return "Check the tools and their results, or choose another model."
    return ""


def _names_value(said: str, value: str) -> bool:
    return bool(_ABOUT_THE_VALUE.search(said) or re.search(rf"['\"`]{value}['\"`]", said))


def _mention(name: str, profile: ModelProfile, said: str) -> re.Match[str] | None:
    on_the_wire = profile.rename.get(name, name).rpartition(".")[2]
    plain = {re.escape(name), re.escape(on_the_wire)} - {"p", "k"}
    spelling = _SPELLINGS.get(name) or "|".join(
        [*sorted(plain), rf"(?<=['\"`]){re.escape(on_the_wire)}"]
    )
    return re.search(rf"(?<![\w/-])({spelling})(?![\w/-])", said, re.IGNORECASE)
