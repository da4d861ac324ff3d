"""A request as the body that is cut, and a cut body as a request again."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from playground.core.params import EFFORT, Params, plain_params
from playground.core.request import Api, BaseRequest, LoggedBody, Request
from playground.core.steering import STEERING
from playground.reports.request_code import openai_body
from playground.wire import anthropic, ollama, responses
from playground.wire.body import ParsedBody, parse_body
from playground.wire.chat import requests as chat
from playground.wire.json_text import Json, dumps, merge, nested, without
from playground.wire.replay import Replay, write_replay
from playground.wire.served import request_of
from playground.wire.settings import remove_field
from playground.wire.source import FieldPath

_WRITERS: dict[Api, Callable[[Request], Json]] = {
    Api.ANTHROPIC: anthropic.write_request,
    Api.RESPONSES: responses.write_request,
    Api.OLLAMA: ollama.write_request,
}
_PATHS: dict[tuple[Api, str], FieldPath] = {
    (Api.ANTHROPIC, "stop"): ("stop_sequences",),
    (Api.ANTHROPIC, EFFORT): ("output_config", "effort"),
    (Api.RESPONSES, "max_tokens"): ("max_output_tokens",),
    (Api.RESPONSES, EFFORT): ("reasoning", "effort"),
    (Api.OLLAMA, "max_tokens"): ("options", "num_predict"),
    (Api.OLLAMA, "repetition_penalty"): ("options", "repeat_penalty"),
    (Api.OLLAMA, EFFORT): ("think",),
}
_FOR_WATCHING = ("stream", "stream_options", "store", "include", "logprobs", "top_logprobs")


class Bodies:
    """Writes a request in its logged protocol, or else as chat, and reads cuts of that back."""

    def __init__(self, request: BaseRequest) -> None:
        self._request = request = request.continuing(None)
        self.api = request.logged.api if request.logged else Api.CHAT
        replay = Replay.of(request, [self.api])
        if replay:
            written = write_replay(replay, partial(_write, self.api), {})
            watching = {n: v for n, v in replay.body.fields.items() if n in _FOR_WATCHING}
        else:
            self.api, written, watching = Api.CHAT, json.loads(openai_body(request)), {}
        self.whole = parse_body(without(written, *_FOR_WATCHING) | watching, self.api)
        self._as_logged = replay.body.params if replay else None

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        return self._request.logged.headers if self._request.logged else ()

    def request(self, text: str, attempt: int = 0) -> Request:
        """Return the request for a body. Each attempt at it has the next seed, if it has one."""
        own, body = self._request, parse_body(json.loads(text), self.api)
        unwritten = {n: v for n, v in own.params.items() if n not in self.whole.params}
        params: dict[str, Any] = {**body.params, **unwritten}
        params |= {"top_n": own.params["top_n"]} if "top_n" in own.params else {}
        if params.get("seed", -1) >= 0:
            params["seed"] += attempt
        return replace(
            request_of(body, own.model, self._logged(body)),
            params=cast(Params, params),
            may_be_cut=own.may_be_cut,
        )

    def _logged(self, body: ParsedBody) -> LoggedBody | None:
        """Leave out of the log what flags have set, so that it is fitted to the model as usual."""
        if self._as_logged is None:
            return None
        fields, logged = dict(body.fields), dict(self._as_logged)
        for name, value in body.params.items():
            for path in body.settings[name].paths if value != logged.get(name) else ():
                remove_field(fields, path)
        return LoggedBody(self.api, dumps(fields), self.headers)


def characters(request: BaseRequest) -> int:
    """Return the length of a request's messages, tools and schema."""
    texts = [part.text for message in request.messages for part in message.parts]
    for tool in request.tools:
        texts += (tool.name, tool.description, json.dumps(tool.parameters, ensure_ascii=False))
    texts += [json.dumps(request.schema.schema, ensure_ascii=False)] if request.schema else []
    return sum(map(len, texts)) + len(request.prefill)


def _write(api: Api, request: Request) -> Json:
    body = _WRITERS.get(api, chat.write_request)(request)
    for name, value in without(
        plain_params(request.params), "top_n", "bias_text", *STEERING
    ).items():
        usual = ("options", name) if api is Api.OLLAMA else (name,)
        body = merge(body, nested(_PATHS.get((api, name), usual), value))
    return body
