"""A logged request with a tool, and a server's answers to it."""

import json

from tests.support.server import Answer, chat_chunk, chat_end, sse

PORT = {
    "type": "object",
    "properties": {"port": {"type": "string"}},
    "required": ["port"],
    "additionalProperties": False,
}
TIDE = {
    "type": "function",
    "function": {"name": "tide", "description": "The next high tide.", "parameters": PORT},
}
BODY = {
    "model": "gpt-4.1",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Ahoy"},
        {"role": "user", "content": "When is high tide in Hull?"},
    ],
    "tools": [TIDE],
    "temperature": 0.3,
}
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c6360000002000001e221bc330000000049454e44ae426082"
)


def log_line(question, answer):
    request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": question}]}
    response = {"choices": [{"message": {"role": "assistant", "content": answer}}]}
    return json.dumps({"request": request, "response": response}) + "\n"


def call_answer(*arguments, name="tide"):
    """Answer with a call for each text of arguments."""
    calls = [
        {"index": at, "id": f"c{at}", "function": {"name": name, "arguments": text}}
        for at, text in enumerate(arguments)
    ]
    return Answer([sse({"choices": [{"delta": {"tool_calls": calls}}]}), chat_end("tool_calls")])


def rated_answer(*tokens):
    """Answer with a token for each text and probability."""
    return Answer([*(chat_chunk(text, p, [("?", 0.01)]) for text, p in tokens), chat_end()])


def said(post):
    return [(message["role"], message.get("content")) for message in post.body["messages"]]
