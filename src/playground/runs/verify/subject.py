"""The two models that a stage compares, and the place for what it finds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Inspector, Rendering, Tokenization
from playground.core.messages import Message
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef, Request
from playground.runs.verify.record import Exhibit, Finding, Stage, StageResult, Verified
from playground.wire.chat.requests import write_request
from playground.wire.json_text import dumps, without

REFUSALS = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_LENGTH)
"""The errors that are about a probe. Any other means that the model has failed."""


class CannotCheckError(Exception):
    """A stage cannot be checked any further. The message says why."""


class Subject:
    """One loaded model."""

    def __init__(
        self, client: ModelClient, model: ModelRef, inspector: Inspector, able: Capabilities
    ) -> None:
        self.model, self.inspector, self.facts = model, inspector, inspector.facts
        self.runtime, self.capabilities = inspector.facts.runtime, able
        self._client = client
        self._tokens: dict[str, Tokenization] = {}

    @property
    def bos(self) -> str:
        return self.facts.bos.data.decode(errors="replace") if self.facts.bos else ""

    async def render(self, request: Request) -> Rendering:
        return await self.inspector.render(replace(request, model=self.model.name))

    async def tokenize(self, text: str) -> Tokenization:
        if text not in self._tokens:
            self._tokens[text] = await self.inspector.tokenize(text)
        return self._tokens[text]

    async def ask(self, request: Request) -> Reply:
        """Return the reply to a request, or raise its error."""
        reply = Reply(self.model, replace(request, model=self.model.name, may_be_split=False))
        if error := (await self._client.start(reply).wait()).error:
            raise error
        return reply

    async def complete(self, text: str, params: Params) -> Reply:
        """Return the continuation of a rendered prompt, with those `params` that it takes."""
        if self.facts.opening and not self.runtime.is_local:
            text = text.removeprefix(self.bos)
        taken = params.copy()
        for name in params.keys() - self.capabilities.params.keys():
            del taken[name]  # type: ignore[misc]
        return await self.ask(completion(text, taken))


def completion(text: str, params: Params | None = None) -> Request:
    return Request("", (Message.of("user", text),), Mode.COMPLETION, params=params or {})


@dataclass
class Pair:
    reference: Subject
    model: Subject
    own: Request | None
    """The user's own request, if there is one."""
    params: Params
    """What the user's requests to the model set, and so do not leave to its defaults."""
    verified: Verified
    on_progress: Callable[[float], None]
    """Takes how much of the current stage is done."""
    result: StageResult
    """What the current stage has found."""

    @property
    def it(self) -> str:
        """The model's name in a sentence."""
        return self.model.runtime.value

    @property
    def original(self) -> str:
        """The reference's name in a sentence."""
        is_alike = self.reference.runtime is self.model.runtime
        return "the reference" if is_alike else self.reference.runtime.value

    def find(self, message: str, *evidence: Exhibit, request: Request | None = None) -> None:
        body = ""
        with suppress(ModelError):  # not every request can be put in that protocol
            if request:
                written = write_request(replace(request, model=self.model.model.name))
                body = dumps(
                    without(written, "stream", "stream_options", "logprobs", "top_logprobs")
                )
        self.result.findings.append(
            Finding(self.result.stage, sentence(message), [*evidence], body)
        )

    def note(self, text: str) -> None:
        self.result.notes.append(sentence(text))

    def demote(self, words: str) -> None:
        """Turn the earlier findings with these words into notes, since their cause is now known."""
        for result in self.verified.results:
            result.notes += (each.message for each in result.findings if words in each.message)
            result.findings = [each for each in result.findings if words not in each.message]

    def has_found(self, *stages: Stage) -> bool:
        return any(each.findings and each.stage in stages for each in self.verified.results)

    async def prompt(self, request: Request) -> str:
        """Return a chat as the reference renders it, so that both models get the same text."""
        for subject in (self.reference, self.model):
            if (text := (await subject.render(request)).text) is not None:
                return text
        return "\n\n".join(filter(None, [*(m.text for m in request.messages), request.prefill]))


def sentence(text: str) -> str:
    """Return a text with a capital, unless it begins with a name that has none."""
    return text if text.startswith(("llama", "vLLM")) else text[:1].upper() + text[1:]
