"""A pane that replays logged requests to a server that keeps what it gets."""

from playground.core.events import Status
from playground.importers.draft import Draft
from playground.session import drafts
from tests.support.logged import BODIES, read
from tests.support.protocols import PROTOCOLS

WATCHING = ("model", "stream", "stream_options", "logprobs", "top_logprobs", "include", "store")


def answer(name):
    return PROTOCOLS[name].answer("Hi", then=[PROTOCOLS[name].end(False)])


class Rig:
    """One pane, on a server that speaks every protocol."""

    def __init__(self, server, bench):
        self.server, self.bench = server, bench
        for name in (*BODIES, "compatible-completions", "cohere", "ollama"):
            server.script(PROTOCOLS[name].path, answer(name))

    def open(self, provider, logged, model="m", config=None, **params):
        kind = {"compatible": "openai-compatible"}.get(provider, provider)
        providers = {"it": {"kind": kind, "base_url": self.server.url, **(config or {})}}
        self.workbench = self.bench(f"it:{model}", providers=providers)
        request = read(logged)
        drafts.use_settings(self.workbench, request)
        self.workbench.params |= params
        self.draft = Draft.of_logged(request)
        return self.workbench

    async def send(self):
        drafts.send(self.workbench, self.draft)
        return await self.sent()

    async def sent(self):
        """Return the last body that the server got, less what only watches the reply."""
        await self.workbench.wait()
        assert self.reply.status is Status.COMPLETED, self.reply.error
        return unwatched(self.body)

    async def replay(self, *arguments, **options):
        self.open(*arguments, **options)
        return await self.send()

    @property
    def body(self):
        return self.server.posts[-1].body

    @property
    def reply(self):
        return self.workbench.panes[0].reply

    @property
    def notices(self):
        return " ".join(self.reply.notices)


def unwatched(body):
    return {key: value for key, value in body.items() if key not in WATCHING}
