"""The limits of one model that its server's refusals have shown, kept until the program ends."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from playground.core.capabilities import Support
from playground.core.errors import ErrorKind
from playground.core.params import EFFORT, Params
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile

# Fields that we add unasked, and can do without.
STREAM_OPTIONS, SUMMARY = "stream_options", "reasoning summary"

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
_CEILING = re.compile(r"(?:<=|or equal to|at most|between 0 and|max(?:imum)? allowed:?) (\d+)")


@dataclass
class LearnedLimits:
    refusals: dict[str, str] = field(default_factory=dict)
    top_n_cap: int | None = None
    refused_efforts: set[str] = field(default_factory=set)

    def learn(self, error: ServerError, sent: Params, profile: ModelProfile) -> None:
        """Mark the error with the parameter that it is about, if it is about one."""
        if error.kind not in (ErrorKind.INVALID_REQUEST, ErrorKind.PERMISSION, ErrorKind.SERVER):
            return
        names = [SUMMARY, STREAM_OPTIONS, *(n for n, v in sent.items() if n != "top_n" or v)]
        found = {
            name: match.start()
            for name in names
            if name not in self.refusals and (match := _mention(name, profile, error.said))
        }
        if "budget" in error.said:  # without max tokens, the reply would be far longer than asked
            found.pop("max_tokens", None)
        if not found:
            return
        # "temperature is not supported with reasoning" is about the first that it names.
        error.refused = min(found, key=found.__getitem__)
        if error.refused == "top_n" and (ceiling := _CEILING.search(error.said)):
            self.top_n_cap = int(ceiling[1])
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


def _names_value(said: str, value: str) -> bool:
    return bool(_ABOUT_THE_VALUE.search(said) or re.search(rf"['\"`]{value}['\"`]", said))


def _mention(name: str, profile: ModelProfile, said: str) -> re.Match[str] | None:
    on_the_wire = profile.rename.get(name, name).rpartition(".")[2]
    plain = {re.escape(name), re.escape(on_the_wire)} - {"p", "k"}
    spelling = _SPELLINGS.get(name) or "|".join(
        [*sorted(plain), rf"(?<=['\"`]){re.escape(on_the_wire)}"]
    )
    return re.search(rf"(?<![\w/-])({spelling})(?![\w/-])", said, re.IGNORECASE)
