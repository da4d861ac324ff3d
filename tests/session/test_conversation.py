import json
import os
import subprocess

import pytest

from playground.config.loading import load_config
from playground.core.conversation_tree import MutedMessage
from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.request import Mode, ModelRef
from playground.core.sweep import Sweep
from playground.core.token_place import ANSWER, TokenPlace
from playground.reports import request_code
from playground.runs.options import OptionReader
from playground.session import branching, conversation, scoring
from playground.session.conversation import follow_up
from tests.support.bench import ask, until, workers
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, sse


@pytest.fixture
def talk(server, bench):
    for model in "ab":
        server.script(model, *(chat_answer(f"{model}{n}", " and", " so") for n in range(1, 6)))
    return bench("lab:a", "lab:b")


async def say(workbench, *prompts):
    for prompt in prompts:
        follow_up(workbench, prompt)
        await workbench.wait()


def sent(server, model):
    body = [post.body for post in server.posts if post.body["model"] == model][-1]
    return [message["content"] for message in body["messages"]]


async def test_each_pane_has_its_own_history_and_system_prompt(talk, server):
    talk.system, talk.panes[1].system = "Shared", "Own"
    await say(talk, "one", "two")
    assert sent(server, "a") == ["Shared", "one", "a1 and so", "two"]
    assert sent(server, "b") == ["Own", "one", "b1 and so", "two"]
    talk.start_new_chat()
    await say(talk, "three")
    assert sent(server, "a") == ["Shared", "three"]


async def test_attempts_keep_their_settings_and_what_followed_them(talk, server):
    await say(talk, "one", "two")
    tree = talk.panes[0].tree
    talk.params["seed"] = 4
    assert conversation.edit(talk, tree.path[0], "uno") == 2
    await talk.wait()
    assert sent(server, "b") == ["uno"]
    assert [turn.reply.request.params.get("seed") for turn in tree.path] == [4]
    tree.show_sibling(tree.path[0], -1)
    assert [(t.prompt, t.reply.request.params.get("seed")) for t in tree.path] == [
        ("one", None),
        ("two", None),
    ]


async def test_adopting_gives_all_panes_one_history_and_loses_none(talk, server):
    await say(talk, "one")
    first, second = talk.panes
    conversation.adopt(talk, first, first.tree.current)
    await say(talk, "two")
    assert sent(server, "b") == ["one", "a1 and so", "two"]
    assert second.tree.show_sibling(second.tree.path[0], 1).reply.text == "b1 and so"


async def test_a_turn_without_a_reply_is_left_out_and_announced(server, bench):
    server.script("m", Answer([HANG]), chat_answer("Hi"))
    workbench = bench("lab:m")
    follow_up(workbench, "one")
    await until(lambda: server.posts)
    await say(workbench, "two")
    assert sent(server, "m") == ["two"]
    assert workbench.panes[0].reply.notices == ["Turn 1 has no reply, so it was left out."]


async def test_a_server_continues_through_a_prefill_and_the_prefix_keeps_its_figures(server, bench):
    server.script("m", chat_answer("One", " two", end=chat_end("length")), chat_answer(" three"))
    workbench = bench("lab:m")
    workbench.prefill = "So: "
    before, pane = await ask(workbench), workbench.panes[0]
    after = branching.continue_reply(workbench, pane, pane.tree.current).reply
    await workbench.wait()
    assert sent(server, "m") == ["Hi", "So: One two"]
    assert (after.text, list(after.tokens)[:2]) == ("One two three", list(before.tokens))
    with pytest.raises(UsageError, match="ended this reply itself"):
        branching.continue_reply(workbench, pane, pane.tree.current)


async def test_branching_on_a_server(talk, server):
    await say(talk, "one")
    pane = talk.panes[0]
    original = pane.tree.current
    picked = branching.branch(talk, pane, original, TokenPlace(ANSWER, 1), 1)
    await talk.wait()
    assert sent(server, "a") == ["one", "a1other"]
    assert picked.reply.tokens[1].logprob == original.reply.tokens[1].top[1].logprob
    typed = branching.branch(talk, pane, original, TokenPlace(ANSWER, 2), " mine")
    await talk.wait()
    assert (typed.reply.tokens[2].text, typed.reply.tokens[2].logprob) == (" mine", None)
    points = [pane.tree.branch_points(turn) for turn in (original, picked, typed)]
    assert points == [{1, 2}, {1}, {1, 2}]
    assert pane.tree.show_sibling(typed, 1, at=2) is original
    assert pane.tree.show_sibling(original, 1, at=2) is typed


async def test_a_fork_reaches_every_pane_and_one_that_cannot_says_so(talk, server, bench):
    server.script("c", chat_answer("c1"))
    providers = {"openai": {"base_url": server.url}}
    workbench = bench(
        "lab:a", "lab:b", "openai:c", "demo:bigram", providers=providers, max_tokens=3
    )
    await say(workbench, "one", "two")
    first, _, stiff, local = workbench.panes
    branching.fork(workbench, first, first.tree.current, TokenPlace(ANSWER, 2))
    await workbench.wait()
    assert sent(server, "a") == sent(server, "b") == ["one", "a1 and so", "two", "a2 and"]
    assert "takes no prefill" in stiff.reply.error.message
    assert local.reply.text.startswith("a2 and")
    assert local.reply.tokens[1].logprob is not None


async def test_a_fork_of_an_adopted_reply_keeps_its_muted_messages(talk):
    await say(talk, "one")
    first, second = talk.panes
    muted = first.tree.current.muted = (MutedMessage(0, Message.of("user", "Aside")),)
    conversation.adopt(talk, first, first.tree.current)
    branching.fork(talk, second, second.tree.current, TokenPlace(ANSWER, 1))
    await talk.wait()
    assert [pane.tree.current.muted for pane in talk.panes] == [muted, muted]


async def test_a_score_says_which_turn_its_prompt_lacks(bench):
    workbench = bench("demo:bigram")
    (pane,), left_out = workbench.panes, "Turn 1 has no reply, so it was left out."
    follow_up(workbench, "one")
    pane.cancel()
    scoring.score_text(workbench, "The keeper", "two")
    await workbench.wait()
    assert left_out in pane.reply.notices
    conversation.edit(workbench, pane.tree.current, "three")
    await workbench.wait()
    assert (pane.tree.current.prompt, left_out in pane.reply.notices) == ("three", True)


async def test_a_completion_has_no_history(server, bench):
    server.script("m", Answer([sse({"choices": [{"text": " b"}]}), chat_end()]))
    workbench = bench("lab:m")
    workbench.mode = Mode.COMPLETION
    await say(workbench, "a", "c")
    assert server.posts[-1].body["prompt"] == "c"


async def test_in_turn_only_one_local_model_is_ever_loaded(bench):
    workbench = bench("demo:bigram", "demo:trigram", "demo:bigram", max_tokens=5)
    workbench.limiter.sequential = True
    alive, statuses = set(), set()

    def watch(pane):
        statuses.add(pane.status)
        if pane.status == "streaming":
            alive.add(len(workers()))

    workbench.listeners.append(watch)
    await ask(workbench)
    assert (alive, "queued" in statuses) == ({1}, True)
    assert {pane.status for pane in workbench.panes} == {"completed"}


async def test_curl_repeats_the_request_and_holds_no_secret(server, bench, lab, monkeypatch):
    secrets = {"LAB_KEY": "sk-hush-1234", "GATE": "gate-hush-5678"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    server.script("m", chat_answer("Hi"))
    own = {
        "api_key_env": "LAB_KEY",
        "headers_env": {"X-Gate": "GATE"},
        "headers": {"X-Team": "hush"},
    }
    workbench = bench("lab:m", providers={"lab": lab["lab"] | own}, seed=1)
    reply = await ask(
        workbench, 'it\'s $(touch ran) `x`\nJSON\n\x1b\u202e😀 {"key": "v"}' + "a" * 200_000
    )
    command = request_code.as_curl(reply.request_record)
    assert "hush" not in command
    assert command.replace("\n", "").isprintable()
    environment = os.environ | {"X_TEAM": "hush"}
    subprocess.run(["sh"], input=command.encode(), env=environment, check=True)  # noqa: ASYNC221
    ours, curls = server.posts
    assert curls.body == ours.body
    for name in ("authorization", "x-gate", "x-team", "content-type"):
        assert curls.headers[name] == ours.headers[name]


async def test_a_secret_in_the_configs_body_is_not_kept(server, bench, lab):
    body = {"api_key": "hush", "api_keys": ["hush"], "extra_headers": {"X": "hush"}, "n": "1"}
    server.script("m", chat_answer("Hi"))
    reply = await ask(bench("lab:m", providers={"lab": lab["lab"] | {"body": body}}))
    assert ("hush" in reply.request_record.body, json.loads(reply.request_record.body)["n"]) == (
        False,
        "1",
    )


async def test_cost_is_from_the_config_or_the_price_list_or_unknown(server, bench, lab):
    from playground.providers.remote.prices import cost_of

    counts = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage = sse({"usage": counts | {"prompt_tokens_details": {"cached_tokens": 400}}})
    server.script("m", Answer([chat_chunk("Hi", 0.5), usage, chat_end()]))
    priced = lab["lab"] | {"price": {"input": 2, "cached_input": "0.5", "output": 8}}
    workbench = bench("priced:m", "lab:m", providers={"priced": priced})
    reply = await ask(workbench)
    assert (await workbench.client.cost(reply)).dollars == pytest.approx(0.0022)
    assert await workbench.client.cost(workbench.panes[1].reply) is None
    listed = cost_of("gpt-4.1", "https://api.openai.com/v1", {}, reply.usage, 1.75e9)
    assert listed == (pytest.approx(0.0022), "genai-prices")


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("temperature=0, 0.7,unset", "temperature", [0, 0.7, None]),
        ("Seed=1..3,9", "seed", [1, 2, 3, 9]),
        ("top-p=0.5,", "top_p", [0.5]),
        ('stop=\\n,"a,b"', "stop", [("\n",), ("a,b",)]),
        ("stop=[null]", "stop", [None]),
        ("stop=[1]", "stop", [("[1]",)]),
        ('stop=["a,b", null]', "stop", [("a,b",), None]),
        ("logit_bias=5=-100,6=1", "logit_bias", [{5: -100}, {6: 1}]),
    ],
)
async def test_a_sweep_makes_a_pane_for_each_value(text, name, values, bench):
    workbench = bench("lab:a", "lab:b")
    pane, layers = workbench.panes[0], OptionReader(load_config(), {}).sweep(Sweep.parse(text))
    workbench.fan_out(pane, [pane.setup.merge(layer) for layer in layers])
    assert [pane.overrides for pane in workbench.panes] == [*({name: v} for v in values), {}]
    assert workbench.panes[-2].model == ModelRef("lab", "a")


@pytest.mark.parametrize(
    ("text", "words"),
    [("temp=1", "temperature"), ("seed", "A,B,C"), ("seed=1..999999999999", "at most 32")],
)
def test_a_wrong_sweep(text, words):
    with pytest.raises(UsageError, match=words):
        Sweep.parse(text)
