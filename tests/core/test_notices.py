"""Notices keep their codes, and errors their hints, wherever they travel."""

import pickle

import msgspec

from playground.core.errors import ErrorKind, ModelError
from playground.core.messages import Message, PartKind
from playground.core.notices import Code, Notice, codes_of, read_notices
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.history import records

CUT = Notice(Code.PROMPT_TRUNCATED, "Some was left out.")
TOO_LONG = ModelError(ErrorKind.CONTEXT_LENGTH, "Too long.", "Raise it.", can_truncate=True)


def saved_and_read(without=(), parts=()):
    reply = Reply(ModelRef("lab", "m"), Request("m", (Message.of("user", "Hi"),)))
    reply.apply(CUT, 0)
    reply.fail(TOO_LONG)
    fields = msgspec.to_builtins(records.outcome_of(reply))
    for name in without:
        fields.pop(name, None)
        fields["error"].pop(name, None)
    outcome = msgspec.convert(fields, records.Outcome)
    return records.read_reply(records.request_of(reply), reply.request.messages, outcome, parts)


def test_they_survive_the_workers_pipe():
    notice, error = pickle.loads(pickle.dumps((CUT, TOO_LONG)))
    assert (notice, notice.code) == ("Some was left out.", Code.PROMPT_TRUNCATED)
    assert (error.cause, error.hint, error.can_truncate) == ("Too long.", "Raise it.", True)


def test_they_survive_being_saved():
    reply = saved_and_read()
    assert (reply.notices, codes_of(reply.notices)) == ([CUT], ["prompt_truncated"])
    assert vars(reply.error) == vars(TOO_LONG)


def test_an_earlier_releases_record_is_converted_as_it_is_read():
    headers = [
        records.PartHeader(PartKind.TOOL_CALL.value, problems=(problem,))
        for problem in ("Not checked: too slow.", "Not JSON.")
    ]
    new_fields = ("notice_codes", "cause", "hint", "can_truncate")
    reply = saved_and_read(new_fields, [(header, []) for header in headers])
    assert (reply.notices, codes_of(reply.notices)) == ([CUT], ["unknown"])
    assert vars(reply.error) == vars(TOO_LONG)
    assert [call.unchecked for call in reply.tool_calls] == [True, False]


def test_a_later_releases_code_is_unknown():
    assert codes_of(read_notices(["One.", "Two."], ["new", "retried"])) == ["unknown", "retried"]


def test_a_front_end_gives_its_own_cure_only_where_truncating_is_one():
    assert "--truncate" in str(TOO_LONG)
    assert str(TOO_LONG.copy("Press C.")) == "Too long. Press C. Raise it."
    assert str(ModelError(ErrorKind.AUTH, "No key.").copy("Press C.")) == "No key."
