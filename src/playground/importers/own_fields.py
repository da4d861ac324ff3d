"""Telling a request's fields from those that a log or a data set keeps beside them."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from playground.importers.formats import bedrock
from playground.wire.detection import ANTHROPIC_FIELDS, CHAT_FIELDS, OLLAMA_FIELDS
from playground.wire.settings import MODEL_INPUTS, SETTING_FIELDS
from playground.wire.turns import Json, decoded, object_at, snake_case

PARAMETER_HOLDERS = (
    "model_parameters", "modelParameters", "optional_params", "invocation_params", "parameters",
)  # fmt: skip
_OTHER_FIELDS = frozenset({
    "model", "messages", "input", "prompt", "instructions", "tools", "previous_response_id",
    "images", "continue_final_message", "add_generation_prompt",
    # Those of llama-server, vLLM and OpenRouter that change a reply.
    "n_predict", "n_keep", "mirostat", "mirostat_tau", "mirostat_eta", "repeat_last_n", "samplers",
    "dynatemp_range", "dynatemp_exponent", "lora", "ignore_eos", "min_tokens", "stop_token_ids",
    "bad_words", "length_penalty", "use_beam_search", "skip_special_tokens", "top_a", "provider",
})  # fmt: skip
_REQUEST_FIELDS = _OTHER_FIELDS.union(
    CHAT_FIELDS, ANTHROPIC_FIELDS, OLLAMA_FIELDS, SETTING_FIELDS, MODEL_INPUTS
)
_WATCHING = frozenset({"user", "stream", "metadata"})
"""What a body may have, and is not worth sending where it may be the log's."""
_CLIENT_OPTIONS = (
    "timeout",
    "max_retries",
    "num_retries",
    "api_base",
    "base_url",
    "api_version",
    "self",
)
_OWN_NAME = re.compile(
    r"(?i)(?!previous_response_id|cache_id|slot_id)(\w*_)?(id|uuid|idx|index|time|timestamp|at|date)"
    r"|ts|(sub)?category|source|dataset|split|subset|task|domain|topic|lang|language|difficulty"
    r"|labels?|scores?|rating|answer|ideal|expected|reference|target|chosen|rejected|level|url"
    r"|(trace|span)Id|latency|cost|status"
)
# A data set may have a column of text under one of these names. In a body each is something else.
_NEVER_TEXT = ("text", "reasoning", "thinking", "prediction", "audio", "options", "seed", "n")
_MOST_NAMED = 8


def is_record(given: Json, reply_holders: Collection[str]) -> bool:
    """Return whether an object has a log's or a data set's fields, beside those of a request."""
    others = given.keys() - _REQUEST_FIELDS - _WATCHING - {*_CLIENT_OPTIONS}
    return bool(
        others & {*reply_holders, *PARAMETER_HOLDERS}
        or any(map(_OWN_NAME.fullmatch, others))
        or ("messages" in given and given.keys() & {"prompt", "input"})
        or ("model" not in given and (others or _columns_named_as_fields(given)))
    )


def request_fields(record: Json, reply_holders: Collection[str]) -> tuple[Json, tuple[str, ...]]:
    """Return a record's fields that belong to the request, and a notice of the others."""
    metadata = object_at(record, "metadata")
    given = _parameters(metadata) if "model" in metadata else {}  # as Braintrust keeps them
    given = {
        key: value for key, value in given.items() if key in (*SETTING_FIELDS, "model", "tools")
    }
    for holder in PARAMETER_HOLDERS:
        given |= _parameters(object_at(record, holder))
    given |= {key: value for key, value in record.items() if value is not None}
    columns = _columns_named_as_fields(given)
    body = {k: v for k, v in given.items() if k in _REQUEST_FIELDS - _WATCHING and k not in columns}
    quiet = (*body, *reply_holders, *PARAMETER_HOLDERS, *_WATCHING, "error")
    others = [key for key in given if key not in quiet]
    names = ", ".join(others[:_MOST_NAMED]) + (", …" if others[_MOST_NAMED:] else "")
    return body, (f"Taken to be the log's own fields, and not sent: {names}.",) if names else ()


def from_arguments(given: Json) -> Json:
    """Return a body for what may be the arguments of an SDK's call."""
    body = given | object_at(given, "extra_body")
    body.pop("extra_body", None)
    if isinstance(body.get("tools"), str):  # as data sets keep them
        body["tools"] = decoded(body["tools"])
    return {_as_sent(key): value for key, value in body.items()}


def without_client_options(body: Json) -> tuple[Json, tuple[str, ...]]:
    options = [key for key in body if key in _CLIENT_OPTIONS]
    notice = f"Taken to be the client's own options, and not sent: {', '.join(options)}."
    return {k: v for k, v in body.items() if k not in options}, (notice,) if options else ()


def _as_sent(name: str) -> str:
    """Return max_tokens for maxTokens, as the SDKs for JavaScript spell it."""
    if snake_case(name) in ("system_prompt", "system_message"):
        return "system"
    is_setting = snake_case(name) in SETTING_FIELDS and name not in bedrock.FIELDS
    return snake_case(name) if is_setting else name


def _columns_named_as_fields(given: Json) -> set[str]:
    columns = {key for key in _NEVER_TEXT if isinstance(given.get(key), str | list)}
    if isinstance(given.get("provider"), str):
        columns.add("provider")
    if given.get("format") != "json" and not object_at(given, "format"):
        columns |= given.keys() & {"format"}
    if "messages" in given:
        columns |= given.keys() & {"prompt", "input", "instructions", "suffix", "raw", "images"}
    return columns


def _parameters(given: Json) -> Json:
    """Return parameters as they were sent. Langfuse logs some as text, and no limit as "inf"."""
    read = {key: _value(key, value) for key, value in from_arguments(given).items()}
    return {k: v for k, v in read.items() if v not in (None, "inf") and k not in _CLIENT_OPTIONS}


def _value(name: str, value: Any) -> Any:
    if (
        isinstance(value, str)
        and name not in ("stop", "model")
        and re.fullmatch(r"-?[\d.]+", value)
    ):
        with suppress(ValueError):
            return json.loads(value)
    return decoded(value)
