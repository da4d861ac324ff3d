"""Whole streams as Anthropic and OpenAI's Responses API send them, with what only they have."""

from tests.support.protocols import typed
from tests.support.server import Answer

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {"port": "Hull"}}
CACHED = {"input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7}


def claude_events(searches=False):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-x"}
    usage = CACHED | {"output_tokens": 1}
    blocks = [
        (
            THINKING | {"thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": "signed"},
        ),
        *[
            (SEARCH | {"input": {}}, {"type": "input_json_delta", "partial_json": '{"q": "x"}'}),
            (FOUND,),
        ]
        * searches,
        (
            TOOL_USE | {"input": {}},
            {"type": "input_json_delta", "partial_json": '{"port": '},
            {"type": "input_json_delta", "partial_json": '"Hull"}'},
        ),
    ]
    events = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use", "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 9}})
    return [*events, {"type": "message_stop"}]


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
FUNCTION_CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "tide",
    "arguments": '{"port": "Hull"}',
    "status": "completed",
}


def gpt_response():
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "gpt-x",
        "status": "completed",
        "output": [REASONING, FUNCTION_CALL],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 0},
            "output_tokens": 9,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": 109,
        },
    }


def gpt_events(response):
    events = [{"type": "response.created", "response": response | {"output": [], "usage": None}}]
    for index, item in enumerate(response["output"]):
        for stage in ("added", "done"):
            kind = f"response.output_item.{stage}"
            events.append({"type": kind, "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def stream_of(events):
    return Answer([typed(event["type"], **event) for event in events])
