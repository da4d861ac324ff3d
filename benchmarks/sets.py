"""Prompt sets: beside lm-evaluation-harness, against a scripted server, and at 50,000 rows."""

import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from statistics import median

import playground
from benchmarks.local import folder_of
from benchmarks.rig import command, ms, p95, peak_mb, python_with, slow_server
from playground.runs.eval.runner import DEFAULT_JOBS
from tests.support.bench import SMOL
from tests.support.server import chat_answer
from tests.support.sets import numbers, write_rows

BATCH_SIZES, ROWS = (4, 8, 16), 100
FEW_SHOT_ROWS, SHOTS = 25, 5
CHOICES = {
    "prompt": "{{ query|trim }}\nAnswer:",
    "choices": "choices",
    "expect_index": "{{ gold }}",
}
LAST_WORD = {"prompt": "{{ text.rpartition(' ')[0] }}", "target": " {{ text.rpartition(' ')[2] }}"}


def harness(rig):
    """Each file of --data has `query`, `choices` and `gold`, or else `text`, as LAMBADA does."""
    model = folder_of(SMOL)
    for path in rig.data:
        with path.open(encoding="utf-8") as file:
            rows = [json.loads(line) for line in islice(file, ROWS)]
        task, target = (LAST_WORD, 1.2) if "text" in rows[0] else (CHOICES, 2)
        own, (theirs, size), gap = _beside_the_harness(rig, model, rows, task)
        figure, beside = (
            f"{own:.1f} s ({theirs / own:.2f}×)",
            f"lm-eval, batch {size}: {theirs:.1f} s",
        )
        yield (
            f"{len(rows)} rows of {path.name}",
            figure,
            beside,
            f"{target}×",
            theirs >= target * own,
        )
        yield "… largest gap in a logprob", f"{gap:.4f}", "", "0.01", gap <= 0.01


def few_shot(rig):
    """Five examples, which are the rows after those that are scored, in the files of choices."""
    for path in rig.data:
        with path.open(encoding="utf-8") as file:
            rows = [json.loads(line) for line in islice(file, FEW_SHOT_ROWS + SHOTS)]
        if "text" in rows[0]:
            continue
        rows, shots = rows[:-SHOTS], rows[-SHOTS:]
        task = CHOICES | {"examples": write_rows(rig.folder / "shots.jsonl", shots)}
        before = "".join("".join(_pairs(shot)[shot["gold"]]) + "\n\n" for shot in shots)
        own, (theirs, size), gap = _beside_the_harness(rig, folder_of(SMOL), rows, task, before)
        name = f"{len(rows)} rows of {path.name}, {SHOTS} examples"
        figure = f"{own:.1f} s ({theirs / own:.1f}×)"
        yield name, figure, f"lm-eval, batch {size}: {theirs:.1f} s", "2×", theirs >= 2 * own
        yield "… largest gap in a logprob", f"{gap:.4f}", "", "0.01", gap <= 0.01


def judging_afresh(rig):
    """Judge a report again with three other checks, beside the run that wrote it."""
    reply_s, at_once, peaks, seconds = 0.1, 32, [], []
    (code := rig.folder / "checks.py").write_text(
        "def brief(reply, row): return len(reply.text) < 9"
    )
    checks = ["equals:{{ expected }}", "not:contains:sorry", f"python:{code}:brief"]
    for count in (5000, 50_000):
        rows = write_rows(rig.folder / "numbers.jsonl", numbers(count))
        report = str(rig.folder / f"{count}.json")
        with slow_server(rig, reply_s, count) as (_, _, config):
            line = ["eval", "-m", "lab:slow", rows, "--jobs", str(at_once), "--config", config]
            again = [*line, "--reuse", report, "--baseline", report]
            again += (word for check in checks for word in ("--check", check))
            for words in ([*line, "--expect", "{{ expected }}", "-o", report], again):
                began = time.perf_counter()
                peaks.append(peak_mb(rig.home(), words))
                seconds.append(time.perf_counter() - began)
    *_, sent_s, again_s = seconds
    least_s = count * reply_s / DEFAULT_JOBS
    for name, run_s, beside in (
        ("50,000 rows judged afresh", least_s, f"100 ms a reply, {DEFAULT_JOBS} jobs: at least"),
        (f"… beside {at_once} jobs", sent_s, "the run:"),
    ):
        figure = f"{again_s:.0f} s ({again_s / run_s:.2f}×)"
        yield name, figure, f"{beside} {run_s:.0f} s", "0.1×", again_s < run_s / 10
    _, few, _, many = peaks
    figure, beside = f"{many:.0f} MB ({many / few:.2f}×)", f"5,000 rows: {few:.0f} MB"
    yield "… peak memory", figure, beside, "1.2×", many <= 1.2 * few


def jobs(rig):
    count, at_once, reply_s = 3200, 32, 0.1
    with slow_server(rig, reply_s, count) as (server, url, config):
        options = ["--jobs", str(at_once), "--config", config]
        peer, rates = [sys.executable, Path(__file__).with_name("peers_http.py"), url], []
        for _ in range(3):
            command(rig.home(), *_evaluating(rig, "lab:slow", count), *options)
            subprocess.run([*peer, str(count), str(at_once)], env=rig.home(), check=True)
            rates.append([float(server.stdout.readline()) for _ in range(2)])
    rate, bare = map(median, zip(*rates, strict=True))
    ideal = at_once / reply_s
    figure, beside = (
        f"{rate:.0f} rows/s ({rate / ideal:.2f}×)",
        f"ideal {ideal:.0f}; bare httpx2 {bare:.0f}",
    )
    yield "32 jobs, 100 ms a reply", figure, beside, "0.9×", rate >= 0.9 * ideal


def many_rows(rig):
    rig.server.script("quick", chat_answer("even"))
    env = rig.playground_home()
    few, many = (peak_mb(env, _evaluating(rig, "lab:quick", count)) for count in (5000, 50_000))
    rig.server.seen.clear()
    figure = f"{many:.0f} MB ({many / few:.2f}×)"
    yield (
        "A set of 50,000 rows: peak memory",
        figure,
        f"5,000 rows: {few:.0f} MB",
        "1.2×",
        many <= 1.2 * few,
    )
    with rig.playground_with(["--open", "2"], env, "Number 9") as app:
        pages = []
        for _ in range(30):
            app.pause(0.1)
            pages.append(app.answer_s("\x1b[6~", "Number"))
        end, wrong = app.answer_s("\x1b[F", "Number 49999"), app.answer_s("w", "25,000 rows")
    slowest = max(p95(pages), end, wrong)
    figure = f"{ms(p95(pages))}; {ms(end)}; {ms(wrong)}"
    yield "… page down, p95; to the end; a filter", figure, "", "100 ms", slowest <= 0.1


def _evaluating(rig, model, count):
    path = write_rows(rig.folder / "numbers.jsonl", numbers(count))
    return ["eval", "-m", model, path, "--expect", "{{ expected }}", "--format", "json"]


def _pairs(row):
    if "text" in row:
        start, space, word = row["text"].rpartition(" ")
        return [(start, space + word)]
    return [(f"{row['query'].strip()}\nAnswer:", f" {choice}") for choice in row["choices"]]


def _beside_the_harness(rig, model, rows, task, examples=""):
    """Return our seconds, its seconds and best batch size, and the largest gap in a logprob."""
    (pairs := rig.folder / "pairs.json").write_text(
        json.dumps([(examples + prompt, text) for row in rows for prompt, text in _pairs(row)])
    )
    line = [python_with("lm-eval"), Path(__file__).with_name("peers_harness.py"), model, pairs]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(line, env=rig.home(), text=True, **pipes) as peer,
        playground.Client(rig.empty_config) as client,
    ):

        def theirs(size):
            print(size, file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        def own(rows):
            began = time.perf_counter()
            ran = client.eval(f"transformers:{model}", rows, mode="completion", **task)
            return time.perf_counter() - began, ran.rows

        own(rows[-1:])  # loads the model
        ran = {size: theirs(size) for size in BATCH_SIZES}
        own_s, results = own(rows)
    best = min(ran, key=lambda size: ran[size][0])
    their_s, expected = ran[best]
    found = [each["logprob"] for row in results for each in row.choices or [vars(row)]]
    gap = max(abs(one - other) for one, other in zip(found, expected, strict=True))
    return own_s, (their_s, best), gap
