"""The one table of parameters. Flags, sliders, limits and the docs' table all come from it.

A new parameter needs a row in the table, and a line in `Params` and in `ParamKeywords`, which a
test holds to the table. Then run scripts/parameter_table.py.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias, TypedDict

from playground.core.errors import UsageError, suggest
from playground.core.text import well_formed

Value: TypeAlias = float | int | str | tuple[str, ...] | Mapping[int, float] | Mapping[str, float]
UNSET = "unset"
"""The word that clears a setting, in a flag or a sweep."""


class Params(TypedDict, total=False):
    """The values that are set. A missing key is unset, and is not sent."""

    temperature: float
    top_p: float
    top_k: int
    min_p: float
    typical_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    max_tokens: int
    top_n: int
    reasoning_effort: str
    seed: int
    stop: tuple[str, ...]
    logit_bias: Mapping[int, float]
    bias_text: Mapping[str, float]
    top_n_sigma: float
    xtc_probability: float
    xtc_threshold: float
    dry_multiplier: float
    dry_base: float
    dry_allowed_length: int
    dry_penalty_last_n: int
    dry_sequence_breakers: tuple[str, ...]
    steer: Mapping[str, float]
    steer_strength: float


class ParamKeywords(TypedDict, total=False):
    """The parameters as Python's keywords take them, spelt out so that editors complete them."""

    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    typical_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    max_tokens: int | None
    top_n: int | None
    reasoning_effort: str | None
    seed: int | None
    stop: str | Sequence[str] | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    bias_text: Mapping[str, float] | None
    top_n_sigma: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: str | Sequence[str] | None
    steer: str | os.PathLike[str] | Sequence[str] | Mapping[Any, float] | None
    steer_strength: float | None


class Kind(Enum):
    FLOAT = auto()
    INT = auto()
    CHOICE = auto()
    STRINGS = auto()
    BIASES = auto()
    TEXT_BIASES = auto()
    FILES = auto()
    """Paths, each with a number that is 1 unless it is given."""


_BY_TEXT = (Kind.TEXT_BIASES, Kind.FILES)


@dataclass(frozen=True, slots=True)
class SliderRange:
    """The range that a slider covers. A typed value may go beyond it."""

    low: float
    high: float
    start: float
    """Where an arrow key lands from "unset" when the model's default is unknown."""
    step: float | None = None
    """The gap between two stops, or None to space them geometrically, as counts need."""


@dataclass(frozen=True, slots=True)
class Param:
    name: str
    label: str
    kind: Kind
    help: str
    low: float = -math.inf
    high: float = math.inf
    slider: SliderRange | None = None
    choices: tuple[str, ...] = ()
    off: float | None = None
    """The value at which it does nothing, and so can be left out without a notice."""
    rare: bool = False
    """Whether few servers take it. A provider opts into it, and the sidebar tucks it away."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def repeatable(self) -> bool:
        """Whether its flag may be given several times, with values that add up."""
        return self.kind in (Kind.STRINGS, Kind.BIASES, Kind.TEXT_BIASES, Kind.FILES)

    def join(self, values: Iterable[Any]) -> Value:
        """Add up the values of a repeatable parameter."""
        if self.kind is Kind.STRINGS:
            return tuple(text for each in values for text in each)
        biases: dict[Any, float] = {}
        for token, bias in (pair for each in values for pair in each.items()):
            if biases.setdefault(token, bias) != bias:
                noun = "strengths" if self.kind is Kind.FILES else "biases"
                raise UsageError(f'{self.flag} gives "{token}" two {noun}. Leave one out.')
        return biases

    def parse(self, text: str) -> Value:
        """Return the value that `text` spells, or raise a `UsageError` that says what would do."""
        if self.kind is Kind.CHOICE:
            if (choice := text.strip().lower()) not in self.choices:
                raise UsageError(f'{self.label} cannot be "{text}". {suggest(text, self.choices)}')
            return choice
        if self.kind is Kind.STRINGS:
            return _parse_strings(text)
        if self.kind is Kind.BIASES:
            return self._parse_biases(text)
        if self.kind in _BY_TEXT:
            return self._parse_text_biases(text)
        return self._parse_number(text)

    def read(self, value: object) -> Value:
        """Check and return a value that came from TOML, JSON or Python."""
        if self.kind is Kind.STRINGS:
            items = value if isinstance(value, list | tuple) else [value]
            if not all(isinstance(item, str) and item for item in items):
                raise UsageError(f'{self.label} must be a list of texts, such as ["END"].')
            return tuple(well_formed(str(item)) for item in items)
        if self.kind is Kind.BIASES and isinstance(value, Mapping):
            value = ",".join(f"{token}={bias}" for token, bias in value.items())
        if self.kind is Kind.FILES and isinstance(value, os.PathLike | list | tuple):
            items = [value] if isinstance(value, os.PathLike) else value
            return self.join(dict([self.parse_text_bias(str(each))]) for each in items)
        if self.kind in _BY_TEXT and isinstance(value, Mapping):
            value = ",".join(f"{json.dumps(str(text))}={bias}" for text, bias in value.items())
        return self.parse(str(value))

    def format(self, value: Value) -> str:
        """Return the text that `parse` would read as `value`."""
        if isinstance(value, str):
            return value
        if isinstance(value, tuple):
            return ", ".join(map(_quote_if_needed, value))
        if isinstance(value, Mapping):
            spell = _quote_if_needed if self.kind in _BY_TEXT else str
            biases: Mapping[Any, float] = value
            return ", ".join(f"{spell(token)}={bias:g}" for token, bias in biases.items())
        if self.kind is Kind.INT:
            return str(int(value))
        return f"{value:.2f}" if round(value, 2) == value else repr(value)

    def _parse_number(self, text: str) -> float:
        whole = self.kind is Kind.INT
        try:
            number = int(text) if whole else float(text)
        except ValueError:
            number = math.nan
        if not self.low <= number <= self.high:
            noun = "a whole number" if whole else "a number"
            raise UsageError(
                f'{self.label} must be {noun} from {self.low} to {self.high}, not "{text.strip()}".'
            )
        return number

    def _parse_biases(self, text: str) -> dict[int, float]:
        biases = {}
        for item in filter(str.strip, text.strip().strip("{}").split(",")):
            match = re.fullmatch(r'\s*"?([0-9]{1,9})"?\s*[=:](.+)', item)
            if match is None:
                raise UsageError(
                    f'{self.label} takes TOKEN_ID=BIAS, such as 504=-100, not "{item.strip()}".'
                )
            biases[int(match[1])] = self._parse_number(match[2])
        return biases

    def parse_text_bias(self, item: str) -> tuple[str, float]:
        """Read one TEXT=BIAS, whose text is taken as it stands, spaces and commas included."""
        text, _, bias = item.rpartition("=")
        if self.kind is Kind.FILES and (not text or item.lower().endswith(".gguf")):
            return well_formed(item), 1.0
        if not text:
            raise UsageError(f'{self.label} takes TEXT=BIAS, such as " Paris"=-100, not "{item}".')
        return well_formed(text), self._parse_number(bias)

    def _parse_text_biases(self, text: str) -> dict[str, float]:
        biases: dict[str, float] = {}
        for quoted, bias, bare in _BIAS_ITEM.findall(text):
            if quoted or bare.strip():
                word = "".join(_parse_strings(quoted))
                biases.update(
                    [self.parse_text_bias(f"{word}={bias}" if quoted else _unescape(bare.strip()))]
                )
        return biases


_BIAS_ITEM = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*=([^,=]*)(?:,|$)|([^,]+)')
_LIST_ITEM = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*(?:,|$)|([^,]+)')


def _parse_strings(text: str) -> tuple[str, ...]:
    """Split at commas. Quotes keep commas and outer spaces; \\n and \\t work anywhere."""
    items = []
    for quoted, bare in _LIST_ITEM.findall(text):
        try:
            item = json.loads(quoted, strict=False) if quoted else _unescape(bare.strip())
        except ValueError:
            raise UsageError(f"{quoted} has a bad escape. Write a backslash as \\\\.") from None
        if item:
            items.append(item)
    return tuple(items)


def _unescape(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t")


def _quote_if_needed(item: str) -> str:
    plain = item == item.strip() and item.isprintable() and not set(item) & set(',"\\')
    return item if plain else json.dumps(item, ensure_ascii=False)


DEFAULT_TOP_N = 10
EFFORT = "reasoning_effort"
NO_BREAKERS = ("none",)

_TABLE = (
    Param(
        "temperature", "temperature", Kind.FLOAT,
        "Divides the logits. 0 always takes the likeliest token; higher takes more risks.",
        0, 5, SliderRange(0, 2, start=1, step=0.05), off=1,
    ),
    Param(
        "top_p", "top-p", Kind.FLOAT,
        "Keeps the fewest likely tokens whose probabilities add up to this.",
        0, 1, SliderRange(0, 1, start=1, step=0.01), off=1,
    ),
    Param(
        "top_k", "top-k", Kind.INT,
        "Keeps this many of the likeliest tokens. 0 keeps all.",
        0, 1_000_000, SliderRange(0, 500, start=40), off=0,
    ),
    Param(
        "min_p", "min-p", Kind.FLOAT,
        "Drops tokens less likely than this fraction of the likeliest.",
        0, 1, SliderRange(0, 1, start=0, step=0.01), off=0,
    ),
    Param(
        "typical_p", "typical-p", Kind.FLOAT,
        "Keeps the tokens whose surprise is nearest the average, up to this mass.",
        0, 1, SliderRange(0, 1, start=1, step=0.01), off=1,
    ),
    Param(
        "repetition_penalty", "repetition", Kind.FLOAT,
        "Scales down tokens already in the prompt or reply. 1 is off.",
        0.01, 10, SliderRange(0.5, 2, start=1, step=0.01), off=1,
    ),
    Param(
        "presence_penalty", "presence", Kind.FLOAT,
        "Subtracted once from the logit of each token already in the reply.",
        -2, 2, SliderRange(-2, 2, start=0, step=0.05), off=0,
    ),
    Param(
        "frequency_penalty", "frequency", Kind.FLOAT,
        "Subtracted from a token's logit for each time it is in the reply.",
        -2, 2, SliderRange(-2, 2, start=0, step=0.05), off=0,
    ),
    Param(
        "max_tokens", "max tokens", Kind.INT,
        "Ends the reply after this many tokens.",
        1, 10_000_000, SliderRange(1, 32768, start=256),
    ),
    Param(
        "top_n", "top-N", Kind.INT,
        "Alternatives to record for each token. 0 asks for no probabilities.",
        0, 100, SliderRange(0, 20, start=DEFAULT_TOP_N, step=1),
    ),
    Param(
        "reasoning_effort", "reasoning", Kind.CHOICE,
        "How hard the model thinks before it answers. Some have only none and on.",
        choices=("none", "on", "minimal", "low", "medium", "high", "xhigh", "max"),
    ),
    Param(
        "seed", "seed", Kind.INT,
        "The same seed and settings give the same reply.",
        0, 2**63 - 1,
    ),
    Param("stop", "stop", Kind.STRINGS, "Ends the reply just before this text."),
    Param(
        "logit_bias", "logit bias", Kind.BIASES,
        "Added to a token's logit, as TOKEN_ID=BIAS. -100 bans it.",
        -100, 100,
    ),
    Param(
        "bias_text", "text bias", Kind.TEXT_BIASES,
        "Added to the logit of the token that spells a text, as TEXT=BIAS. -100 bans it.",
        -100, 100, rare=True,
    ),
    Param(
        "top_n_sigma", "top-nσ", Kind.FLOAT,
        "Keeps tokens within this many standard deviations of the highest logit. 0 is off.",
        -1, 100, SliderRange(0, 5, start=1, step=0.05), rare=True, off=0,
    ),
    Param(
        "xtc_probability", "XTC chance", Kind.FLOAT,
        "How often XTC drops the likeliest tokens, all but the last above its threshold. 0 is off.",
        0, 1, SliderRange(0, 1, start=0.5, step=0.05), rare=True, off=0,
    ),
    Param(
        "xtc_threshold", "XTC above", Kind.FLOAT,
        "The probability from which XTC may drop a token. Above 0.5 it drops none.",
        0, 1, SliderRange(0, 0.5, start=0.1, step=0.01), rare=True,
    ),
    Param(
        "dry_multiplier", "DRY", Kind.FLOAT,
        "Penalises a token that would extend a repeated sequence, by this much at first. 0 is off.",
        0, 100, SliderRange(0, 3, start=0.8, step=0.05), rare=True, off=0,
    ),
    Param(
        "dry_base", "DRY base", Kind.FLOAT,
        "Multiplies DRY's penalty for each further token of the repeat.",
        1, 100, SliderRange(1, 4, start=1.75, step=0.05), rare=True,
    ),
    Param(
        "dry_allowed_length", "DRY length", Kind.INT,
        "The longest repeat, in tokens, that DRY lets pass.",
        0, 1_000_000, SliderRange(1, 20, start=2, step=1), rare=True,
    ),
    Param(
        "dry_penalty_last_n", "DRY range", Kind.INT,
        "How many tokens back DRY looks. -1 is the whole context.",
        -1, 10_000_000, rare=True,
    ),
    Param(
        "dry_sequence_breakers", "DRY breaks", Kind.STRINGS,
        "Texts across which DRY sees no repeat, or none.", rare=True,
    ),
    Param(
        "steer", "steer", Kind.FILES,
        "A control vector to add to a local model's states, as FILE=STRENGTH.",
        -1000, 1000, rare=True,
    ),
    Param(
        "steer_strength", "strength", Kind.FLOAT,
        "Multiplies the strength of each control vector. 0 is the model as it is.",
        -1000, 1000, SliderRange(-5, 5, start=1, step=0.25), rare=True,
    ),
)  # fmt: skip

PARAMS: Mapping[str, Param] = {param.name: param for param in _TABLE}
SWITCHES: Mapping[str, str] = {
    "xtc_threshold": "xtc_probability",
    "steer_strength": "steer",
    **dict.fromkeys(
        ["dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"],
        "dry_multiplier",
    ),
}
"""The parameters that only tune another, each with the one that turns it on."""


MODEL_PARAMS = (EFFORT, "steer", "steer_strength")
"""The parameters that change a model's logits, and so a score too. The others only sample."""


def plain_params(params: Mapping[str, object]) -> dict[str, object]:
    """Return the parameters as TOML and JSON can hold them, and `Param.read` takes them back."""
    return {name: _plain(value) for name, value in params.items()}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(token): bias for token, bias in value.items()}
    return list(value) if isinstance(value, tuple) else value


def describe_params(params: Mapping[str, Any]) -> list[str]:
    return [
        f"{PARAMS[name].label} {'unset' if value is None else PARAMS[name].format(value)}"
        for name, value in params.items()
    ]


def nth_params(params: Params, number: int) -> Params:
    """Return the parameters of a repeat or a sample, whose seeds count up from the given one."""
    own = params.copy()
    if "seed" in own:
        own["seed"] = (own["seed"] + number) % (int(PARAMS["seed"].high) + 1)
    return own
