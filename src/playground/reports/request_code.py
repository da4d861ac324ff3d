"""A reply's request as curl, Python or JSON, which send it again and hold no key."""

import json
import pprint
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from playground.core.params import plain_params
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode
from playground.core.request_record import Header, HttpRequestRecord
from playground.core.secrets import redact_all
from playground.core.tools import named_tool
from playground.wire.chat_messages import chat_message, chat_messages

_ANY_SERVER = "http://localhost:8000/v1"
_JSON = Header("content-type", "application/json")


def curl_of(reply: Reply) -> str:
    return as_curl(_http_request(reply))


def json_of(reply: Reply) -> str:
    return _indented(_http_request(reply).body)


def python_of(reply: Reply) -> str:
    record = reply.request_record
    return _urllib_code(record) if isinstance(record, HttpRequestRecord) else _client_code(reply)


FORMS: Mapping[str, Callable[[Reply], str]] = {
    "curl": curl_of,
    "Python": python_of,
    "JSON": json_of,
}


def as_curl(request: HttpRequestRecord) -> str:
    """Return a request as a command for a POSIX shell, which reads its secrets from variables."""
    lines = [f"curl --no-buffer {shlex.quote(request.url)}"]
    for header in request.headers:
        if request.basic and header.name == "Authorization":
            lines.append(f"--user {_word('', header)}")
        else:
            lines.append(f"--header {_word(f'{header.name}: ', header)}")
    body, end = _indented(request.body), "JSON"
    while end in body.splitlines():
        end += "_"
    # On standard input, since an argument may not be as long as a prompt.
    return " \\\n  ".join([*lines, f"--data-binary @- <<'{end}'\n{body}\n{end}"])


def _word(start: str, header: Header) -> str:
    text = start + header.text
    variable = f'"${header.variable}"' if header.variable.isidentifier() else ""
    return (shlex.quote(text) if text else "") + variable


def _indented(body: str) -> str:
    with suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), indent=2, ensure_ascii=False)
    # Escaped, or the terminal that it is pasted into might obey them.
    return "".join(c if c == "\n" or c.isprintable() else json.dumps(c)[1:-1] for c in body)


def _http_request(reply: Reply) -> HttpRequestRecord:
    """Return the request that was sent or, for a local model, one to any server that has it."""
    if isinstance(reply.request_record, HttpRequestRecord):
        return reply.request_record
    route = "/chat/completions" if reply.request.mode is Mode.CHAT else "/completions"
    return HttpRequestRecord(_ANY_SERVER + route, (_JSON,), redact_all(openai_body(reply.request)))


def openai_body(request: BaseRequest) -> str:
    """Return a request as the JSON body of OpenAI's chat or completions API."""
    body = {"model": request.model, **_prompt_fields(request), **plain_params(request.params)}
    top_n, chat = body.pop("top_n", 0), request.mode is Mode.CHAT
    if top_n:
        body |= {"logprobs": True, "top_logprobs": top_n} if chat else {"logprobs": top_n}
    return json.dumps(body | _tool_fields(request))


def _prompt_fields(request: BaseRequest) -> dict[str, Any]:
    if request.mode is Mode.CHAT:
        return {"messages": chat_messages(request)}
    return {"prompt": request.messages[-1].text + request.prefill}


def _tool_fields(request: BaseRequest) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if request.tools:
        functions = msgspec.to_builtins(request.tools)
        fields["tools"] = [{"type": "function", "function": each} for each in functions]
    if name := named_tool(request.tool_choice):
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    if request.schema and request.schema.schema is None:
        fields["response_format"] = {"type": "json_object"}
    elif request.schema:
        schema = {"name": request.schema.name, **msgspec.to_builtins(request.schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def _urllib_code(request: HttpRequestRecord) -> str:
    imports, headers = ["json", "urllib.request"], []
    for header in request.headers:
        words = [repr(header.text)] if header.text or not header.variable else []
        if header.variable:
            words.append(f"os.environ[{header.variable!r}]")
            imports.append("os")
        value = " + ".join(words)
        if request.basic and header.name == "Authorization":
            value = f"'Basic ' + base64.b64encode(({value}).encode()).decode()"
            imports.append("base64")
        headers.append(f"    {header.name!r}: {value},")
    lines = [
        *(f"import {name}" for name in sorted(set(imports))),
        "",
        f"url = {request.url!r}",
        *("headers = {", *headers, "}"),
        f"body = {_literal(json.loads(request.body), 7)}",
        "",
        "request = urllib.request.Request(url, json.dumps(body).encode(), headers)",
        "with urllib.request.urlopen(request) as response:",
        "    for line in response:",
        "        print(line.decode(), end='')",
    ]
    return "\n".join(lines)


def _client_code(reply: Reply) -> str:
    request = reply.request
    prompt: object = [chat_message(message) for message in request.messages]
    options = plain_params(request.params) | _tool_fields(request)
    if "response_format" in options:
        options["schema"] = options.pop("response_format")
    if request.mode is Mode.COMPLETION:
        prompt, options["mode"] = request.messages[-1].text, request.mode.value
    if request.prefill:
        options["prefill"] = request.prefill
    scored = [f"        {_literal(reply.text, 8)},"] if reply.is_score else []
    lines = [
        "import playground",
        "",
        "with playground.Client() as client:",
        f"    reply = client.{'score' if scored else 'generate'}(",
        f"        {str(reply.model)!r},",
        *scored,
        f"        {_literal(prompt, 8)},",
        *(f"        {name}={_literal(value, 9 + len(name))}," for name, value in options.items()),
        "    )",
        "print(reply.perplexity)" if scored else "print(reply.text or reply.tool_calls)",
    ]
    return redact_all("\n".join(lines))


def _literal(value: object, indent: int) -> str:
    text = pprint.pformat(value, width=100 - indent, sort_dicts=False)
    return text.replace("\n", "\n" + " " * indent)
