"""A request in each protocol, as a program would log it, with much that only its protocol has."""

import json

from playground.importers.reading import read_requests

PIXEL = "iVBORw0KGgo="
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
HEIGHT = {"type": "object", "properties": {"height": {"type": "number"}}}
CACHED = {"cache_control": {"type": "ephemeral"}}
SYSTEM, QUESTION, RESULT, LAST = "Be brief.", "Tide at Åland?", "2.1 m", "And tomorrow?"
ARGUMENTS = '{"port": "Åland"}'

CHAT = {
    "model": "gpt-4.1",
    "messages": [
        {"role": "developer", "content": SYSTEM},
        {
            "role": "user",
            "name": "ada",
            "content": [
                {"type": "text", "text": QUESTION},
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
                {"type": "file", "file": {"file_id": "file-1"}},
            ],
        },
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {
                    "id": "call_1",
                    "type": "function",
                    "function": {"name": "tide", "arguments": ARGUMENTS},
                }
            ],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": RESULT},
        {"role": "user", "content": LAST},
    ],
    "tools": [
        {"type": "function", "function": {"name": "tide", "parameters": PORT}},
        {"type": "custom", "custom": {"name": "sql"}},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "h", "schema": HEIGHT}},
    "temperature": 1,
    "max_tokens": 50,
    "stop": "END",
    "user": "u-17",
    "service_tier": "flex",
}

RESPONSES = {
    "model": "gpt-4.1",
    "instructions": SYSTEM,
    "input": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": QUESTION},
                {
                    "type": "input_image",
                    "image_url": f"data:image/png;base64,{PIXEL}",
                    "detail": "auto",
                },
                {"type": "input_file", "file_id": "file-1"},
            ],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"},
        {
            "type": "web_search_call",
            "id": "ws_1",
            "status": "completed",
            "action": {"type": "search", "query": "tide"},
        },
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "call_1",
            "name": "tide",
            "arguments": ARGUMENTS,
        },
        {"type": "function_call_output", "call_id": "call_1", "output": RESULT},
        {"role": "user", "content": LAST},
    ],
    "tools": [
        {"type": "function", "name": "tide", "parameters": PORT, "strict": False},
        {"type": "web_search"},
    ],
    "tool_choice": "auto",
    "text": {"format": {"type": "json_schema", "name": "h", "schema": HEIGHT}, "verbosity": "low"},
    "temperature": 1,
    "max_output_tokens": 50,
    "truncation": "auto",
}

ANTHROPIC = {
    "model": "claude-sonnet-4-5",
    "system": [{"type": "text", "text": SYSTEM, **CACHED}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": QUESTION},
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
                },
                {"type": "document", "source": {"type": "url", "url": "https://a.example/t.pdf"}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},
                {"type": "tool_use", "id": "call_1", "name": "tide", "input": {"port": "Åland"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "call_1", "content": RESULT},
                {"type": "text", "text": LAST},
            ],
        },
    ],
    "tools": [
        {"name": "tide", "input_schema": PORT, **CACHED},
        {"type": "web_search_20250305", "name": "web_search"},
    ],
    "tool_choice": {"type": "auto"},
    "output_config": {"format": {"type": "json_schema", "schema": HEIGHT}},
    "temperature": 1,
    "max_tokens": 50,
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u-17"},
}

BODIES = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
HELLO = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello"}]}


def read_all(given):
    return read_requests(given if isinstance(given, str) else json.dumps(given), "the log")


def read(given):
    (request,) = read_all(given)
    return request


def body_of(given):
    return json.loads(read(given).body.text)
