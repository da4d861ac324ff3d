"""Local models, run in the app. Their times are read back from its history."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache as once
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

import playground
from benchmarks.rig import WORDS, command, ms
from tests.support.bench import SMOL
from tests.support.gguf_file import write_gguf

PROMPT, ROUNDS, TYPING_S = "Once upon a time", 5, 10
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def gguf(rig):
    path, count = q8_gguf(rig), 200
    with (
        _peer(rig, "llama", path, PROMPT, count, "") as bare,
        _peer(rig, "llama", path, PROMPT, count // 4, 10) as with_logprobs,
        _app(rig, [f"llama:{path}"], count) as app,
    ):
        own, fast, slow = medians(lambda: _rate(app), bare, with_logprobs)
    yield (
        "GGUF with top 10",
        f"{own:.0f} tokens/s ({own / fast:.2f}×; {own / slow:.1f}×)",
        f"llama-cpp-python: {fast:.0f} without; {slow:.0f} with",
        "0.85×; 4×",
        own >= 0.85 * fast and own >= 4 * slow,
    )


def transformers(rig):
    for provider, dtype, target in (("transformers", "float32", 2), ("half", "bfloat16", 1.1)):
        with (
            _peer(rig, "transformers", folder_of(SMOL), PROMPT, 64, dtype) as generate,
            _app(rig, [f"{provider}:{SMOL}"], 64) as app,
        ):
            own, theirs = medians(lambda app=app: _rate(app), generate)
        figure, beside = f"{own:.1f} tokens/s ({own / theirs:.2f}×)", f"`generate` {theirs:.1f}"
        yield (
            f"transformers with top 10, {dtype}",
            figure,
            beside,
            f"{target}×",
            own >= target * theirs,
        )


def schema(rig):
    """The schema's list cannot end before max tokens, so both replies are as long."""
    ship = {"name": {"type": "string", "maxLength": 30}, "crew": {"type": "integer"}}
    items = {"type": "object", "properties": ship, "required": [*ship]}
    (path := rig.folder / "ships.json").write_text(
        json.dumps({"type": "array", "items": items, "minItems": 50})
    )
    folder_of(SMOL)
    for name, model, count in (
        ("transformers", f"transformers:{SMOL}", 64),
        ("GGUF", f"llama:{q8_gguf(rig)}", 200),
    ):
        with (
            _app(rig, [model], count, more=["--schema", str(path)]) as held,
            _app(rig, [model], count) as free,
        ):
            own, plain = medians(lambda app=held: _rate(app), lambda app=free: _rate(app))
        figure, beside = f"{own:.1f} tokens/s ({own / plain:.2f}×)", f"without {plain:.1f}"
        yield f"Under a schema, {name}", figure, beside, "0.9×", own >= 0.9 * plain


def batch(rig):
    folder_of(SMOL)
    gain, figures = _together_and_in_turn(rig, [f"transformers:{SMOL}"] * 4, 48)
    yield "Four panes on one transformers model", *figures, "1.6×", gain >= 1.6


def gguf_batch(rig):
    model = f"llama:{q8_gguf(rig)}"
    for count, target in ((4, 1.5), (8, 2)):
        gain, figures = _together_and_in_turn(rig, [model] * count, 64, rounds=3)
        yield f"{count} panes on one GGUF", *figures, f"{target}×", gain >= target
    sizes = []
    for count in (32, 1):
        with _app(rig, [model] * count, 48) as app:
            sizes.append(app.memory_mb())
    figure, beside = f"{sizes[0]:.0f} MB", f"one pane: {sizes[1]:.0f} MB"
    yield "… memory with 32 panes", figure, beside, "800 MB", sizes[0] < 800


def scoring(rig):
    text, model = " ".join(WORDS[n * 5 % len(WORDS)] for n in range(4200)), folder_of(SMOL)
    with _peer(rig, "forward", model, text) as bare, playground.Client(rig.empty_config) as client:

        def rate():
            began = time.perf_counter()
            count = len(client.score(f"transformers:{model}", text).tokens)
            return count / (time.perf_counter() - began)

        client.score(f"transformers:{model}", "Hi there")  # loads the model
        own, theirs = medians(rate, bare, rounds=3)
    figure, beside = f"{own:.0f} tokens/s ({own / theirs:.2f}×)", f"one forward pass {theirs:.0f}"
    yield "Scoring 4,200 tokens, transformers", figure, beside, "0.9×", own >= 0.9 * theirs


def first_token(rig):
    times, flags = [], ["--max-tokens", "1", "--temperature", "0"]
    for _ in range(3):
        with rig.playground(f"transformers:{folder_of(SMOL)}", flags=flags) as app:
            taken = []
            for prompt in ("Why is the sky blue?", "Why is the sea salt?"):
                app.type(f"\x0c{prompt}")
                app.pause(TYPING_S)
                taken.append(app.answer_s("\r", "1 tok"))
            times.append(taken)
    first, warm = map(median, zip(*times, strict=True))
    figure, beside = f"{ms(first)} ({first / warm:.2f}×)", f"the next prompt: {ms(warm)}"
    yield f"First token, after {TYPING_S} s of typing", figure, beside, "1.2×", first <= 1.2 * warm


def two_models(rig):
    for name in (SMOL, LARGER):
        folder_of(name)
    for what, other in (("360M", f"transformers:{LARGER}"), ("a GGUF", f"llama:{q8_gguf(rig)}")):
        gain, figures = _together_and_in_turn(rig, [f"transformers:{SMOL}", other], 48)
        yield f"Two models at once: 135M and {what}", *figures, "1×", gain >= 1


def cache(rig):
    text = " ".join(WORDS[n * 5 % len(WORDS)] for n in range(1000))
    for name, model in (
        ("transformers", f"transformers:{SMOL}"),
        ("GGUF", f"llama:{q8_gguf(rig)}"),
    ):
        with _app(rig, [model], 8, mode="chat") as app:

            def first_token_s(keys):
                return _run(app, keys)[0]["timing"]["ttft_s"]

            times = []
            for number in range(3):
                app.type(f"\x0c\x1b[200~{number}. {text}\x1b[201~")
                app.pause(0.5)
                afresh, following = first_token_s("\r"), first_token_s("Go on.\r")
                app.type("\t\x1b[D\x1b[D\x1b[Db")
                app.pause(0.5)
                times.append((afresh, following, first_token_s("\r")))
        afresh, following, branching = map(median, zip(*times, strict=True))
        for what, own in (("Follow up", following), ("Branch", branching)):
            figure, beside = (
                f"{own:.2f} s ({afresh / own:.0f}×)",
                f"without the cache {afresh:.2f} s",
            )
            yield f"{what} after 1,000 tokens, {name}", figure, beside, "10×", afresh >= 10 * own


@once
def folder_of(name):
    disable_progress_bars()
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def q8_gguf(rig):
    if not (path := rig.folder / "smol-q8.gguf").exists():
        write_gguf(folder_of(SMOL), path)
    return path


@contextmanager
def _peer(rig, *arguments):
    line = [sys.executable, Path(__file__).with_name("peers_local.py"), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(line, env=rig.home(), text=True, **pipes) as process:

        def rate():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        rate()
        yield rate


@contextmanager
def _app(rig, models, count, mode="completion", more=()):
    flags = ["--mode", mode, "--temperature", "0", "--max-tokens", str(count), *more]
    with rig.playground(
        *models, flags=[*flags, "--logit-bias", "2=-100", "--logit-bias", "0=-100"]
    ) as app:
        _run(app, f"{PROMPT}\r", len(models))  # loads them
        yield app


def _run(app, keys, replies=1):
    """The results that these keys bring."""
    app.answer_s(keys, "× ")
    while True:
        while app.read(1.5):  # a running pane's clock ticks, unless it is loading
            pass
        results = json.loads(command(app.env, "export"))["results"]
        latest = sorted(results, key=lambda result: result["request"]["created"])[-replies:]
        if all(result["status"] == "completed" for result in latest):
            return latest
        assert not any(result["error"] for result in latest), latest


def _rate(app):
    return _run(app, "\x12")[0]["timing"]["tokens_per_s"]


def _span_s(results):
    """From the request to the last token of any."""
    return max(
        r["timing"]["ttft_s"] + (r["usage"]["completion_tokens"] - 1) / r["timing"]["tokens_per_s"]
        for r in results
    )


def _together_and_in_turn(rig, models, count, rounds=ROUNDS):
    with _app(rig, models, count) as app:
        app.type("\t")
        together, in_turn = medians(
            lambda: _span_s(_run(app, "\x12", len(models))),
            lambda: sum(_span_s(_run(app, f"{n}r")) for n in range(1, len(models) + 1)),
            rounds=rounds,
        )
    gain = in_turn / together
    return gain, (f"{together:.1f} s ({gain:.2f}×)", f"in turn {in_turn:.1f} s")


def medians(*measures, rounds=ROUNDS):
    """They take turns, so that a slow spell of the machine falls on all alike."""
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [median(each) for each in zip(*taken, strict=True)]
