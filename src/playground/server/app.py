"""The routes."""

import time
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from playground.server.errors import ApiError, json_response
from playground.server.exchange import CHAT, COMPLETIONS, EMBEDDINGS, Exchange, Service
from playground.server.names import ServedModel

_POSTED = (CHAT, COMPLETIONS, EMBEDDINGS)


def make_app(service: Service) -> Starlette:
    started = int(time.time())

    def describe(served: ServedModel) -> dict[str, Any]:
        owner = served.model.provider
        return {"id": served.name, "object": "model", "created": started, "owned_by": owner}

    async def models(_: Request) -> Response:
        return json_response({"object": "list", "data": [*map(describe, service.models.listed)]})

    async def model(request: Request) -> Response:
        return json_response(describe(service.models.find(request.path_params["name"])))

    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def post(route: str, _: Request) -> Exchange:
        return Exchange(service, route)

    routes = [
        *(Route(f"/v1/{route}", partial(post, route), methods=["POST"]) for route in _POSTED),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refuse, ApiError: _refuse})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    posted = ", ".join(f"/v1/{route}" for route in _POSTED)
    problem = f"There is no {request.method} {request.scope['path'][:100]}."
    status = error.status_code if isinstance(error, HTTPException) else 404
    return ApiError(status, f"{problem} POST to {posted}, or GET /v1/models.").response()
