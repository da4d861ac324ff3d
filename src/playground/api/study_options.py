"""From the arguments of `Client.why` and `Client.diff` to what is to be studied."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

from playground.api import reply as public
from playground.api.options import Options, to_generate, to_score
from playground.api.prompts import Prompt
from playground.config.files import read_prompt
from playground.config.loading import Config
from playground.core.embedding import EmbeddingRequest
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.request import ModelRef, ScoreRequest
from playground.core.text import well_formed

Unit: TypeAlias = Literal["sentence", "line", "paragraph", "message"]


class DiffOptions(TypedDict, total=False):
    file: str | os.PathLike[str] | None
    window: int | None
    prompt: str | None
    system: str | None


class EmbedOptions(TypedDict, total=False):
    dimensions: int | None
    input_type: str | None
    truncate: bool
    device: str | None
    dtype: str | None


def to_embed(texts: str | Iterable[str], options: EmbedOptions) -> EmbeddingRequest:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in listed):
        raise TypeError("texts must be a text, or a list of them.")
    return EmbeddingRequest(
        [*map(well_formed, listed)],
        options.get("dimensions"),
        options.get("input_type") or "",
        bool(options.get("truncate")),
    ).check()


def to_explain(
    model: ModelRef,
    reply: str | public.Reply | None,
    prompt: Prompt,
    options: Options,
    config: Config,
) -> Reply:
    """Return a reply that has ended, or an empty one that is to be written or scored."""
    if reply is None:
        return to_generate(model, prompt, options, config)
    if not isinstance(reply, public.Reply):
        return to_score(model, reply, prompt, options, config)
    if prompt or options.keys() - {"device", "dtype"}:
        raise UsageError(
            "A Reply brings its own prompt and settings. Leave them out, or give its text."
        )
    if (ended := public.as_core(reply)).running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")
    return ended


def to_compare(text: str, options: DiffOptions) -> ScoreRequest:
    from playground.runs.diff.work import diff_request

    if not isinstance(text, str):
        raise TypeError("text must be a text. Give a path as file=.")
    if bool(text) == ((path := options.get("file")) is not None):
        raise UsageError("Give a text to compare on, or else a file.")
    text = well_formed(text) if path is None else read_prompt(Path(path))
    prompt, system = options.get("prompt") or "", options.get("system") or ""
    return diff_request(text, well_formed(prompt), well_formed(system))
