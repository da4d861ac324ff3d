"""`shrink` on scripted models with planted causes, beside plain ddmin."""

import json
import re
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median

import playground
from tests.support.causes import CAUSES, has_all, long_request, refunds_if

RUNS = 20


def requests(rig):
    cases = [
        ("One cause, a sentence", CAUSES[:1], CAUSES[:1], 25),
        ("One cause, a word", CAUSES[:1], ["Angry"], 25),
        ("Two sentences together", CAUSES, CAUSES, 60),
        ("Two words together", CAUSES, ["Angry", "complaint"], 60),
    ]
    with _shrinker(rig) as shrink:
        for name, planted, needed, most in cases:
            bodies = [long_request(seed, planted) for seed in range(RUNS)]
            results = [shrink(refunds_if(has_all(*needed)), body) for body in bodies]
            assert all(sorted(c.text for c in each.causes) == sorted(planted) for each in results)
            own = [each.requests for each in results]
            figure = f"{median(own):.0f}, at most {max(own)}"
            yield f"{name}: requests", figure, "", str(most), max(own) <= most
            for unit, pattern in (("word", r"\S+"), ("sentence", r"\S[^.]*\.")):
                peer = median(_ddmin_on(body, pattern, needed) for body in bodies)
                share = median(own) / peer
                yield (
                    f"… beside ddmin by {unit}",
                    f"{share:.2f}×",
                    f"{peer:.0f}",
                    "0.5×",
                    share <= 0.5,
                )


def noise(rig):
    with _shrinker(rig) as shrink:
        for name, otherwise in (("7 times in 10", 0), ("… and 1 in 20 without its cause", 0.05)):
            results = [
                shrink(refunds_if(has_all(CAUSES[0]), 0.7, otherwise, seed), long_request(seed))
                for seed in range(100)
            ]
            kept = sum(CAUSES[0] in json.dumps(each.request) for each in results)
            alone = sum([c.text for c in each.causes or ()] == CAUSES[:1] for each in results)
            spent = median(each.requests for each in results)
            figure = f"kept in {kept} of 100, named alone in {alone}; {spent:.0f} requests"
            yield (
                f"A failure that shows {name}" if not otherwise else name,
                figure,
                "",
                "95",
                kept >= 95,
            )


@contextmanager
def _shrinker(rig):
    config = Path(rig.playground_home()["HOME"], ".config/playground/config.toml")
    with playground.Client(config) as client:

        def shrink(model, body):
            rig.server.seen.clear()
            rig.server.script("m", model)
            result = client.shrink("lab:m", request=body, check="calls:issue_refund")
            assert result.requests == len(rig.server.posts)
            return result

        yield shrink


def _ddmin_on(body, pattern, needed):
    """Return how many different requests ddmin sends, with the called tool given to it for free."""
    units = [unit for each in body["messages"] for unit in re.findall(pattern, each["content"])]
    units += [each["function"]["name"] for each in body["tools"]]
    units.remove("issue_refund")

    @cache
    def fails(kept):
        return has_all(*needed)(" ".join(units[at] for at in kept))

    kept, count = tuple(range(len(units))), 2
    assert fails(kept)
    while len(kept) > 1:
        edges = [len(kept) * n // count for n in range(count + 1)]
        parts = [kept[edges[n] : edges[n + 1]] for n in range(count)]
        rests = [kept[: edges[n]] + kept[edges[n + 1] :] for n in range(count)]
        if part := next(filter(fails, parts), None):
            kept, count = part, 2
        elif rest := next(filter(fails, rests), None):
            kept, count = rest, max(count - 1, 2)
        elif count < len(kept):
            count = min(2 * count, len(kept))
        else:
            break
    return fails.cache_info().misses
