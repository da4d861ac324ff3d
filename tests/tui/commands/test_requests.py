"""Bringing a logged request into the app, and editing a conversation."""

import json
import shlex

import pytest

from tests.support.requests import BODY, TIDE, log_line, said
from tests.support.server import chat_answer

pytestmark = pytest.mark.slow

SMALL = (80, 24)


@pytest.fixture(autouse=True)
def answers(server):
    for model in "ab":
        server.script(model, chat_answer("At", " noon"))


async def test_a_pasted_body_is_shown_first_and_then_runs_in_every_pane(server, open_app):
    async with open_app("lab:a", "lab:b", size=SMALL) as user:
        await user.paste(json.dumps(BODY, indent=2))
        await user.see("OpenAI chat request · gpt-4.1")
        await user.see("1 tool · temperature 0.3")
        assert (server.posts, user.workbench.tools) == ([], ())
        await user.press("enter")
        await user.wait_for_replies()
        assert user.text.count("At noon") == 2
        for post in server.posts:
            assert (post.body["messages"], post.body["tools"]) == (BODY["messages"], [TIDE])
        await user.ask("Thanks")
        assert said(server.posts[-1])[3:] == [
            ("user", "When is high tide in Hull?"),
            ("assistant", "At noon"),
            ("user", "Thanks"),
        ]


async def test_closing_the_preview_changes_nothing(server, open_app):
    async with open_app("lab:a", top_p=0.5) as user:
        await user.ask()
        before = user.workbench.lineup
        await user.paste(json.dumps(BODY))
        await user.press("escape")
        assert (user.workbench.lineup, len(server.posts)) == (before, 1)
        await user.see("At noon")


async def test_the_key_of_a_pasted_curl_command_goes_nowhere(server, open_app, home):
    key = "sk-live-0123456789abcdefghij"
    words = ["curl", "https://api.example/v1/chat/completions", "-H"]
    command = shlex.join([*words, f"Authorization: Bearer {key}", "-d", json.dumps(BODY)])
    async with open_app("lab:a", history=True) as user:
        await user.paste(command)
        assert key not in user.text + user.main.prompt.text
        await user.press("enter")
        await user.wait_for_replies()
    assert key not in repr(server.seen)
    assert [p for p in home.rglob("*") if p.is_file() and key.encode() in p.read_bytes()] == []


async def test_broken_json_is_reported_with_its_place_and_other_json_is_a_prompt(open_app):
    async with open_app("lab:a") as user:
        await user.paste(json.dumps(BODY, indent=2).replace('"Hello"', '"Hello" oops'))
        await user.see("line 10, column 26")
        await user.paste('{"port": "Hull"}')
        assert user.main.prompt.text == '{"port": "Hull"}'


async def test_a_log_has_a_chooser_and_its_reply_can_be_scored(open_app, home):
    lines = log_line("The boats", " of the sea") + log_line("The keeper", " of the light")
    (home / "calls.jsonl").write_text(lines)
    async with open_app("demo:trigram", size=SMALL) as user:
        await user.press("ctrl+p", *"replay", "enter", *"calls", "enter")
        await user.see("2 requests")
        await user.press(*"light", "enter")
        await user.see("Score the reply that it got")
        await user.press("down", "enter")
        await user.wait_for_replies()
        reply = user.panes[0].reply
        assert (reply.is_score, reply.text) == (True, " of the light")
        assert reply.request.messages[-1].text == "The keeper"
        await user.see("bits/byte")


async def test_any_message_can_be_added_edited_moved_muted_and_deleted(server, open_app):
    async with open_app("lab:a", size=SMALL) as user:
        await user.paste(json.dumps(BODY["messages"]))
        await user.press("down", "enter", *" Very.", "enter")
        await user.press("down", "m", "down", "d")
        await user.press("a", *"user", "enter", *"First", "enter", "<")
        await user.press("a", *"assistant", "enter", *"Second", "enter", "ctrl+r")
        await user.wait_for_replies()
        assert said(server.posts[-1]) == [
            ("system", "Be brief. Very."),
            ("user", "First"),
            ("assistant", "Second"),
            ("user", "When is high tide in Hull?"),
        ]
        await user.press("tab", "E")
        await user.see("(muted) Hello")
        await user.press("down", "down", "down", "m", "ctrl+r")
        await user.wait_for_replies()
        assert said(server.posts[-1])[1] == ("user", "Hello")
        await user.see("‹ 2/2 ›")


async def test_a_conversation_that_cannot_be_sent_stays_open_and_can_be_undone(server, open_app):
    async with open_app("lab:a") as user:
        await user.paste(json.dumps(BODY))
        await user.press("up", "d", "ctrl+r")
        await user.see("The last message is the assistant's")
        await user.press("escape")
        await user.see("have not been run")
        await user.press("u", "ctrl+r")
        await user.wait_for_replies()
        assert server.posts[0].body["messages"] == BODY["messages"]


async def test_a_request_is_copied_as_curl_python_or_json(server, open_app):
    async with open_app("lab:a") as user:
        await user.ask()
        await user.press("tab", "y", "c")
        assert user.app.clipboard.startswith("curl ")
        await user.press("right", "c")
        assert user.app.clipboard.startswith("import json")
        await user.press("right", "c")
        assert json.loads(user.app.clipboard) == server.posts[0].body


async def test_an_edit_is_dropped_only_after_a_warning(open_app):
    async with open_app("lab:a", size=SMALL) as user:
        await user.paste(json.dumps(BODY))
        await user.press("down", "enter", *" Very.", "escape")
        await user.see("Press esc again")
        await user.see("Be brief. Very.")
        await user.press("escape")
        await user.see("Very.", absent=True)


async def test_the_rows_have_the_numbers_that_errors_give_and_name_what_they_do_not_show(open_app):
    content = [{"type": "text", "text": "Sum up"}, {"type": "file", "file": {"file_id": "f"}}]
    call = {"id": "c", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": content},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "High"},
    ]
    async with open_app("lab:a", size=SMALL) as user:
        await user.paste(json.dumps(BODY | {"messages": messages}))
        await user.see('Sum up + content of type "file"')
        await user.press("down", "down", "m", "ctrl+r")
        await user.see("Message 3 is the result")
        await user.see("3 tool      High")
