"""What the monkey plays with: hostile texts, a scripted server, and a home that it cannot leave."""

import json
import random
import shutil
import zlib
from pathlib import Path

import tomli_w

from playground.config.files import bundled
from playground.config.folders import config_folder
from playground.core.errors import UsageError
from playground.history.entries import history_path
from playground.providers.catalog import catalog
from playground.runs.shrink import job as shrink_job
from playground.tui import clipboard
from playground.tui.app import PlaygroundApp
from playground.tui.calls import to_set
from playground.tui.commands import history, sets, shrinks
from playground.tui.dialogs import export, file_chooser
from playground.tui.diff import form as diff_form
from playground.tui.layers import steering
from playground.tui.loss import form as loss_form
from playground.tui.sets import choosers
from tests.support.requests import BODY, PIXEL, TIDE, log_line
from tests.support.server import (
    HANG,
    RESET,
    Answer,
    chat_answer,
    chat_chunk,
    chat_end,
    json_answer,
    sse,
)
from tests.support.sets import write_rows

HOSTILE = "\x1b]52;c;aGk=\x07\x1b[2J\x9b31m\x9d0;x\x9c[link=x]a[@click=app.bell]b[/bad]"
"""Escapes in their 7-bit and 8-bit forms, then markup that links, acts and fails to parse."""

_WIDE = " 日本語 \U0001f469\u200d\U0001f467 e\u0301"
REQUEST = json.dumps(
    BODY | {"model": HOSTILE, "messages": [*BODY["messages"], {"role": "user", "content": HOSTILE}]}
)
LOG = log_line(HOSTILE, HOSTILE) + log_line("the sea", " is")
_FIELDS = json.dumps({HOSTILE: [HOSTILE, 1], "port": "Hull"})
TEXTS = [
    HOSTILE, _WIDE, "the keeper of the boats", "one\ntwo\r\n\tthree", "w" * 300, "a line\n" * 40,
    " ", "\u202eevil\x00", "0.7", "-1", "1e999", "nan", "seed=1..3", "5=-100", "lab:thinks",
    "lab:late", "demo:trigram", f"lab:{HOSTILE}", "saved.json", "broken.json", "notes/",
    REQUEST, REQUEST[:-9], LOG, json.dumps(TIDE), "dot.png", "rows.jsonl",
]  # fmt: skip
_WORDS = [" the", " sea", " keeper", "\n", "\n\n", "\t", " **bold**", "\n```\n", _WIDE, HOSTILE]
MODELS = ["plain", "thinks", "calls", "late", "breaks", HOSTILE]
SURE_MODELS = ["json", "text"]
"""These always give the same whole reply."""


def _chunk(dice, text):
    others = [(word, 0.05) for word in dice.sample(_WORDS, dice.randint(0, 4)) if word != text]
    return chat_chunk(text, dice.choice([0.7, 0.7, 0.1, 0.001, None]), others)


def _delta(**delta):
    return sse({"choices": [{"index": 0, "delta": delta}]})


def _stream(dice, model):
    """Answer as one of `MODELS`. Any other name, and sometimes these too, gets one at random."""
    if model in SURE_MODELS:
        return chat_answer(_FIELDS if model == "json" else HOSTILE)
    kind = model if model in MODELS and dice.random() < 0.7 else dice.choice(MODELS)
    if kind == "breaks" and dice.random() < 0.4:
        return json_answer({"error": {"message": HOSTILE}}, dice.choice([400, 401, 404, 503]))
    chunks = [_chunk(dice, dice.choice(_WORDS)) for _ in range(dice.choice([0, 3, 20, 80]))]
    ending = dice.choice([chat_end(), chat_end(), chat_end("length"), HANG])
    if kind == "thinks":
        chunks[:0] = [_delta(reasoning_content=word) for word in dice.choices(_WORDS, k=8)]
    elif kind == "calls":
        function = {"name": HOSTILE, "arguments": dice.choice([HOSTILE, _FIELDS, _FIELDS])}
        call = {"index": 0, "id": "c1", "function": function}
        chunks += [_delta(tool_calls=[call]), _delta(refusal=HOSTILE)]
    elif kind == "late":  # the answer so far turns out to be reasoning, and the tokens get fewer
        thought = [_chunk(dice, text) for text in ("Six", " sevens", ".", "\n")]
        answer = [_chunk(dice, text) for text in ("</think>", "\n\n", "42")]
        chunks += [*thought, dice.random() / 2, *answer]
    elif kind == "breaks":
        ending = dice.choice([RESET, b"", b"data: {\xff\n\n", sse({"error": {"message": HOSTILE}})])
    pause = dice.choice([0.001, 0.01, 0.03])
    return Answer([*(part for chunk in chunks for part in (chunk, pause)), ending])


def script(server, seed):
    def answer(seen):
        return _stream(random.Random(zlib.crc32(f"{seed}{seen.body}".encode())), seen.body["model"])

    server.script("/v1/chat/completions", answer)
    server.script(
        "/v1/embeddings",
        lambda seen: json_answer(
            {"data": [{"embedding": [len(t), 1]} for t in seen.body["input"]]}
        ),
    )
    server.script("/v1/models", json_answer({"data": [{"id": name} for name in MODELS]}))


def furnish(home):
    """Write files with hostile names and contents, and return a config that has some too."""
    (home / "notes").mkdir()
    history_path().parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "formats" / "history-4.db", history_path())
    formats = Path(__file__).parents[2] / "formats"
    trace = (formats / "trace-1.json").read_text()
    for plain in ("lookup_order", "Refunded.", "came broken"):
        trace = trace.replace(plain, json.dumps(HOSTILE)[1:-1])
    (home / "trace.json").write_text(trace)
    shrink = json.loads((formats / "shrink-1.json").read_bytes())
    shrink["record"]["layout"].append([HOSTILE, "kept"])
    shrink["record"] |= {
        "behaviour": HOSTILE,
        "causes": [dict.fromkeys(("kind", "where", "text"), HOSTILE)],
    }
    (home / "shrink.json").write_text(json.dumps(shrink))
    verification = (formats / "verify-1.json").read_text()
    (home / "verify.json").write_text(
        verification.replace("lighthouse", json.dumps(HOSTILE)[1:-1]).replace(
            "RoPE", json.dumps(HOSTILE)[1:-1]
        )
    )
    loss = (formats / "loss-1.json").read_text()
    (home / "loss.json").write_text(loss.replace("see row", json.dumps(HOSTILE)[1:-1]))
    layers = (formats / "layers-1.json").read_text()
    (home / "layers.json").write_text(layers.replace("Mary", json.dumps(HOSTILE)[1:-1]))
    (home / "dot.png").write_bytes(PIXEL)
    write_rows(home / "rows.jsonl", [{"prompt": text, "expected": HOSTILE} for text in TEXTS[:3]])
    suite = {"data": "rows.jsonl", "max_tokens": 5}
    suite |= {
        "checks": ["contains:{{ expected }}", f"judge:{HOSTILE}"],
        "variants": ["demo:bigram"],
    }
    suite |= {"examples": {"data": "rows.jsonl", "count": 1}, "judge": f"lab:{SURE_MODELS[0]}"}
    (home / "suite.toml").write_text(tomli_w.dumps(suite))
    name = HOSTILE.replace("/", "")
    for path in (home / f"{name}.txt", home / "notes" / "a.txt", home / "broken.json"):
        path.write_text(HOSTILE)
    panes = ["lab:late", {"model": f"lab:{HOSTILE}", "system": HOSTILE}, f"{HOSTILE}:gone"]
    lineup = {"panes": panes, "system": HOSTILE, "prefill": HOSTILE, "params": {"stop": [HOSTILE]}}
    files = {
        f"themes/{name}": (bundled("themes") / "light.toml").read_text(),
        "themes/broken": tomli_w.dumps({HOSTILE: HOSTILE}),
        f"lineups/{name}": tomli_w.dumps(lineup),
        "lineups/sure pair": tomli_w.dumps({"panes": [f"lab:{name}" for name in SURE_MODELS]}),
        "lineups/two demos": tomli_w.dumps(
            {"panes": ["demo:trigram", "demo:bigram"], "params": {"max_tokens": 20}}
        ),
        "lineups/two tiny": tomli_w.dumps(
            {"panes": ["transformers:tiny"] * 2, "params": {"max_tokens": 6}}
        ),
        "presets/broken": tomli_w.dumps({HOSTILE: HOSTILE}),
    }
    for stem, text in files.items():
        path = config_folder() / f"{stem}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return {"presets": {HOSTILE: {"stop": [HOSTILE], "max_tokens": 30}}}


def fence_in(home, monkeypatch, *more):
    """Leave the app only demo, lab and `more`, no path outside `home`, and no way to quit.

    The caller restores the providers with `catalog.cache_clear`.
    """
    for name in set(catalog()) - {"demo", "openai-compatible", *more}:
        del catalog()[name]

    def confine(module, name, path_of):
        original = getattr(module, name)

        def confined(*arguments):
            path = str(path_of(*arguments))
            if path.startswith(("/", "~")) or ".." in Path(path).parts:
                raise UsageError(f"The monkey stays in {home}.")
            return original(*arguments)

        monkeypatch.setattr(module, name, confined)

    confine(export, "write_report", lambda report, path, replace, name: path)
    confine(choosers, "append_row", lambda data, cells: data.path)
    confine(choosers, "write_file", lambda path, pieces, replace: path)
    confine(to_set, "append_row", lambda data, cells: data.path)
    confine(shrinks, "append_row", lambda data, cells: data.path)
    confine(shrink_job, "find_requests", lambda source: source)
    confine(sets, "sample_rows", lambda data: data.path)
    confine(diff_form, "read_prompt", lambda path: path)
    confine(loss_form, "write_rows", lambda loss, rows, path, replace: path)
    confine(steering, "check_vector_path", lambda path, replace: path)
    confine(history, "find_run", lambda source, saved: source)
    confine(file_chooser, "_listing", lambda typed: typed)
    monkeypatch.setenv("EDITOR", "true")
    monkeypatch.setattr(clipboard, "_PROGRAMS", ())
    monkeypatch.setattr(PlaygroundApp, "action_quit", lambda app: None)
