"""ShareGPT's turns, which have `from` and `value` in place of `role` and `content`."""

import re

from playground.core.errors import suggest
from playground.importers.data.llama_factory import read_calls
from playground.wire.json_text import Json, as_text, without

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "model"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "function_call": "assistant",
    "system": "system",
}
_SHAREGPT_ONLY = ("human", "gpt", "function_call", "observation")
_NOT_FOR_THE_MODEL = ("weight", "loss", "markdown", "text")
_TAGGED_CALL = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)</tool_call>", re.DOTALL)


def is_turn(item: Json) -> bool:
    """Return whether a message is ShareGPT's. Some have its speakers under OpenAI's keys."""
    return item["role"] in _SHAREGPT_ONLY if "role" in item else "from" in item


def read_turn(item: Json, has_tools: bool) -> Json:
    """Return a turn as OpenAI's message, or raise a `ValueError`."""
    speaker = str(item.get("role", item.get("from"))).strip().lower()
    if speaker not in _ROLES:
        raise ValueError(f'it is from "{speaker}". {suggest(speaker, [*_ROLES])}')
    if (value := item.get("value", item.get("content"))) is None:
        raise ValueError("it has no `value`")
    text, calls = as_text(value), list[str]()
    if speaker == "function_call" or (has_tools and _ROLES[speaker] == "assistant"):
        text, calls = _TAGGED_CALL.sub("", text), _TAGGED_CALL.findall(text)
    if speaker == "function_call" and not calls:
        thought, end, call = text.partition("</think>") if "<think>" in text[:9] else ("", "", text)
        text, calls = thought + end, [call]
    message = without(item, "from", "value", *_NOT_FOR_THE_MODEL) | {"role": _ROLES[speaker]}
    if not calls:
        return message | {"content": text}
    made = [call for each in calls for call in read_calls(each)]
    return message | {"content": text.strip() or None, "tool_calls": made}
