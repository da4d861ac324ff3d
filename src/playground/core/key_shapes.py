"""Recognises an API key by its issuer's prefix and format."""

import re
from collections.abc import Iterator

_TAIL = r"[\w-]{20,}"
_PLAIN = r"[A-Za-z0-9]{20,}"
_SHAPES = {
    "sk-": _TAIL,  # OpenAI, Anthropic, OpenRouter, DeepSeek, LiteLLM
    "sk_": _TAIL,  # Stripe, ElevenLabs
    "csk-": _PLAIN,
    "gsk_": _PLAIN,
    "xai-": _PLAIN,
    "pplx-": _PLAIN,
    "nvapi-": _TAIL,
    "fw_": _PLAIN,
    "r8_": _PLAIN,
    "tgp_v1_": _TAIL,
    "lsv2_": _TAIL,
    "hf_": r"[A-Za-z0-9]{30,}",
    "ghp_": _PLAIN,
    "gho_": _PLAIN,
    "ghs_": _PLAIN,
    "github_pat_": _TAIL,
    "glpat-": _TAIL,
    "xoxb-": _TAIL,
    "xoxp-": _TAIL,
    "ya29.": _TAIL,
    # These could turn up inside an image's base64, where they follow a + or a /.
    "AIza": r"(?<![+/]AIza)[\w-]{35}(?![\w+/-])",
    "AKIA": r"(?<![+/]AKIA)[A-Z0-9]{16}(?![\w+/])",
    "eyJ": r"[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",  # a JSON Web Token
    "Bearer ": r"[\w.~+/=-]{20,}",
}
_SHORTEST_RANDOM = 16


def shaped_keys(text: str) -> Iterator[str]:
    """Yield each key in a text that begins as some issuer's do. The text may be JSON."""
    for prefix, rest in _SHAPES.items():
        if prefix in text:  # far quicker than a pattern, and nearly always false
            begun = re.escape(prefix)
            # A key starts a word. The end of an escape, such as \n or %20, is no part of one.
            pattern = rf"{begun}(?:(?<![\w-]{begun})|(?<=\\[nrt]{begun})|(?<=%..{begun}))"
            for found in re.findall(pattern + rest, text, re.ASCII):
                if not _is_words(found.removeprefix(prefix)):
                    yield found.removeprefix("Bearer ").rstrip(".")


def is_random(text: str) -> bool:
    """Return whether a text looks drawn at random, as a key does and a word or a path does not."""
    spelt = re.fullmatch(r"[\w][\w.~+/=:-]*", text, re.ASCII) and "://" not in text
    return bool(spelt) and len(text) >= _SHORTEST_RANDOM and not _is_words(text)


def _is_words(text: str) -> bool:
    """Return whether it reads like "sk-learn-classifier-comparison" or "YOUR_KEY_GOES_HERE"."""
    pieces = re.split(r"[\W_]+", text)
    return all(re.fullmatch(r"[A-Z]?[a-z]{0,15}\d?|[A-Z]{1,15}|\d{1,4}", each) for each in pieces)
