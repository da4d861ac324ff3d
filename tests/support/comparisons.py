"""Comparisons to save, and a way to tell whether one came back whole."""

import base64
import json
from contextlib import closing

from playground.core.conversation_tree import Turn
from playground.core.events import Alternative, EndCause, Finish, FinishReason, Token
from playground.core.messages import ImagePart
from playground.core.token_place import ANSWER, TokenPlace
from playground.core.tools import OutputSchema
from playground.history.entries import History, history_path
from playground.history.sessions import SessionSlot
from playground.importers.draft import Draft
from playground.importers.reading import read_requests
from playground.reports import formats
from playground.runs import open_export, read_export
from playground.runs.compare.document import write_document
from playground.runs.compare.report import ComparisonReport
from playground.session import branching, conversation, drafts, scoring, tool_results
from playground.session.recorder import Recorder
from tests.support.bench import reply_of
from tests.support.requests import BODY, PIXEL, PORT, call_answer, rated_answer
from tests.support.server import Answer, chat_chunk, chat_end, sse

HOSTILE = [
    "<script>document.title='pwned'</script>",
    "</span><img src=x onerror=\"document.title='pwned'\">",
    "\n```\n# heading\n````",
    "=1+1",
    " -2",
    "'quoted",
    "\x1b[2J",
    "日本語\u2028",
    "{{ 7 * 7 }}",
]


def recording(workbench, slot=False):
    history = History(history_path())
    recorder = Recorder(workbench, history, SessionSlot(history.database) if slot else None)
    recorder.warnings = []
    recorder.warn = recorder.warnings.append
    return recorder


def find(query):
    history = History(history_path())
    with closing(history.database):
        return history.find(query, -1, "comparison")


def titles(query=""):
    return [entry.title for entry in find(query)]


def load(number):
    history = History(history_path())
    with closing(history.database):
        return history.load(number)[0]


def render(comparison, name):
    return "".join(formats.render(ComparisonReport(comparison), name))


def open_document(path):
    return open_export(path).record


def read_document(data, source):
    return read_export(data, source).record


def everything(comparison):
    return json.loads(write_document(comparison))


async def rich_comparison(server, bench):
    """With some of everything that can be saved."""
    call = {"index": 0, "function": {"name": "look", "arguments": "{}"}}
    asides = {"reasoning_content": "Hm.", "refusal": "No.", "tool_calls": [call]}
    chunks = [chat_chunk(text, 0.25, [("<b>", 0.5)]) for text in HOSTILE]
    aside = sse({"choices": [{"delta": asides}]})
    server.script("m", Answer([aside, *chunks, chat_chunk(" bare"), chat_end()]))
    params = {"seed": 2**63 - 1, "max_tokens": 6, "stop": ("zz", "a, b"), "logit_bias": {0: -9.0}}
    workbench = bench("demo:bigram", "lab:m", "lab:absent", "demo:trigram", **params)
    local, remote, _, closed = workbench.panes
    workbench.system, remote.system, remote.overrides = (
        "Be brief.",
        "",
        {"seed": None, "top_p": 0.5},
    )
    for prompt in ("<i>the keeper</i> `x`", "and then?"):
        conversation.follow_up(workbench, prompt)
        await workbench.wait()
    branching.branch(workbench, local, local.tree.current, TokenPlace(ANSWER, 2), 1)
    scoring.cross_score(workbench, remote, remote.tree.current, local)
    remote.tree.current.tinted_by = local.model
    await workbench.wait()
    conversation.adopt(workbench, local, local.tree.path[0])
    remote.tree.show(remote.tree.turns[0])
    workbench.remove(closed)
    return workbench


async def request_comparison(server, bench):
    """With all that a real request adds: tools, a schema, an image, a muted message and an end."""
    thought = [("<think>", 1), ("Tides", 0.25), ("</think>", 1)]
    answer = rated_answer(*thought, ('{"port": "', 1), ("<i>Hull", 0.5), ('"}', 1))
    server.script("m", call_answer('{"port": 7}'), answer)
    workbench = bench("lab:m")
    workbench.label(workbench.panes[0], "=terse")
    (request,) = read_requests(json.dumps(BODY), "the test")
    drafts.use_settings(workbench, request)
    workbench.tool_choice, workbench.schema = "auto", OutputSchema(PORT)
    workbench.images = [ImagePart(f"data:image/png;base64,{base64.b64encode(PIXEL).decode()}")]
    draft = Draft.of_logged(request)
    draft.rows[1].muted = draft.rows[2].muted = True
    drafts.add_prompt(workbench, draft, "")
    drafts.send(workbench, draft)
    await workbench.wait()
    results = dict.fromkeys(tool_results.waiting_calls(workbench), "12:04")
    tool_results.give_results(workbench, results, workbench.panes)
    await workbench.wait()

    local = workbench.add(workbench.registry.resolve("demo:bigram"))
    local.prefill, local.overrides = "So", {"bias_text": {" sea": -100.0}, "dry_multiplier": 0.8}
    top = (Alternative("Sure", -0.1), Alternative("{", -4.0))
    end = Finish(FinishReason.STOP, EndCause.END_TOKEN, Token("<|end|>", -0.7, top[:1], id=2))
    forced = Token("{", -4.0, top, forced=True, ruled_out=(0,))
    local.tree.add(Turn(reply_of(forced, end, model="demo:bigram")))
    return workbench
