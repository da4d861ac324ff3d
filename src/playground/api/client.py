"""`Client` and `AsyncClient`."""

import asyncio
import os
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from playground.api.eval_options import Data, EvalOptions
from playground.api.options import Options, check_names, to_generate, to_score
from playground.api.prompts import Prompt
from playground.api.reply import Reply
from playground.api.runner import Job, Runner
from playground.api.stream import AsyncStream, Stream
from playground.api.study_options import (
    DiffOptions,
    EmbedOptions,
    Unit,
    to_compare,
    to_embed,
    to_explain,
)
from playground.client.repeated_sampling import check_samples
from playground.config.loading import load_config
from playground.core.errors import UsageError
from playground.core.request import ModelRef

if TYPE_CHECKING:
    from playground.api.eval_call import EvalCall
    from playground.api.evaluation import Evaluation
    from playground.api.study_results import Diff, Embeddings, Explanation

Result = TypeVar("Result")


class _BaseClient:
    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        history: bool = False,
        sequential: bool = False,
    ) -> None:
        """Read the config, and get ready to make requests. No model is loaded until it is used.

        Args:
            config: The config file. The default is the one that the command line reads.
            history: Whether to save each call to history, from where the app can open it.
            sequential: Whether to run one request at a time, unloading the other local models.
        """
        path = None if config is None else Path(config)
        self._runner = Runner(load_config(path), history, sequential)
        self._evals: list[EvalCall] = []
        weakref.finalize(self, self._runner.close)  # when it is dropped, or else at exit

    @property
    def last_evaluation(self) -> "Evaluation | None":
        """What came of the latest `eval`, even if it was interrupted, cancelled or raised."""
        return next(filter(None, (call.outcome() for call in reversed(self._evals))), None)

    def _generate(self, model: str, prompt: Prompt, options: Options) -> Job:
        runner = self._runner
        return runner.start(
            to_generate(self._resolve(model, options), prompt, options, runner.config)
        )

    def _score(self, model: str, text: str, prompt: Prompt, options: Options) -> Job:
        runner = self._runner
        return runner.start(
            to_score(self._resolve(model, options), text, prompt, options, runner.config)
        )

    def _eval(
        self, model: str | Sequence[str], data: Data | None, options: EvalOptions
    ) -> "EvalCall":
        from playground.api.eval_call import EvalCall

        check_names(options, EvalOptions)
        names = [model] if isinstance(model, str) else model
        models = [self._resolve(name, options, EvalOptions) for name in names]
        call = EvalCall(self._runner, models, data, options)
        self._evals = [*(each for each in self._evals if each.is_running), call]
        return call

    def _sample(self, model: str, prompt: Prompt, count: int, options: Options) -> Future[Reply]:
        from playground.api.studies import sample

        reply = to_generate(self._resolve(model, options), prompt, options, self._runner.config)
        return self._runner.submit(partial(sample, self._runner, reply, check_samples(count)))

    def _why(
        self,
        model: str,
        prompt: Prompt,
        reply: str | Reply | None,
        by: Unit,
        exhaustive: bool,
        options: Options,
    ) -> "Future[Explanation]":
        from playground.api.studies import explain

        scorer = self._resolve(model, options)
        subject = to_explain(scorer, reply, prompt, options, self._runner.config)
        return self._runner.submit(partial(explain, self._runner, scorer, subject, by, exhaustive))

    def _diff(
        self, reference: str, model: str | Sequence[str], text: str, options: DiffOptions
    ) -> "Future[Diff]":
        from playground.api.studies import compare

        check_names(options, DiffOptions)
        names = [reference, *([model] if isinstance(model, str) else model)]
        models, request = [self._resolve(name, {}) for name in names], to_compare(text, options)
        return self._runner.submit(
            partial(compare, self._runner, models, request, options.get("window"))
        )

    def _embed(
        self, model: str, texts: str | Iterable[str], options: EmbedOptions
    ) -> "Future[Embeddings]":
        from playground.api.studies import embed

        check_names(options, EmbedOptions)
        placed = self._resolve(
            model, Options(device=options.get("device"), dtype=options.get("dtype"))
        )
        return self._runner.submit(partial(embed, self._runner, placed, to_embed(texts, options)))

    def _resolve(self, model: str, options: Options, kind: type = Options) -> ModelRef:
        check_names(options, kind)
        if not isinstance(model, str):
            raise TypeError(f'A model is named by text, such as "demo:trigram", not by {model!r}.')
        registry = self._runner.client.registry
        placement = {"device": options.get("device"), "dtype": options.get("dtype")}
        return registry.placed(registry.resolve(model), **{k: v for k, v in placement.items() if v})


class Client(_BaseClient):
    """Generates and scores with any model, and keeps local ones loaded until it is closed.

    A model is named as after -m, and keyword arguments as the flags of `playground run`. A bad
    argument raises `UsageError`. A failure raises `ModelError`, whose `reply` has what had come.
    """

    def generate(
        self,
        model: str,
        prompt: Prompt = "",
        *,
        samples: int | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Return the model's reply to a prompt, which is text or a list of messages."""
        if samples is not None:
            return _result(self._sample(model, prompt, samples, options))
        return _wait(self._generate(model, prompt, options))

    def stream(self, model: str, prompt: Prompt = "", **options: Unpack[Options]) -> Stream:
        """Start a reply, and return a stream of its answer's tokens."""
        return Stream(self._generate(model, prompt, options), self)

    def score(
        self, model: str, text: str = "", prompt: Prompt = "", **options: Unpack[Options]
    ) -> Reply:
        """Return the model's probabilities for `text`, as the reply to `prompt` or alone."""
        return _wait(self._score(model, text, prompt, options))

    def eval(
        self,
        model: str | Sequence[str] = (),
        data: Data | None = None,
        **options: Unpack[EvalOptions],
    ) -> "Evaluation":
        """Run every row of `data` under each model, with the flags of `playground eval`."""
        return self._eval(model, data, options).wait()

    def why(
        self,
        model: str,
        prompt: Prompt = "",
        *,
        reply: str | Reply | None = None,
        by: Unit = "sentence",
        exhaustive: bool = False,
        **options: Unpack[Options],
    ) -> "Explanation":
        """Return how much each source of the prompt raised the logprob of a reply."""
        return _result(self._why(model, prompt, reply, by, exhaustive, options))

    def diff(
        self,
        reference: str,
        model: str | Sequence[str],
        text: str = "",
        **options: Unpack[DiffOptions],
    ) -> "Diff":
        """Return each model's KL divergence from the reference, over the tokens of a text."""
        return _result(self._diff(reference, model, text, options))

    def embed(
        self, model: str, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
    ) -> "Embeddings":
        """Return the model's embedding of each text."""
        return _result(self._embed(model, texts, options))

    def close(self) -> None:
        """Cancel any call that is running, and unload the models."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """A `Client` whose methods are awaited. Cancelling the task cancels its request."""

    async def generate(
        self,
        model: str,
        prompt: Prompt = "",
        *,
        samples: int | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Return the model's reply to a prompt, which is text or a list of messages."""
        if samples is not None:
            return await asyncio.wrap_future(self._sample(model, prompt, samples, options))
        return await _await(self._generate(model, prompt, options))

    def stream(self, model: str, prompt: Prompt = "", **options: Unpack[Options]) -> AsyncStream:
        """Start a reply, and return a stream of its answer's tokens."""
        return AsyncStream(self._generate(model, prompt, options), self)

    async def score(
        self, model: str, text: str = "", prompt: Prompt = "", **options: Unpack[Options]
    ) -> Reply:
        """Return the model's probabilities for `text`, as the reply to `prompt` or alone."""
        return await _await(self._score(model, text, prompt, options))

    async def eval(
        self,
        model: str | Sequence[str] = (),
        data: Data | None = None,
        **options: Unpack[EvalOptions],
    ) -> "Evaluation":
        """Run every row of `data` under each model, with the flags of `playground eval`."""
        return await self._eval(model, data, options).result()

    async def why(
        self,
        model: str,
        prompt: Prompt = "",
        *,
        reply: str | Reply | None = None,
        by: Unit = "sentence",
        exhaustive: bool = False,
        **options: Unpack[Options],
    ) -> "Explanation":
        """Return how much each source of the prompt raised the logprob of a reply."""
        return await asyncio.wrap_future(self._why(model, prompt, reply, by, exhaustive, options))

    async def diff(
        self,
        reference: str,
        model: str | Sequence[str],
        text: str = "",
        **options: Unpack[DiffOptions],
    ) -> "Diff":
        """Return each model's KL divergence from the reference, over the tokens of a text."""
        return await asyncio.wrap_future(self._diff(reference, model, text, options))

    async def embed(
        self, model: str, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
    ) -> "Embeddings":
        """Return the model's embedding of each text."""
        return await asyncio.wrap_future(self._embed(model, texts, options))

    async def aclose(self) -> None:
        """Cancel any call that is running, and unload the models."""
        await asyncio.to_thread(self._runner.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _result(running: Future[Result]) -> Result:
    try:
        return running.result()
    except CancelledError:
        raise UsageError("The client was closed before this call ended.") from None
    finally:
        running.cancel()  # after Ctrl+C


def _wait(job: Job) -> Reply:
    try:
        job.done.result()
    finally:
        job.cancel()  # after Ctrl+C, the model stops and stays loaded
    return job.result()


async def _await(job: Job) -> Reply:
    try:
        await asyncio.wrap_future(job.done)
    finally:
        job.cancel()
    return job.result()
