"""Checks every architecture of the installed transformers against a plain forward pass.

Each is built tiny, with random weights, and scored, decoded, branched, guessed, run as several
panes, read through the logit lens and patched.
With --measure, each is given every shortcut that it can take exactly, and the table for
providers/local/transformers/shortcuts.py is printed.
"""

import argparse
import dataclasses
import multiprocessing
import re
import sys
import tempfile
import textwrap
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest.mock import patch

import huggingface_hub.constants
import torch
import transformers

import playground.providers.local.transformers.backend  # noqa: F401  (once, not in each process)
from playground.providers.local.transformers.shortcuts import LEVELS, Level
from tests.support.plain_pass import TOLERANCE, compare, load_plain, loaded
from tests.support.tiny_models import architectures, save_tiny
from tests.support.tiny_sizes import WINDOW

# A model that its context moves less than this would pass whatever we did to its cache.
_LEAST_CONTEXT_EFFECT = 25 * TOLERANCE
# A shortcut has to be well inside the tolerance, since other weights can show more of a fault.
_MOST_ERROR_OF_A_SHORTCUT = TOLERANCE / 10
# Each of these switches how positions, attention or a recurrent state are worked out.
_FLAGS = (
    "alibi", "new_decoder_architecture", "multi_query", "prefix_lm", "use_mem_rope",
    "use_associative_scan", "attention_k_eq_v", "reorder_and_upcast_attn", "rope_interleave",
)  # fmt: skip


class Result(NamedTuple):
    name: str
    outcome: str
    """One of "agrees", "WRONG" and "not built"."""
    detail: str
    level: Level = Level.PLAIN
    error: float = 0
    model_types: tuple[str, ...] = ()
    unbatched: bool = False
    """Whether a batch was allowed, and its cache could not join one."""


def variants(name):
    """Return the settings to try besides the defaults, which can change how a cache behaves."""
    config = getattr(transformers, name).config_class()
    text = config.get_text_config(decoder=True)
    fields = {field.name for field in dataclasses.fields(text)}
    found = []
    if not config.is_encoder_decoder and text is config:
        if getattr(text, "sliding_window", None) is None:
            found.append({"sliding_window": WINDOW})
        if "is_decoder" in fields:
            found.append({"is_decoder": False})
        if "use_sliding_window" in fields:
            windows = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
            found.append(windows | {"layer_types": None})
    if any(field.startswith("index") for field in fields):
        # Sparse attention breaks ties by the length of a pass, which only some weights show.
        one_head = {name: 1 for name in fields if re.fullmatch(r"index.*_n(um)?_heads", name)}
        found += [{"seed": 1}, {"seed": 2}, {"seed": 3, **one_head}]
    found += [{flag: not getattr(text, flag)} for flag in _FLAGS if flag in fields]
    return found


def check(name, measure, device):
    try:
        first = check_case(name, {}, measure, device)
    except NotBuiltError as error:
        return Result(name, "not built", str(error))
    results = [first]
    for settings in variants(name):
        try:
            result = check_case(name, settings, measure, device)
        except NotBuiltError:
            continue
        if result.unbatched:  # a window rules a batch out by itself, whatever the table allows
            result = result._replace(level=first.level)
        if result.outcome != "agrees" or result.level < first.level:
            result = result._replace(detail=f"with {settings}: {result.detail}")
        results.append(result)
    worst = min(results, key=lambda result: (result.outcome == "agrees", result.level))
    return worst._replace(error=max(result.error for result in results))


class NotBuiltError(Exception):
    pass


def check_case(name, settings, measure, device):
    with tempfile.TemporaryDirectory() as folder:
        try:
            plain = load_plain(name, save_tiny(name, folder, **settings))
            effect = plain.context_effect()
        except Exception as error:
            raise NotBuiltError(_in_a_line(error)) from None
        if effect < _LEAST_CONTEXT_EFFECT:
            raise NotBuiltError(f"its context moves a logprob by only {effect:.1g}")
        if not measure:
            return check_folder(name, folder, plain, device)
        config = plain.model.config
        types = (config.model_type, config.get_text_config(decoder=True).model_type)
        why_not = ""
        for level in reversed(Level):
            with patch.dict(LEVELS, dict.fromkeys(types, level)):
                result = check_folder(name, folder, plain, device)
            exact = level is Level.PLAIN or result.error < _MOST_ERROR_OF_A_SHORTCUT
            if result.outcome == "agrees" and exact:
                return result._replace(detail=result.detail + why_not, model_types=types)
            why_not = f"; not {level.name}: {result.detail}"
        return result


def check_folder(name, folder, plain, device):
    try:
        with loaded(folder, device=device) as backend:
            found = compare(backend, plain)
    except Exception as error:
        return Result(name, "WRONG", _in_a_line(error))
    if found.worst > TOLERANCE:
        detail = ", ".join(f"{kind} {error:.1g}" for kind, error in found.errors.items())
        return Result(name, "WRONG", detail, error=found.worst)
    # A shortcut that was never taken has not been shown to be exact.
    batched = found.batched or found.fused  # the fused step takes all panes in one pass
    shown = Level.BATCH if batched else Level.CHUNKS if found.stepped else Level.PLAIN
    level = min(backend.shortcuts.level, shown)
    unbatched = backend.shortcuts.level is Level.BATCH and shown is Level.CHUNKS
    detail = level.name + (", token by token" if found.saw_ahead else "")
    detail += ", guesses" * found.guessed + ", fused" * found.fused
    detail += "" if "layers" in found.errors else ", layers refused"
    return Result(name, "agrees", detail, level, found.worst, unbatched=unbatched)


def print_table(results):
    levels = {}
    for result in results:
        if result.model_types:
            own, text = result.model_types
            levels[own] = min(result.level, levels.get(own, Level.BATCH))
    alone = set(levels)
    for result in results:
        if result.model_types and (text := result.model_types[1]) not in alone:
            levels[text] = max(result.level, levels.get(text, Level.PLAIN))
    for level in (Level.BATCH, Level.CHUNKS, Level.STEPS):
        names = " ".join(sorted(name for name in levels if name and levels[name] is level))
        lines = textwrap.indent(textwrap.fill(names, 92, break_on_hyphens=False), " " * 8)
        print(f'    Level.{level.name}: """\n{lines}\n    """,')


def _in_a_line(error):
    return textwrap.shorten(f"{type(error).__name__}: {error}", 150)


def _check_apart(name, measure, device):
    """Check in a process of its own, since a model that does not shrink can exhaust the memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(check, name, measure, device).result()
        except Exception as error:
            return Result(name, "WRONG", _in_a_line(error))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="classes, such as MambaForCausalLM; default: all")
    parser.add_argument("--measure", action="store_true", help="find the levels afresh")
    parser.add_argument("--device", default="cpu", help="of our passes; the plain ones use the CPU")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # some classes look there for kernels
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()

    results = []
    for name in arguments.names or architectures():
        results.append(result := _check_apart(name, arguments.measure, arguments.device))
        error = f"{result.error:.0e}" if result.error else ""
        print(f"{name:48} {result.outcome:9} {error:5} {result.detail}", flush=True)
    agreeing = [result for result in results if result.outcome == "agrees"]
    outcomes = Counter(result.outcome for result in results)
    levels = Counter(result.level.name for result in agreeing)
    print(f"transformers {transformers.__version__}: {dict(outcomes)}, by level {dict(levels)}")
    if agreeing:
        worst = max(agreeing, key=lambda result: result.error)
        print(f"The largest error among those that agree is {worst.error:.1e} ({worst.name}).")
    if arguments.measure:
        print_table(agreeing)
    return bool(outcomes["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
