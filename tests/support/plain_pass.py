"""Comparing what the worker's loop gives with plain forward passes of transformers."""

import random
import string
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import torch
import transformers

from playground.core import layers
from playground.core.errors import ModelError
from playground.core.events import ForcedToken, Token, Usage
from playground.core.messages import Message
from playground.core.notices import Notice
from playground.core.request import Continuation, Mode, Request
from playground.providers.local.decoding.generate import decode
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.decoding.score import score, score_batch
from playground.providers.local.interface import never
from playground.providers.local.transformers.loader import TransformersLoader
from playground.providers.local.transformers.shortcuts import Level

TOLERANCE = 2e-3
_TOP = 5


@dataclass
class Comparison:
    errors: dict = field(default_factory=dict)
    """The largest difference in a logprob, by the kind of request."""
    stepped: bool = False
    reused: bool = False
    batched: bool = False
    branched: bool = False
    guessed: bool = False
    fused: bool = False
    saw_ahead: bool = False

    @property
    def worst(self):
        return max(self.errors.values())


class PlainModel:
    """The reference: a new pass over all the tokens, with nothing kept from the one before."""

    def __init__(self, model):
        self.model = model.eval()
        self._is_dynamic = "dynamic" in str(model.config.to_dict())

    def logprobs(self, ids, encoder_ids=()):
        if self._is_dynamic and len(ids) > 1:  # a short text resets dynamic RoPE
            self.logprobs(ids[:1], encoder_ids)
        inputs = {"input_ids": torch.tensor([encoder_ids or ids])}
        if encoder_ids:
            # Asked for a cache, FSMT leaves out its causal mask.
            inputs |= {"decoder_input_ids": torch.tensor([ids]), "use_cache": False}
        with torch.inference_mode():
            return self.model(**inputs).logits[0, -len(ids) :].float().log_softmax(-1)

    def context_effect(self):
        """Return how far the last logprobs move when the tokens before the last are changed."""
        encoder_ids = [9, 8, 7] if self.model.config.is_encoder_decoder else ()
        first, second = (self.logprobs([*range(n, n + 12), 5], encoder_ids)[-1] for n in (10, 40))
        return (first - second).nan_to_num(0).abs().max().item()


def load_plain(name, folder):
    return PlainModel(getattr(transformers, name).from_pretrained(folder, dtype=torch.float32))


@contextmanager
def loaded(name, trust_remote_code=False, dtype="float32", device="cpu"):
    """Load a backend in this process, as a worker does."""
    backend = TransformersLoader(str(name), device, dtype, trust_remote_code).load(lambda _: None)
    try:
        yield backend
    finally:
        backend._inference.__exit__(None, None, None)  # a worker never leaves inference mode


def text_of(length, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


def compare(backend, plain):
    """Score, decode, branch and run panes together, and measure each against `plain`."""
    backend.get_ready_to_write()
    if backend.shortcuts.level >= Level.CHUNKS:
        backend.chunk_size = 128  # so that the long texts take two
    runner = _Runner(backend, plain)
    runner.comparison.fused = backend._fused is not None
    long, short = text_of(140), text_of(9, 1)
    runner.score("", text_of(70, 2) + "<pad>" + text_of(80, 3))
    runner.score(long, text_of(12, 4))
    runner.score("", text_of(65, 5))  # only its last token is past a tiny LongRoPE's original 64
    for prompt in (long, short):
        (first,) = runner.decode("decoding", runner.request(prompt, 4))
        kept = Continuation(first[0].text, (first[0].id,), "x<pad>z")
        runner.decode("branch", runner.request(prompt, 2).continuing(kept))
        follow_up = prompt + first[0].text + "x<pad>z" + text_of(20, 6)
        runner.decode("branch", runner.request(follow_up, 2))
    runner.decode("decoding", runner.request(long, 3, seed=1))  # which is isolated from the rest
    # These cross the window of 24 and the original context of 64, and end at different times.
    panes = [("a", 3), (text_of(10, 7) + "<pad>" + text_of(11, 8), 5), (text_of(62, 9), 5)]
    runner.decode("panes", *(runner.request(*pane) for pane in [*panes, (text_of(90, 10), 2)]))
    # Its first reply is guessed, and a ban makes some of those guesses wrong.
    for prompt in (short, text_of(52, 11)):
        (first,) = runner.decode("", runner.request(prompt, 18))
        again = runner.request(prompt, 18)
        again.params["logit_bias"][first[4].id] = -1e9
        runner.decode("guesses", again)
    runner.decode("guesses", again, runner.request(short, 9), runner.request("b", 9))
    # These share starts of every length, and the longest take several passes.
    backend.pass_size = 20
    prompts = ["a", short, short + "b", short + "bc", long, long + "d"]
    runner.score_batch([(p, text) for p in prompts for text in ("x", "xy", "xz<pad>", "w")])
    runner.decode("panes", *(runner.request(prompt, 2) for prompt in prompts))
    try:
        runner.comparison.errors["layers"] = compare_layers(backend, plain)
    except ModelError as error:
        if "layers cannot be used" not in error.cause:
            raise
    return runner.comparison


def compare_layers(backend, plain):
    """Return the largest error of the lens and of a patch against plain hooks, or raise."""
    own, source = ([5 + (7 * n + shift) % 80 for n in range(30)] for shift in (0, 3))
    source[:9] = own[:9]

    def ask(question):
        return [each for each in backend.answer(question, never) if each]

    (lens,) = ask(layers.ReadLens(layers.Text(own), 7, None))
    # The plain model may have a vision wrapper or PEFT's, unlike ours, so names can differ.
    name = next(n for n, each in backend._model.named_modules() if each is backend.stream.blocks[0])
    path = name.rpartition(".")[0]
    lists = dict(plain.model.named_modules())
    wrapped = (path.replace("model.", "model.language_model.", 1), f"language_model.{path}")
    paths = (start + each for each in (path, *wrapped) for start in ("", "base_model.model."))
    blocks = next(lists[each] for each in paths if each in lists)

    def hooked(ids, block, change, last=None):
        """Change the state that enters a block, and return the target's logprob."""

        def before(_, arguments, named):
            state = arguments[0] if arguments else named["hidden_states"]
            state = change(state) if state.shape[1] == len(ids) else state
            if arguments:
                return (state, *arguments[1:]), named
            return arguments, named | {"hidden_states": state}

        def after(_, arguments, output):
            is_bare = isinstance(output, torch.Tensor)
            if last and (output if is_bare else output[0]).shape[1] == len(ids):
                return last[0] if is_bare else (last[0], *output[1:])
            return None

        with block.register_forward_pre_hook(before, with_kwargs=True):  # noqa: SIM117
            with blocks[-1].register_forward_hook(after):
                return plain.logprobs(ids)[-1, 7].item()

    errors = [abs(lens.layers[-1].logprob - plain.logprobs(own)[-1, 7].item())]
    for at, block in enumerate(blocks):
        kept = []
        projected = hooked(own, block, lambda s: kept.append(s.clone()) or s, kept)  # noqa: B023
        errors.append(abs(lens.layers[at].logprob - projected))
    for length, places in ((30, [29, 9]), (12, [10, 0])):  # outside a window of 24, and inside
        ids, other = own[:length], source[-length:]
        (states,) = ask(layers.ReadStates(layers.Text(other), places))
        for column in ask(layers.Patch(layers.Text(ids), places, states, 7, None)):
            for block, effect in zip(blocks, column.effects, strict=True):
                kept, here = [], (torch.arange(length) == column.place)[:, None]
                hooked(other, block, lambda s: kept.append(s.clone()) or s)  # noqa: B023
                patched = hooked(ids, block, lambda s: torch.where(here, kept[0], s))  # noqa: B023
                errors.append(abs(effect - patched))
    return max(errors)


def run_together(pool, jobs):
    """Give each job its turn, as the worker does, and return the events of each."""
    events, running, steps = [[] for _ in jobs], dict(enumerate(jobs)), {}
    while running:
        answers = dict(zip(steps, pool.step([*steps.values()]), strict=True)) if steps else {}
        steps = {}
        for number, job in list(running.items()):
            try:
                made = job.send(answers.get(number))
            except StopIteration:
                del running[number]
                continue
            if isinstance(made, Step):
                steps[number], made = made, made.events
            events[number] += made
    return events


class _Runner:
    def __init__(self, backend, plain):
        self._backend, self._plain, self._pool = backend, plain, KVCachePool(backend)
        self.comparison = Comparison()
        backend._model.register_forward_pre_hook(self._note_shortcuts, with_kwargs=True)
        unspelt = [token for token in range(backend.size) if not backend.piece(token, False)]
        self._banned = dict.fromkeys([*unspelt, *backend.end_ids], -1e9)

    def request(self, prompt, count, **more):
        banned = {token: bias for token, bias in self._banned.items() if token < self._backend.size}
        params = {"max_tokens": count, "top_n": _TOP, "temperature": 3}
        params |= {"logit_bias": banned, **more}
        return Request("", (Message.of("user", prompt),), Mode.COMPLETION, "", params)

    def score(self, prompt, text):
        if not prompt and self._plain.model.config.is_encoder_decoder:
            prompt = "Go"
        request = self.request(prompt, 1).scoring(text)
        self._check_score(request, *run_together(self._pool, [score(self._pool, request, never)]))

    def score_batch(self, pairs):
        requests = [self.request(prompt, 1).scoring(text) for prompt, text in pairs]
        scored = dict(each for turn in score_batch(self._pool, requests, never) for each in turn)
        for number, request in enumerate(requests):
            self._check_score(request, scored[number])

    def _check_score(self, request, events):
        before, tokens = self._backend.encode(request, True), _tokens(events)
        assert "".join(token.text for token in tokens) == request.text
        ids = [*before.ids, *(token.id for token in tokens)]
        saw_ahead = any(isinstance(e, Notice) and "later tokens" in e.text for e in events)
        self.comparison.saw_ahead |= saw_ahead
        rows = self._plain.logprobs(ids, before.encoder_ids)
        for at, token in list(enumerate(tokens, len(before.ids)))[not before.ids :]:
            if not saw_ahead:
                self._note("scoring", token, rows[at - 1])
            elif at % 8 == 1:
                self._note("scoring", token, self._plain.logprobs(ids[:at], before.encoder_ids)[-1])

    def decode(self, kind, *requests):
        # A request's own seed would keep it out of batches, so the draws are fixed from outside.
        with patch("numpy.random.default_rng", return_value=np.random.default_rng(0)):
            replies = run_together(self._pool, [decode(self._pool, r, never) for r in requests])
        for request, events in zip(requests, replies, strict=True):
            before = self._backend.encode(request, True)
            ids = [*before.ids, *(request.continuation or Continuation()).kept_ids]
            assert len(_tokens(events)) >= request.params["max_tokens"]
            self.comparison.guessed |= any(e.guessed_tokens for e in events if type(e) is Usage)
            for token in _tokens(events) if kind else ():
                self._note(kind, token, self._plain.logprobs(ids, before.encoder_ids)[-1])
                ids.append(token.id)
            if kind == "branch":
                self.comparison.reused |= any(e.cached_tokens for e in events if type(e) is Usage)
        return [_tokens(events) for events in replies]

    def _note(self, kind, token, row):
        ours = torch.tensor([token.logprob, *(other.logprob for other in token.top)])
        theirs = torch.cat([row[token.id][None], row.topk(_TOP).values])
        error = (ours - theirs).abs().nan_to_num(torch.inf).max().item()
        self.comparison.errors[kind] = max(self.comparison.errors.get(kind, 0), error)

    def _note_shortcuts(self, _model, _arguments, inputs):
        ids = inputs.get("decoder_input_ids", inputs.get("input_ids"))
        self.comparison.batched |= len(ids) > 1
        mask = inputs.get("attention_mask")
        probed = vars(self._backend).get("_supports_tree_mask")
        self.comparison.branched |= bool(probed and mask is not None and mask.ndim == 4)
        has_cache = any(inputs.get(name) is not None for name in ("cache", "state"))
        self.comparison.stepped |= has_cache and ids.shape[1] == 1


def _tokens(events):
    found = [event.token if isinstance(event, ForcedToken) else event for event in events]
    return [each for each in found if isinstance(each, Token)]
