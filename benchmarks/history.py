"""History with 10,000 saved runs."""

import random
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.rig import command, ms, seconds
from playground.core.comparison import Comparison, Lineup, PaneSetup
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.events import Alternative, Finish, FinishReason, Token
from playground.history.entries import History
from playground.history.outline import as_run
from playground.history.save_tracker import SaveTracker
from tests.support.bench import reply_of

RUNS, PANES, TOKENS, VOCABULARY = 10_000, 2, 150, 20_000


def search(rig):
    env = rig.playground_home()
    words = _fill(History(Path(env["HOME"], ".local/share/playground/history.db")))
    queries = [words[0][0], words[0], f"{words[1]} {words[2]}", words[300], words[-1]]
    with rig.playground(env=env) as program:
        program.pause(2)
        opening, searching = [], []
        for query in queries:
            opening.append(program.answer_s("\x0f", f"question {RUNS - 1}"))
            program.pause(0.5)
            # A match is shown from the middle of its reply, so with an ellipsis.
            searching.append(program.answer_s(f"\x1b[200~{query}\x1b[201~", "…"))
            program.pause(0.5)
            program.type("\x1b")
            program.pause(0.5)
    whole = [seconds(command, env, "history", query) for query in queries]
    for what, taken in (
        ("History of 10,000 runs: the browser opens", opening),
        ("… a search is painted", searching),
        ("… `playground history WORD`, start to exit", whole),
    ):
        yield what, f"{ms(median(taken))}, at most {ms(max(taken))}", "", "200 ms", max(taken) < 0.2


def _fill(history):
    """Words as unevenly common as a language's. Returns them, the commonest first."""
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(3, 9))) for _ in range(VOCABULARY)]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    top = tuple(Alternative(f" {word}", -1.0 - rank) for rank, word in enumerate(words[:5]))
    tokens = [Token(f" {word}", -1.0, top, span=1) for word in words]
    for number in range(RUNS):
        trees = [ConversationTree() for _ in range(PANES)]
        for tree in trees:
            events = dice.choices(tokens, cum_weights=weights, k=TOKENS)
            reply = reply_of(*events, Finish(FinishReason.STOP), prompt=f"question {number}")
            tree.add(Turn(reply))
        lineup = Lineup([PaneSetup(reply.model)] * PANES)
        history.save(SaveTracker().unsaved(as_run(Comparison(lineup, trees))))
    history.database.close()
    return words
