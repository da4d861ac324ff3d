"""The interface, against a scripted server."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.rig import SIZE, ms, p95

# No reply has these, so the first sight of one is the echo of its key.
RARE = [chr(code) for code in range(0x410, 0x450)]
SPIN = "while True: pass"


def launch(rig):
    times = {rig.playground: [], rig.elia: []}
    for _ in range(10):
        for start, taken in times.items():
            with start() as program:
                taken.append(program.launch_s)
    own, elia = (median(taken[1:]) for taken in times.values())  # the first compiles bytecode
    figure = f"{own:.2f} s ({own / elia:.2f}×)"
    yield "Launch to a usable screen", figure, f"elia {elia:.2f} s", "0.6×", own <= 0.6 * elia


def cpu_per_token(rig):
    own, oterm = (_cost_s(rig, start, 2000, 1000)[0] for start in (rig.playground, rig.oterm))
    yield (
        "CPU per token, one pane at 1,000 tokens/s",
        f"{ms(own)} (1/{oterm / own:.0f})",
        f"oterm {ms(oterm)}",
        "1/10",
        own <= oterm / 10,
    )


def under_load(rig):
    oterm, models = _oterm_typing_s(rig), [f"m{number}" for number in range(8)]
    with rig.playground(*(f"lab:{model}" for model in models)) as program:
        typing, lag = _typing_and_lag_s(rig, program, models, 500)
        for model in models:
            rig.flow(10**6, 500, model, paragraphs=False)  # so that every row has a token
        program.type("\x12")
        program.pause(2)
        hover, cancel = p95(_hovering(program)), p95(_cancelling(rig, program, models))
    yield "8 panes × 500 tokens/s: last token painted", ms(lag), "", "300 ms", lag <= 0.3
    figure, beside = f"{ms(typing)} (1/{oterm / typing:.1f})", f"oterm, one pane: {ms(oterm)}"
    yield "… key to paint, p95", figure, beside, "1/3", typing <= oterm / 3
    yield "… hover to inspector, p95", ms(hover), "", "100 ms", hover <= 0.1
    yield "… cancel to closed socket, p95", ms(cancel), "", "100 ms", cancel <= 0.1


def under_more_load(rig):
    def measure(panes, rate):
        oterm, models = _oterm_typing_s(rig), [f"m{number}" for number in range(panes)]
        with rig.playground(*(f"lab:{model}" for model in models)) as program:
            typing, lag = _typing_and_lag_s(rig, program, models, rate)
        figure, beside = f"{ms(typing)} (1/{oterm / typing:.1f})", f"oterm, one pane: {ms(oterm)}"
        return lag, (figure, beside, "1/3", typing <= oterm / 3)

    lag, keys = measure(16, 1000)
    yield "16 panes × 1,000 tokens/s: last token painted", ms(lag), "", "300 ms", lag <= 0.3
    yield "… key to paint, p95", *keys
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN])).kill)
        keys = measure(8, 500)[1]
    yield "8 panes × 500, every core busy: key to paint, p95", *keys


def long_reply(rig):
    short, _ = _cost_s(rig, rig.playground, 10_000, 2500)
    times = {}

    def handle(program):
        program.type("\t")
        program.pause(0.3)
        times["page"] = p95([_repaint_s(program, program.type, "\x1b[5~") for _ in range(20)])
        widths = [SIZE[0] - 1 - number for number in range(10)]
        times["resize"] = max(_repaint_s(program, program.resize, w, SIZE[1]) for w in widths)

    long, growth = _cost_s(rig, rig.playground, 100_000, 2500, handle)
    figure, beside = f"{ms(long)} ({long / short:.2f}×)", f"10,000 tokens: {ms(short)}"
    yield "100,000 tokens: CPU per token", figure, beside, "1.2×", long <= 1.2 * short
    yield "… more memory", f"{growth:.0f} MB", "", "60 MB", growth <= 60
    figure = f"{ms(times['page'])}; {ms(times['resize'])}"
    fluid = times["page"] <= 0.1 and times["resize"] <= 0.25
    yield "… page up, p95; resize, slowest", figure, "", "100 ms; 250 ms", fluid


def idle(rig):
    with rig.playground() as program:
        _warm(rig, program)
        before = program.cpu_s()
        program.pause(15)
        share = (program.cpu_s() - before) / 15
    yield "Idle", f"{share:.1%} of a core", "", "1%", share < 0.01


def _oterm_typing_s(rig):
    with rig.oterm() as program:
        _warm(rig, program)
        rig.flow(5000, 500)
        return p95(_typing(program))


def _typing_and_lag_s(rig, program, models, rate):
    _warm(rig, program, models)
    flows = [rig.flow(10 * rate, rate, model) for model in models]
    typing = p95(_typing(program))
    since = len(program.output)
    program.wait_until(lambda: all(hasattr(flow, "due") for flow in flows))
    return typing, _all_ended(program, len(models), since) - max(flow.due for flow in flows)


def _warm(rig, program, models=("m",)):
    """A first reply, so that imports and connecting are not counted."""
    for model in models:
        rig.flow(20, 1000, model)
    program.pause(1)
    program.ask()
    program.pause(1.5)


def _cost_s(rig, start, count, rate, then=lambda _: None):
    """CPU seconds per token, and the growth in megabytes."""
    with start() as program:
        _warm(rig, program)
        rig.flow(count, rate).last = "FINALE"
        program.type("Hi")
        program.pause(0.5)
        cpu, memory = program.cpu_s(), program.memory_mb()
        program.answer_s("\r", "FINALE")
        program.pause(1)  # history's last write counts too
        cost = (program.cpu_s() - cpu) / count, program.memory_mb() - memory
        then(program)
    return cost


def _typing(program):
    program.type("Hi")
    program.pause(0.3)
    program.type("\r")
    program.pause(1)
    taken, end = [], time.monotonic() + 8
    for key in RARE:
        if time.monotonic() < end or len(taken) < 2:
            taken.append(program.answer_s(key, key))
            program.pause(0.1)
    return taken


def _all_ended(program, panes, since):
    """When the last pane's title changes, which is painted with its last token."""
    while program.output.count("✓ stop".encode(), since) < panes:
        program.read()
    return time.monotonic()


def _hovering(program):
    taken = []
    for number in range(40):
        since, began = len(program.output), time.monotonic()
        program.point(4, 5 + number % 8)
        taken.append(program.written("all others", since) - began)
        program.point(0, 0)
        program.pause(0.25)
    return taken


def _cancelling(rig, program, models):
    taken = []
    program.type("\t")
    for number in range(24):
        place = number % len(models)
        program.type(str(place + 1))
        program.pause(0.3)
        seen = [post for post in rig.server.posts if post.body["model"] == models[place]][-1]
        began = time.monotonic()
        program.type("x")
        while not seen.closed.is_set():
            program.read(0.001)
        taken.append(time.monotonic() - began)
        program.type("r")
    return taken


def _repaint_s(program, act, *arguments):
    """Until the last byte that it brings."""
    began = last = time.monotonic()
    act(*arguments)
    while program.read(0.4):
        last = time.monotonic()
    return last - began
