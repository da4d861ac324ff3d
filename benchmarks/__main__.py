"""Runs the benchmarks, and prints a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    asking_again,
    history,
    interface,
    layers,
    local,
    serving,
    sets,
    shrinking,
    studies,
    tracing,
    training,
    verifying,
)
from benchmarks.rig import Rig

ALL = {
    "launch": interface.launch,
    "cpu": interface.cpu_per_token,
    "load": interface.under_load,
    "more-load": interface.under_more_load,
    "long": interface.long_reply,
    "idle": interface.idle,
    "history": history.search,
    "gguf": local.gguf,
    "transformers": local.transformers,
    "schema": local.schema,
    "batch": local.batch,
    "gguf-batch": local.gguf_batch,
    "scoring": local.scoring,
    "first-token": local.first_token,
    "two": local.two_models,
    "cache": local.cache,
    "guesses": asking_again.guesses,
    "gguf-guesses": asking_again.gguf_guesses,
    "set-again": asking_again.a_set,
    "shrink-again": asking_again.a_shrink,
    "keep-loaded": asking_again.keep_loaded,
    "harness": sets.harness,
    "examples": sets.few_shot,
    "reuse": sets.judging_afresh,
    "jobs": sets.jobs,
    "rows": sets.many_rows,
    "why": studies.why,
    "gguf-studies": studies.on_a_gguf,
    "diff": studies.diff,
    "diff-memory": studies.diff_memory,
    "shrink": shrinking.requests,
    "shrink-noise": shrinking.noise,
    "verify": verifying.faults,
    "loss": training.speed,
    "loss-memory": training.memory,
    "layers": layers.speed,
    "routes": tracing.latency,
    "serve-memory": serving.many_calls,
    "serve-streams": serving.streams,
    "serve-local": serving.local,
    "serve-harness": serving.harness,
    "replay": tracing.replay,
    "long-trace": tracing.long_trace,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ALL)}")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        help="a JSONL file for harness; repeatable",
    )
    arguments = parser.parse_args()
    if "harness" in arguments.names and not arguments.data:
        parser.error("harness needs a file of rows. Name one with --data.")
    names = arguments.names or list(ALL)
    if unknown := set(names) - set(ALL):
        parser.error(f"There is no benchmark {min(unknown)}. Choose from {', '.join(ALL)}.")
    print("| Measure | playground | Beside | Target | Met |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), arguments.data) as rig:
        for name in names:
            for *cells, met in ALL[name](rig):
                print(f"| {' | '.join(cells)} | {'yes' if met else '**no**'} |", flush=True)


main()
