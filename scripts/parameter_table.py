"""Rewrite the table of parameters in docs/command-line.md from the table in the source."""

import re
from pathlib import Path

from playground.core.params import PARAMS, Kind, Param

PAGE = Path(__file__).parents[1] / "docs" / "command-line.md"
HEADER = "| Flag | Limits | Does |\n|---|---|---|\n"
MORE = {
    "top_n": "The default is 10, or the provider's cap if that is lower.",
    "seed": "See [Repeating a reply](local-models.md#repeating-a-reply) for its limits.",
    "stop": "It never ends reasoning or a tool call. It is literal: write `$'\\n'` for a new line.",
    "bias_text": "See [Bias](sampling.md#bias).",
    "top_n_sigma": "So is -1.",
    "xtc_probability": "See [XTC](sampling.md#xtc).",
    "steer": "See [Steering](layers.md#steering).",
    "dry_multiplier": "See [DRY](sampling.md#dry).",
}
"""What the docs say of a parameter beyond its help."""


def row(param: Param) -> str:
    limits = ", ".join(f"`{choice}`" for choice in param.choices) or f"{param.low} to {param.high}"
    limits = "any text" if param.kind is Kind.STRINGS else limits
    sentences = [param.help, MORE.get(param.name, ""), "Repeatable." * param.repeatable]
    return f"| `{param.flag}` | {limits} | {' '.join(filter(None, sentences))} |\n"


def updated(page: str) -> str:
    table = HEADER + "".join(map(row, PARAMS.values()))
    page, count = re.subn(re.escape(HEADER) + r"(\|.*\n)*", lambda _: table, page)
    if count != 1:
        raise SystemExit(f"{PAGE} must have one table that begins:\n{HEADER}")
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
