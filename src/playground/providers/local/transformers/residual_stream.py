"""Reads and changes the states between a model's blocks. Nothing is specific to an architecture.

The model's own code does all the arithmetic. To project a state, the model is run with its blocks
skipped, so that its final norm, its scaling and its soft cap are whatever it has.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from playground.core.errors import ErrorKind, ModelError
from playground.providers.control_vectors import Row, Steering

Change: TypeAlias = Callable[[Tensor], Tensor | None]
Run: TypeAlias = Callable[[Sequence[int]], Tensor]
"""Reads some ids afresh, and returns the logits after each."""
_PROBE = [5, 6, 7, 8, 9]


def not_shown(why: str) -> ModelError:
    return ModelError(ErrorKind.INVALID_REQUEST, f"This model's layers cannot be used: {why}.")


class ResidualStream:
    def __init__(self, model: Any, run: Run) -> None:
        """Find the blocks by watching one pass, or raise `ModelError`."""
        if model.config.is_encoder_decoder:
            raise not_shown("it has an encoder")
        self._run = run
        lists = [each for each in model.modules() if isinstance(each, torch.nn.ModuleList) and each]
        calls: list[tuple[Any, Any, Any]] = []

        def note(block: Any, arguments: Any, named: Any, output: Any) -> None:
            calls.append((block, arguments[0] if arguments else named.get("hidden_states"), output))

        with ExitStack() as hooks:
            for block in {block for each in lists for block in each}:
                hooks.enter_context(block.register_forward_hook(note, with_kwargs=True))
            run(_PROBE)
        # The outermost list whose members were each called once, in order, is the stack.
        called = ([call for call in calls if call[0] in {*each}] for each in lists)
        stack = next((c for c, own in zip(called, lists, strict=True) if _ran(own, c)), None)
        if not stack:
            raise not_shown("it has no stack of blocks that each run once")
        self.blocks = [block for block, _, _ in stack]
        self._rests = [None if isinstance(out, Tensor) else [*out][1:] for _, _, out in stack]
        states = [each for _, given, out in stack for each in (given, _state_in(out))]
        self.width = int(states[-1].shape[-1])
        shape = (1, len(_PROBE), self.width)
        if not all(isinstance(each, Tensor) and each.shape == shape for each in states):
            raise not_shown("it does not pass one state for each token from block to block")

    @contextmanager
    def entering(self, block: int, change: Change, first: bool = False) -> Iterator[None]:
        """Show `change` the state that enters a block. Anything that it returns replaces that."""

        def hook(_: Any, arguments: Any, named: Any) -> Any:
            state = change(arguments[0] if arguments else named["hidden_states"])
            if state is None:
                return None
            if arguments:
                return (state, *arguments[1:]), named
            return arguments, named | {"hidden_states": state}

        with self.blocks[block].register_forward_pre_hook(hook, prepend=first, with_kwargs=True):
            yield

    @contextmanager
    def leaving(self, block: int, change: Change, first: bool = False) -> Iterator[None]:
        def hook(_: Any, arguments: Any, output: Any) -> Any:
            state = change(_state_in(output))
            if state is None or isinstance(output, Tensor):
                return state
            return state, *output[1:]

        with self.blocks[block].register_forward_hook(hook, prepend=first):
            yield

    @contextmanager
    def skipping(self, count: int) -> Iterator[None]:
        """Have the first blocks pass their state on as it is."""

        def pass_on(rest: Any, *arguments: Any, **named: Any) -> Any:
            state = arguments[0] if arguments else named["hidden_states"]
            return state if rest is None else (state, *rest)

        own = [(block, vars(block).get("forward")) for block in self.blocks[:count]]
        try:
            for (block, _), rest in zip(own, self._rests, strict=False):
                block.forward = partial(pass_on, rest)
            yield
        finally:
            for block, forward in own:
                del block.forward
                if forward:  # accelerate's
                    block.forward = forward

    @contextmanager
    def steered(self, steering: Steering | None, start: int = 0) -> Iterator[None]:
        """Steer passes that begin at the place `start`."""
        with ExitStack() as hooks:
            if steering:
                steering.check_fits(len(self.blocks), self.width)
                for block, row in steering.after.items():
                    hooks.enter_context(self.leaving(block, partial(_added, row, None), True))
                for layer, place, _, row in steering.patches:
                    add = partial(_added, row, place - start)
                    hooks.enter_context(self.entering(layer, add, True))
            yield

    @contextmanager
    def recording(self, places: Sequence[int] | slice, length: int) -> Iterator[list[Tensor]]:
        """Give a list that a pass of some length fills with each layer's states at some places."""
        states: list[Tensor] = []

        def keep(state: Tensor) -> None:
            # A model with dynamic RoPE first reads one token, to reset that.
            states.append(state[0, places if state.shape[1] == length else slice(0)].clone())

        with ExitStack() as hooks:
            for block in range(len(self.blocks)):
                hooks.enter_context(self.entering(block, keep))
            hooks.enter_context(self.leaving(-1, keep))
            yield states

    def project(self, states: Tensor) -> Tensor:
        """Return the logits that the model would give if each row were its last state."""

        def replace(own: Tensor) -> Tensor:
            return states[None].to(own)

        with self.skipping(len(self.blocks)), self.leaving(-1, replace):
            return self._run([_PROBE[0]] * len(states))


def _ran(blocks: Any, calls: Sequence[tuple[Any, Any, Any]]) -> bool:
    gives_states = all(isinstance(_state_in(output), Tensor) for _, _, output in calls)
    return gives_states and [block for block, _, _ in calls] == [*blocks]


def _state_in(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output


def _added(row: Row, place: int | None, state: Tensor) -> Tensor:
    change = torch.from_numpy(row).to(state)
    if place is None:
        return state + change
    if 0 <= place < state.shape[1]:
        state = state.clone()
        state[:, place] += change
    return state
