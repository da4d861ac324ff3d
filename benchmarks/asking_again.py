"""Reruns, quotations and schemas beside the same replies without guesses, and --keep-loaded."""

import itertools
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

import playground
from benchmarks.local import folder_of, medians, q8_gguf
from benchmarks.rig import NO_GUESSES, command, seconds
from tests.support.bench import SMOL

ROUNDS = 3
FERRY = Path(__file__).parents[1] / "examples" / "ferry.json"
JOBS = (
    "boil an egg", "tie a tie", "fix a flat tyre", "make tea", "plant a tree", "wash wool",
    "learn chess", "paint a door",
)  # fmt: skip

GREEDY = {"temperature": 0, "max_tokens": 80}
TEXT = (
    "The keeper of the light rose before dawn and counted the boats in the harbour. He wrote each "
    "name in a green book, and then he climbed the ninety steps to polish the lamp. At noon his "
    "sister brought bread, cheese and a letter from the mainland."
)
TICKET = "Ann Lee is angry about order 4471 of two lamps, and wants her money back. Answer in JSON."
FIELDS = {
    "customer_name": "string", "order_number": "integer", "is_refund_requested": "boolean",
    "is_customer_angry": "boolean", "number_of_items": "integer", "needs_follow_up_call": "boolean",
}  # fmt: skip
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in FIELDS.items()},
    "required": [*FIELDS],
    "additionalProperties": False,
}
EGG, PLANETS = "How do I boil an egg?", "List the planets of {} solar system."
LETTER = "Write a short thank-you letter to {} for the flowers."
TIPS, SEEDED = "Give three tips for good sleep.", {"temperature": 0.7, "seed": 3}
# The request before, the request that is timed, and the target.
CASES = {
    "The same request again": ((EGG, {}), (EGG, {}), 4),
    "… with a seed": ((TIPS, SEEDED), (TIPS, SEEDED), 4),
    "An edit that changes the first line": (
        (PLANETS.format("the"), {}), (PLANETS.format("our"), {}), 4,
    ),
    "An edit that changes several places": (
        (LETTER.format("Anna"), {}), (LETTER.format("Maria"), {}), 4,
    ),
    "A reply that quotes its prompt": (None, (f"Fix any typos in this text:\n\n{TEXT}", {}), 2),
    "JSON under a schema": (None, (TICKET, {"schema": SCHEMA}), 2),
    "… whose keys the prompt names": (
        ("Hi", {}), (f"Bo Wu likes order 12. Give {[*FIELDS]} in JSON.", {"schema": SCHEMA}), 2,
    ),
    "Nothing to guess": (
        ("Tell a story.", {"temperature": 1.2, "seed": 1}),
        ("Tell a story.", {"temperature": 1.2, "seed": 2}),
        0.95,
    ),
}  # fmt: skip


def guesses(rig):
    yield from _guesses(rig, f"transformers:{folder_of(SMOL)}")


def gguf_guesses(rig):
    for words, *cells in _guesses(rig, f"llama:{q8_gguf(rig)}"):
        yield f"{words}, GGUF", *cells


def _guesses(rig, model):
    (stepping := rig.folder / "stepping.toml").write_text(NO_GUESSES)

    def rate(client, prompt, options):
        return client.generate(model, prompt, **GREEDY | options).timing.tokens_per_s

    rates = defaultdict(list)
    with playground.Client(stepping) as plain:
        for _ in range(ROUNDS):
            with playground.Client(rig.empty_config) as guessing:  # it remembers no earlier round
                for words, (before, timed, _) in CASES.items():
                    rate(guessing, *before or ("Hi", {}))
                    rates[words].append((rate(guessing, *timed), rate(plain, *timed)))
    for words, (*_, target) in CASES.items():
        own, theirs = map(median, zip(*rates[words], strict=True))
        figure, beside = f"{own:.0f} tokens/s ({own / theirs:.2f}×)", f"no guesses {theirs:.0f}"
        yield words, figure, beside, f"{target}×", own >= target * theirs


def a_set(rig):
    rows = [{"prompt": f"How do I {job}?"} for job in JOBS]
    model, times = f"transformers:{folder_of(SMOL)}", []
    for _ in range(ROUNDS):
        with playground.Client(rig.empty_config) as client:
            client.generate(model, "Hi", max_tokens=1)
            times.append([seconds(client.eval, model, rows, **GREEDY) for _ in range(2)])
    first, again = map(median, zip(*times, strict=True))
    figure, beside = f"{again:.1f} s ({first / again:.2f}×)", f"its first run {first:.1f} s"
    yield f"A set of {len(rows)} rows again", figure, beside, "4×", first >= 4 * again


def a_shrink(rig):
    model = f"transformers:{folder_of(SMOL)}"
    (stepping := rig.folder / "stepping.toml").write_text(NO_GUESSES)

    def run(config):
        with playground.Client(config) as client:
            client.generate(model, "Hi", max_tokens=1)
            options = {"request": FERRY, "check": "contains:north", "keep_question": True}
            return seconds(client.shrink, model, **options)

    own, theirs = medians(partial(run, rig.empty_config), partial(run, stepping), rounds=ROUNDS)
    figure, beside = f"{own:.1f} s ({theirs / own:.2f}×)", f"no guesses {theirs:.1f} s"
    yield "A whole `shrink`", figure, beside, "4×", theirs >= 4 * own


def keep_loaded(rig):
    kept, other, count = rig.playground_home(), rig.playground_home(), itertools.count()

    def run(env, *more):
        ask = ("-m", f"transformers:{SMOL}", "--max-tokens", "1", f"{next(count)} ships?")
        return seconds(command, env, "run", *ask, *more)

    folder_of(SMOL)
    try:
        run(kept, "--keep-loaded", "600")
        own, afresh = medians(partial(run, kept, "--keep-loaded", "600"), partial(run, other))
    finally:
        command(kept, "loaded", "--stop")
    figure, beside = f"{own:.2f} s ({afresh / own:.1f}×)", f"without {afresh:.1f} s"
    yield "A second command, with `--keep-loaded`", figure, beside, "8×", afresh >= 8 * own
