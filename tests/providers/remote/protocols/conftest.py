import pytest

from tests.support.protocols import PROTOCOLS
from tests.support.server import Answer


@pytest.fixture
def serve(server, python_client):
    """Scripts a protocol's answer, and gives a client that knows the server as `it`."""

    def serve(name, events=(), **config):
        protocol = PROTOCOLS[name]
        body = [protocol.start, *events, protocol.end(False)]
        server.script(protocol.path, Answer(body, headers={"Content-Type": protocol.content_type}))
        table = {"kind": protocol.kind, "base_url": server.url, **protocol.config, **config}
        return python_client(it=table)

    return serve
