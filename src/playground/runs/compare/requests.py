"""The request of a saved turn or served call, as a logged request that can be sent again."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from playground.config.files import decode_text, read_bytes
from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.limits import LARGEST_LOG
from playground.core.reply import Reply
from playground.history.entries import History, history_path
from playground.importers.reading import read_requests
from playground.importers.request import LoggedRequest, choose_entry
from playground.reports.request_code import openai_body
from playground.runs import declared_kind, find_run, read_export


def find_requests(
    source: int | str | Path, entry: int | None = None, option: str = "--entry"
) -> list[LoggedRequest]:
    """Return the requests of a file or a saved run, or the one that `entry` chooses.

    A number is an ID unless it names a file. `option` is how the user gives `entry`.
    """
    is_number = isinstance(source, str) and source.isdecimal() and len(source) < 19
    if isinstance(source, bool):
        raise TypeError("request must be a request, a path or an ID, not bool.")
    if isinstance(source, int) or (is_number and not Path(source).is_file()):
        with closing((history := History(history_path())).database):
            kind = find_run(str(source), history).kind
            record = kind.load(history, number := int(str(source)))
            if replies := kind.served_replies(record, entry):
                return _of_steps(replies)
            requests = _saved_requests(record, history, number)
    else:
        text = decode_text(data := read_bytes(Path(source), LARGEST_LOG), str(source))
        if declared_kind(text) in ("trace", "recording"):
            kind, _, record = read_export(data, str(source))
            if not (replies := kind.served_replies(record, entry)):
                raise UsageError(f"{source} has no step that asks a model to write.")
            return _of_steps(replies)
        requests = read_requests(text, str(source))
    return requests if entry is None else [choose_entry(requests, entry, option)]


def _of_steps(replies: Mapping[int, Reply]) -> list[LoggedRequest]:
    return [_as_logged(reply, number, True) for number, reply in replies.items()]


def _saved_requests(record: object, history: History, number: int) -> list[LoggedRequest]:
    """Return a request for each turn that an entry shows, pane by pane, for `choose_entry`."""
    kinds = history.kinds_of(number)
    if not isinstance(record, Comparison):
        raise UsageError(
            f"Entry {number} is a {kinds[0]}. Give the ID of a call, a trace or a comparison."
        )
    is_served = "call" in kinds
    shown = (turn.reply for _, tree in record.open_panes() for turn in tree.path)
    if not (replies := _for_each_prompt(record) if is_served else [*dict.fromkeys(shown)]):
        raise UsageError(f"Entry {number} has no turn in an open pane.")
    return [_as_logged(reply, at, is_served) for at, reply in enumerate(replies, 1)]


def _for_each_prompt(call: Comparison) -> list[Reply]:
    """Return the first reply to each of a served call's prompts, or else its echoed prompts."""
    replies, first = [*call.replies()], dict[object, Reply]()
    for reply in replies:
        if not reply.is_score:
            first.setdefault(tuple(each.text for each in reply.request.messages), reply)
    return [*first.values()] or replies


def _as_logged(reply: Reply, number: int, is_served: bool) -> LoggedRequest:
    """A served call gives its client's body, with any setting that its model did not take."""
    request = reply.request
    body = request.logged.text if request.logged else openai_body(request)
    logged = read_requests(body, f"turn {number}")[0]
    logged = replace(logged, reply=reply.message if reply.parts else None, number=number)
    if request.logged:  # its protocol is known, and its headers are no part of its text
        logged = replace(logged, body=request.logged)
    if is_served and request.logged and not reply.is_score:
        return logged
    return replace(
        logged,
        messages=request.messages,
        prefill=request.prefill,
        params=request.params,
        tools=request.tools,
        tool_choice=request.tool_choice,
        schema=request.schema,
        mode=request.mode,
        notices=(),
    )
