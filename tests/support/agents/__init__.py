"""One agent in each of four frameworks, on its defaults, and a scripted model for them.

Each is run as `python FILE [stream]`, prints what its tool was given, and then the answer.
"""

import json
import sys
from pathlib import Path

from tests.support.server import Answer, chat_chunk, sse

FOLDER = Path(__file__).parent
REFUND = Path(__file__).parents[3] / "examples" / "refund.py"


def command(name, *arguments):
    return [sys.executable, str(FOLDER / f"{name}.py"), *arguments]


def finish(reason, seen):
    read = len(json.dumps(seen.body["messages"])) // 4
    usage = {"prompt_tokens": read, "completion_tokens": 5}
    return chat_chunk("", finish=reason) + sse({"choices": [], "usage": usage}) + sse("[DONE]")


def calling(seen, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{len(seen.body['messages'])}", "function": function}
    return Answer(
        [sse({"choices": [{"delta": {"tool_calls": [call]}}]}), finish("tool_calls", seen)]
    )


def saying(seen, text):
    return Answer([chat_chunk(text, 0.5, [("other", 0.25)]), finish("stop", seen)])


def refunding(answer="Refunded."):
    """Script a model that makes the mistake of refunding cents as dollars."""

    def reply(seen):
        tools = [tool["function"]["name"] for tool in seen.body["tools"]]
        results = sum(message["role"] == "tool" for message in seen.body["messages"])
        if results == 0 and "lookup_order" in tools:
            return calling(seen, "lookup_order", id=77)
        if results < len(tools):
            return calling(seen, "issue_refund", amount_usd=4999)
        return saying(seen, answer)

    return reply
