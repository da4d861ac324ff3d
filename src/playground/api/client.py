"""`Client` and `AsyncClient`."""

import asyncio
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from msgspec import structs

from playground.api.models import Model, Models, listed
from playground.api.options import (
    Check,
    Data,
    DiffOptions,
    EmbedOptions,
    EvalOptions,
    LayersOptions,
    LossOptions,
    Options,
    Pairs,
    ShrinkOptions,
    Unit,
    check_names,
    to_embed,
    to_generate,
    to_score,
)
from playground.api.prompts import Prompt
from playground.api.runner import PendingReply, Runner
from playground.api.stream import AsyncStream, Stream
from playground.client.repeated_sampling import check_samples
from playground.config.loading import load_config
from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.reports.public_reply import Reply
from playground.runs.options import check_name

if TYPE_CHECKING:
    from playground.api.driver import Running
    from playground.api.evaluation import Evaluation
    from playground.api.results import (
        Diff,
        Embeddings,
        Explanation,
        Layers,
        Loss,
        Shrunk,
        Verification,
    )

Result = TypeVar("Result")


class _BaseClient:
    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        history: bool = False,
        sequential: bool = False,
        keep_loaded: float | None = None,
    ) -> None:
        """Read the config, and get ready to make requests. No model is loaded until it is used.

        Args:
            config: The config file. The default is the one that the command line reads.
            history: Whether to save each call to history, from where the app can open it.
            sequential: Whether to run one request at a time, unloading the other local models.
            keep_loaded: How many seconds local models stay loaded after this client has closed.
        """
        read = load_config(None if config is None else Path(config))
        if keep_loaded is not None:
            read = structs.replace(read, keep_loaded=keep_loaded)
        self._runner = Runner(read, history, sequential)
        self._evals: list[Running] = []
        weakref.finalize(self, self._runner.close)  # when it is dropped, or else at exit

    @property
    def last_evaluation(self) -> "Evaluation | None":
        """What came of the latest `eval`, even if it was interrupted, cancelled or raised."""
        return next(filter(None, (call.outcome() for call in reversed(self._evals))), None)

    def _generate(self, model: Model, prompt: Prompt, options: Options) -> PendingReply:
        reply = to_generate(self._resolve(model, options), prompt, options, self._runner.config)
        return self._runner.start(reply, options.get("name") or "")

    def _score(self, model: Model, text: str, prompt: Prompt, options: Options) -> PendingReply:
        reply = to_score(self._resolve(model, options), text, prompt, options, self._runner.config)
        return self._runner.start(reply, options.get("name") or "")

    def _sample(self, model: Model, prompt: Prompt, count: int, options: Options) -> Future[Reply]:
        runner, name = self._runner, options.get("name") or ""
        reply = to_generate(self._resolve(model, options), prompt, options, runner.config)
        return runner.submit(partial(runner.sample, reply, check_samples(count), name))

    def _start(
        self, command: str, model: Models, given: object, options: Mapping[str, object]
    ) -> "Running":
        from playground.api.driver import Running

        running = Running(self._runner, command, listed(model), given, {**options})
        if command == "eval":
            self._evals = [*(each for each in self._evals if each.is_running), running]
        return running

    def _eval(
        self, model: Models | os.PathLike[str], data: Data | None, options: EvalOptions
    ) -> "Running":
        from playground.runs.eval.suite import is_suite

        if isinstance(model, os.PathLike) or is_suite(model):
            return self._start("eval", (), data, {"suite": model, **options})
        return self._start("eval", model, data, options)

    def _embed(
        self, model: Model, texts: str | Iterable[str], options: EmbedOptions
    ) -> "Future[Embeddings]":
        from playground.api.results import Embeddings
        from playground.client.embedding import Embedder

        check_names(options, EmbedOptions.__annotations__)
        runner = self._runner
        placed, request = runner.resolve(model, options), to_embed(texts, options)

        async def embed() -> Embeddings:
            return Embeddings(placed, await Embedder(runner.client, placed, request).run())

        return runner.submit(embed)

    def _steer(self, model: Model, pairs: "Pairs", path: Path, layers: str) -> Future[Path]:
        from playground.importers.data import DataFile
        from playground.runs.layers import vectors

        runner, named = self._runner, self._runner.resolve(model, {})
        vectors.check_vector_path(path, replace=True)
        if isinstance(pairs, str | os.PathLike):
            pairs = vectors.read_pairs(DataFile(os.fspath(pairs)))
        checked = vectors.check_pairs(pairs)

        async def make() -> Path:
            await vectors.make_vector(runner.client, named, checked, path, layers)
            return path

        return runner.submit(make)

    def _resolve(self, model: Model, options: Options) -> ModelRef:
        check_names(options, Options.__annotations__)
        check_name(options.get("name"), saves=self._runner.history is not None)
        return self._runner.resolve(model, options)


class Client(_BaseClient):
    """Generates and scores with any model, and keeps local ones loaded until it is closed.

    A model is named as after -m, and keyword arguments as the flags of `playground run`. A bad
    argument raises `UsageError`. A failure raises `ModelError`, whose `reply` has what had come.
    """

    def generate(
        self,
        model: Model,
        prompt: Prompt = "",
        *,
        samples: int | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Return the model's reply to a prompt, which is text or a list of messages."""
        if samples is not None:
            return _result(self._sample(model, prompt, samples, options))
        return _wait(self._generate(model, prompt, options))

    def stream(self, model: Model, prompt: Prompt = "", **options: Unpack[Options]) -> Stream:
        """Start a reply, and return a stream of its answer's tokens."""
        return Stream(self._generate(model, prompt, options), self)

    def score(
        self, model: Model, text: str = "", prompt: Prompt = "", **options: Unpack[Options]
    ) -> Reply:
        """Return the model's probabilities for `text`, as the reply to `prompt` or alone."""
        return _wait(self._score(model, text, prompt, options))

    def eval(
        self,
        model: Models | os.PathLike[str] = (),
        data: Data | None = None,
        **options: Unpack[EvalOptions],
    ) -> "Evaluation":
        """Run every row of `data` under each model, with the flags of `playground eval`.

        The path of a suite can stand in place of the models, or of the data.
        """
        from playground.api.evaluation import warn_of_tracebacks

        return warn_of_tracebacks(self._eval(model, data, options).wait())

    def why(
        self,
        model: Model,
        prompt: Prompt = "",
        *,
        reply: str | Reply | None = None,
        by: Unit = "sentence",
        exhaustive: bool = False,
        select: str | None = None,
        versus: str | None = None,
        **options: Unpack[Options],
    ) -> "Explanation":
        """Return how much each source of the prompt raised the logprob of a reply."""
        return cast(
            "Explanation",
            self._start(
                "why",
                model,
                prompt,
                dict(
                    options, reply=reply, by=by, exhaustive=exhaustive, select=select, versus=versus
                ),
            ).wait(),
        )

    def shrink(
        self,
        model: Model,
        prompt: Prompt = "",
        *,
        check: Check | Sequence[Check],
        **options: Unpack[ShrinkOptions],
    ) -> "Shrunk":
        """Return the smallest request whose reply still passes `check`, which is `--while`."""
        running = self._start("shrink", model, prompt, {**options, "while": check})
        return cast("Shrunk", running.wait())

    def diff(
        self,
        reference: Model,
        model: Models,
        text: str = "",
        **options: Unpack[DiffOptions],
    ) -> "Diff":
        """Return each model's KL divergence from the reference, over the tokens of a text."""
        return cast("Diff", self._start("diff", [reference, *listed(model)], text, options).wait())

    def verify(
        self,
        reference: Model,
        model: Models,
        prompt: Prompt = "",
        **options: Unpack[Options],
    ) -> "Verification":
        """Return the cause of each model's difference from the reference, if it has any."""
        running = self._start("verify", [reference, *listed(model)], prompt, options)
        return cast("Verification", running.wait())

    def loss(self, model: Models, data: Data, **options: Unpack[LossOptions]) -> "Loss":
        """Return each row's loss under each model, and what is wrong with a training file."""
        return cast("Loss", self._start("loss", model, data, options).wait())

    def layers(
        self, model: Models, prompt: Prompt = "", **options: Unpack[LayersOptions]
    ) -> "Layers":
        """Return how the next token forms in each model's layers, and which states carry it."""
        return cast("Layers", self._start("layers", model, prompt, options).wait())

    def steer(
        self, model: Model, pairs: "Pairs", path: str | os.PathLike[str], layers: int | str = ""
    ) -> Path:
        """Write a control vector made from pairs of contrasting texts, and return its path."""
        return _result(self._steer(model, pairs, Path(path), str(layers)))

    def run(self, command: str, model: Models, given: object = "", **options: object) -> Any:
        """Run any kind by its command, such as "diff". `given` is its text, rows or prompt."""
        return self._start(command, model, given, options).wait()

    def embed(
        self, model: Model, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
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
        model: Model,
        prompt: Prompt = "",
        *,
        samples: int | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Return the model's reply to a prompt, which is text or a list of messages."""
        if samples is not None:
            return await asyncio.wrap_future(self._sample(model, prompt, samples, options))
        return await _await(self._generate(model, prompt, options))

    def stream(self, model: Model, prompt: Prompt = "", **options: Unpack[Options]) -> AsyncStream:
        """Start a reply, and return a stream of its answer's tokens."""
        return AsyncStream(self._generate(model, prompt, options), self)

    async def score(
        self, model: Model, text: str = "", prompt: Prompt = "", **options: Unpack[Options]
    ) -> Reply:
        """Return the model's probabilities for `text`, as the reply to `prompt` or alone."""
        return await _await(self._score(model, text, prompt, options))

    async def eval(
        self,
        model: Models | os.PathLike[str] = (),
        data: Data | None = None,
        **options: Unpack[EvalOptions],
    ) -> "Evaluation":
        """Run every row of `data` under each model, with the flags of `playground eval`.

        The path of a suite can stand in place of the models, or of the data.
        """
        from playground.api.evaluation import warn_of_tracebacks

        return warn_of_tracebacks(await self._eval(model, data, options).result())

    async def why(
        self,
        model: Model,
        prompt: Prompt = "",
        *,
        reply: str | Reply | None = None,
        by: Unit = "sentence",
        exhaustive: bool = False,
        select: str | None = None,
        versus: str | None = None,
        **options: Unpack[Options],
    ) -> "Explanation":
        """Return how much each source of the prompt raised the logprob of a reply."""
        return cast(
            "Explanation",
            await self._start(
                "why",
                model,
                prompt,
                dict(
                    options, reply=reply, by=by, exhaustive=exhaustive, select=select, versus=versus
                ),
            ).result(),
        )

    async def shrink(
        self,
        model: Model,
        prompt: Prompt = "",
        *,
        check: Check | Sequence[Check],
        **options: Unpack[ShrinkOptions],
    ) -> "Shrunk":
        """Return the smallest request whose reply still passes `check`, which is `--while`."""
        running = self._start("shrink", model, prompt, {**options, "while": check})
        return cast("Shrunk", await running.result())

    async def diff(
        self,
        reference: Model,
        model: Models,
        text: str = "",
        **options: Unpack[DiffOptions],
    ) -> "Diff":
        """Return each model's KL divergence from the reference, over the tokens of a text."""
        return cast(
            "Diff", await self._start("diff", [reference, *listed(model)], text, options).result()
        )

    async def verify(
        self,
        reference: Model,
        model: Models,
        prompt: Prompt = "",
        **options: Unpack[Options],
    ) -> "Verification":
        """Return the cause of each model's difference from the reference, if it has any."""
        running = self._start("verify", [reference, *listed(model)], prompt, options)
        return cast("Verification", await running.result())

    async def loss(self, model: Models, data: Data, **options: Unpack[LossOptions]) -> "Loss":
        """Return each row's loss under each model, and what is wrong with a training file."""
        return cast("Loss", await self._start("loss", model, data, options).result())

    async def layers(
        self, model: Models, prompt: Prompt = "", **options: Unpack[LayersOptions]
    ) -> "Layers":
        """Return how the next token forms in each model's layers, and which states carry it."""
        return cast("Layers", await self._start("layers", model, prompt, options).result())

    async def steer(
        self, model: Model, pairs: "Pairs", path: str | os.PathLike[str], layers: int | str = ""
    ) -> Path:
        """Write a control vector made from pairs of contrasting texts, and return its path."""
        return await asyncio.wrap_future(self._steer(model, pairs, Path(path), str(layers)))

    async def run(self, command: str, model: Models, given: object = "", **options: object) -> Any:
        """Run any kind by its command, such as "diff". `given` is its text, rows or prompt."""
        return await self._start(command, model, given, options).result()

    async def embed(
        self, model: Model, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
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


def _wait(pending: PendingReply) -> Reply:
    try:
        pending.done.result()
    finally:
        pending.cancel()  # after Ctrl+C, the model stops and stays loaded
        pending.wait_for_end()
    return pending.result()


async def _await(pending: PendingReply) -> Reply:
    try:
        await asyncio.wrap_future(pending.done)
    finally:
        pending.cancel()
    return pending.result()
