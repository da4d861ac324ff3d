"""The figures of reasoning, calls and ends, from servers that split a reply themselves."""

from dataclasses import replace

import pytest

from playground.core.errors import UsageError
from playground.core.token_place import REASONING, TokenPlace
from playground.core.tools import Tool
from playground.session import branching
from tests.support.bench import ask
from tests.support.protocols import PROTOCOLS, line, typed
from tests.support.server import Answer, chat_answer, json_answer, sse

TIDE = {"type": "function", "function": {"name": "tide"}}


def entries(*tokens):
    rated = [{"token": token, "logprob": -0.5} for token in tokens]
    return [{**each, "top_logprobs": [each, {"token": "or", "logprob": -2}]} for each in rated]


def chunk(*tokens, end=None, **delta):
    choice = {"index": 0, "delta": delta, "logprobs": {"content": entries(*tokens)}, **(end or {})}
    return sse({"choices": [choice]})


def arguments(text, index=0, **function):
    return [{"index": index, "function": {"arguments": text, **function}}]


def stop(reason):
    return {"finish_reason": "stop", "stop_reason": reason}


def spelling(part):
    return [(token.text, token.as_written) for token in part.tokens if token.logprob is not None]


THINKING = [chunk("<think>"), chunk("Hm", reasoning="Hm"), chunk("</think>"), chunk("\n")]


@pytest.fixture
def vllm(server):
    listed = {"id": "m", "owned_by": "vllm", "max_model_len": 9}
    server.script("/v1/models", json_answer({"data": [listed]}))
    return lambda *events: server.script("/v1/chat/completions", Answer([*events, sse("[DONE]")]))


@pytest.fixture
def ollama(server, python_client):
    def generate(*lines):
        protocol = PROTOCOLS["ollama"]
        server.script(protocol.path, protocol.answer(then=[*lines, protocol.end(False)]))
        return python_client(it={"kind": "ollama", "base_url": server.url}).generate("it:m", "Hi")

    return generate


def test_vllms_markers_and_names_keep_their_figures(vllm, python_client):
    def call(index):
        return [
            chunk("<tool_call>", '{"name": "'),
            chunk("tide", '",', tool_calls=arguments("", index, name="tide")),
            chunk(' "arguments":'),
            chunk(' {"', tool_calls=arguments('{"', index)),
            chunk("a", '":', tool_calls=arguments('a":', index)),
            chunk("1}}", tool_calls=arguments("1}", index)),
            chunk("</tool_call>"),
        ]

    vllm(*THINKING, *call(0), *call(1), chunk("<|im_end|>", end=stop(None)))
    reply = python_client().generate("lab:m", "Hi", tools=[TIDE])
    thought, first, second = reply.parts
    assert spelling(thought) == [("", "<think>"), ("Hm", "Hm"), ("", "</think>")]
    assert first.text == second.text == '{"a":1}'
    own = [('{"', ' {"'), ("a", "a"), ('":', '":'), ("1}", "1}}"), ("", "</tool_call>")]
    assert spelling(first)[-5:] == spelling(second)[-5:] == own
    written = "".join(token.as_written for token in second.tokens)
    assert written == '<tool_call>{"name": "tide", "arguments": {"a":1}}</tool_call>'
    assert reply.end[:3] == ("end_token", "<|im_end|>", -0.5)


def test_what_closes_reasoning_is_not_the_answers(vllm, python_client):
    vllm(*THINKING, chunk("Hi", content="Hi"), chunk("<|im_end|>", end=stop(7)))
    reply = python_client().generate("lab:m", "Hi", stop="X")
    assert spelling(reply.parts[0])[2:] == [("", "</think>"), ("", "\n")]
    assert spelling(reply.parts[1]) == [("Hi", "Hi")]
    assert reply.end.cause == "end_token"


def test_a_stop_sequence_has_the_figures_of_the_tokens_that_spelt_it(vllm, python_client):
    vllm(chunk("Hi", content="Hi"), chunk("EN", content=""), chunk("D", end=stop("END")))
    reply = python_client().generate("lab:m", "Hi", stop=["X", "END"])
    assert (reply.text, reply.end[:3]) == ("Hi", ("stop_sequence", "END", -1))


@pytest.mark.parametrize(("read", "cause"), [(8, "context"), (2, "max_tokens")])
def test_a_full_context_is_told_from_a_limit(read, cause, vllm, python_client):
    usage = sse({"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": 1}})
    vllm(chunk("Hi", content="Hi", end={"finish_reason": "length"}), usage)
    assert python_client().generate("lab:m", "Hi").end.cause == cause


def test_ollamas_call_is_spelt_as_the_model_wrote_it(ollama):
    tokens = ["<tool_call>", '{"name": "', "tide", '", "arguments": {"', "port", '":"', "A", '"}}']
    calls = [{"function": {"name": "tide", "arguments": {"port": port}}} for port in "AB"]
    second = [token.replace("A", "B") for token in tokens]
    early = [line(logprobs=entries(t)) for t in (*tokens, "</tool_call>", *second)]
    reply = ollama(*early, line(message={"tool_calls": calls}, logprobs=entries("</tool_call>")))
    assert [call.text for call in reply.tool_calls] == ['{"port":"A"}', '{"port":"B"}']
    assert [(field.value, field.logprob) for field in reply.fields] == [("A", -0.5), ("B", -0.5)]
    assert [raw for _, raw in spelling(reply.tool_calls[1])] == [*second, "</tool_call>"]


def test_ollamas_call_in_another_form_has_figures_for_its_leaves(ollama):
    tokens = ["<function=", "tide", "><parameter=", "port", ">", "Do", "ver", "</parameter>"]
    call = {"function": {"name": "tide", "arguments": {"port": "Dover"}}}
    reply = ollama(line(logprobs=entries(*tokens)), line(message={"tool_calls": [call]}))
    assert reply.tool_calls[0].text == '{"port": "Dover"}'
    assert [raw for _, raw in spelling(reply.tool_calls[0])] == tokens
    assert reply.fields[0].logprob == -1


def anthropic_end(reason, **more):
    return typed("message_delta", delta={"stop_reason": reason, **more})


@pytest.mark.parametrize(
    ("name", "event", "end"),
    [
        ("anthropic", anthropic_end("stop_sequence", stop_sequence="Y"), ("stop_sequence", "Y")),
        ("anthropic", anthropic_end("end_turn"), ("end_token", None)),
        ("anthropic", anthropic_end("model_context_window_exceeded"), ("context", None)),
        ("cohere", PROTOCOLS["cohere"].end(False), ("end_token", None)),
        (
            "cohere",
            typed("message-end", delta={"finish_reason": "STOP_SEQUENCE"}),
            ("stop_sequence", None),
        ),
        ("tgi", PROTOCOLS["tgi"].end(False), ("end_token", "</s>", -0.1)),
        ("aleph-alpha", PROTOCOLS["aleph-alpha"].end(False), ("end_token", None)),
        ("openai-chat", PROTOCOLS["openai-chat"].end(False), (None, None)),
    ],
)
def test_the_end_is_what_the_protocol_tells(name, event, end, server, python_client):
    protocol = PROTOCOLS[name]
    server.script(protocol.path, protocol.answer("Hi", then=[event]))
    client = python_client(it={"kind": protocol.kind, "base_url": server.url, **protocol.config})
    assert client.generate("it:m", "Hi", stop=["X", "Y"]).end[: len(end)] == end


async def test_vllm_does_not_go_on_from_inside_reasoning(vllm, bench):
    vllm(*THINKING, chunk("Hi", content="Hi", end=stop(None)))
    await ask(workbench := bench("lab:m"))
    (pane,) = workbench.panes
    with pytest.raises(UsageError, match="no going on from inside"):
        branching.branch(workbench, pane, pane.tree.current, TokenPlace(REASONING, 1), "So")


async def test_vllm_shows_its_prompt_with_tools_and_figures(vllm, server, bench):
    vllm(chunk("Hi", content="Hi", end=stop(None)))
    spelt = {"tokens": [1, 5, 6, 7], "token_strs": ["<|im_start|>", "Ġcaf", "Ã", "©"]}
    server.script("/tokenize", json_answer(spelt))
    rated = [None, *({str(n): {"logprob": -n, "decoded_token": ""}} for n in (5, 6, 7))]
    server.script("/v1/completions", json_answer({"choices": [{"prompt_logprobs": rated}]}))
    reply = await ask(workbench := bench("lab:m"))
    reply.request = replace(reply.request, tools=(Tool("tide"),))
    prompt = await workbench.client.prompt_tokens(reply, True)
    assert [(token.text, token.ids, token.logprob) for token in prompt.tokens] == [
        ("<|im_start|>", (1,), None),
        (" caf", (5,), -5),
        ("é", (6, 7), -13),
    ]
    assert (prompt.special, prompt.context_length) == ({0}, 9)
    assert server.posts[1].body["tools"][0]["function"]["name"] == "tide"
    assert server.posts[2].body["prompt"] == spelt["tokens"]


def test_bias_by_text_goes_through_vllms_tokenizer(vllm, server, python_client):
    def tokenize(seen):
        text = seen.body["prompt"]
        return json_answer({"tokens": [len(text)], "token_strs": [text.replace(" ", "Ġ")]})

    vllm(chunk("Hi", content="Hi", end=stop(None)))
    server.script("/tokenize", tokenize)
    python_client().generate("lab:m", "Hi", bias_text={"Paris": -100}, logit_bias={9: 1})
    assert server.posts[-1].body["logit_bias"] == {"9": 1, "5": -100, "6": -100}
    assert "bias_text" not in server.posts[-1].body


def test_bias_by_text_is_left_out_where_there_is_no_tokenizer(server, lab, python_client):
    server.script("m", chat_answer("Hi"))
    client = python_client(it=lab["lab"] | {"like": "vllm"})
    assert "text bias was left out" in client.generate("it:m", "Hi", bias_text={"a": 1}).notices[0]
    assert "bias_text" not in server.posts[-1].body


async def test_a_llama_server_that_would_close_the_reasoning_is_not_asked(server, bench):
    server.script("/v1/models", json_answer({"data": [{"id": "m", "owned_by": "llamacpp"}]}))
    server.script("/apply-template", json_answer({"prompt": "<think>So</think>"}))
    thought = chunk("Hm", reasoning_content="Hm", end={"finish_reason": "length"})
    server.script("/v1/chat/completions", Answer([thought]))
    await ask(workbench := bench("lab:m"))
    (pane,) = workbench.panes
    turn = branching.branch(workbench, pane, pane.tree.current, TokenPlace(REASONING, 0), "So")
    await workbench.wait()
    assert "cannot continue from inside reasoning" in turn.reply.error.message
    assert server.posts[-1].path == "/apply-template"


def test_a_call_that_vllm_sends_at_once_and_respaced_has_figures(vllm, python_client):
    written = chunk("[TOOL_CALLS]", "tide", '{"', "port", '":"', "Dover", '"}')
    vllm(written, chunk(tool_calls=arguments('{"port": "Dover"}', name="tide"), end=stop(None)))
    reply = python_client().generate("lab:m", "Hi", tools=[TIDE])
    assert (reply.tool_calls[0].text, reply.fields[0].logprob) == ('{"port": "Dover"}', -0.5)
