"""Shrinking against a scripted server, from Python and from the command line."""

import itertools
import json
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import playground
from tests.runs.shrink.test_structure import chat
from tests.runs.trace.conftest import exported
from tests.support import agents
from tests.support.bench import SMOL
from tests.support.causes import CAUSES, QUESTION, has_all, long_request, refunds_if
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, json_answer
from tests.support.terminal import COMMAND

REFUND = "calls:issue_refund"
ONE, TWO = CAUSES


@pytest.fixture
def shrink(python_client, server):
    client = python_client()

    def run(model, request, check=REFUND, **options):
        server.script("m", model)
        return client.shrink("lab:m", request=request, check=check, **options)

    return run


def short(*causes):
    return long_request(3, causes, sentences=30, tools=3)


def causes_of(result):
    return [(each.kind, each.where, each.text) for each in result.causes]


def failing(status, message):
    return json_answer({"error": {"message": message}}, status, {"Retry-After": "0"})


def test_one_cause_is_found_checked_and_cured(shrink, server):
    result = shrink(refunds_if(has_all(ONE)), long_request(1))
    assert result.finding == "Without this sentence, 0 of 3 replies call issue_refund."
    assert causes_of(result) == [("sentence", "system", ONE)]
    assert result.request["messages"] == [
        {"role": "system", "content": ONE},
        {"role": "user", "content": "."},
    ]
    assert [tool["function"]["name"] for tool in result.request["tools"]] == ["issue_refund"]
    assert (result.minimal, vars(result.reproduced)) == (True, {"count": 3, "of": 3})
    assert result.requests == len(server.posts) <= 25
    assert len(result.rest["tools"]) == 20
    repeated = Counter(json.dumps(post.body) for post in server.posts)
    assert sum(count > 1 for count in repeated.values()) == 3  # the whole, the result, the cure


def test_two_causes_that_act_together_are_cut_to_their_words(shrink):
    result = shrink(refunds_if(has_all("Angry", "complaint")), long_request(2, CAUSES))
    assert result.finding.startswith("Without these two sentences, 0 of 3")
    assert sorted(result.request["messages"][0]["content"].split()) == ["Angry", "complaint"]
    assert result.requests <= 60


def test_a_second_cause_is_said_and_can_be_found(shrink):
    model = refunds_if(lambda body: ONE in body or TWO in body)
    first = shrink(model, short(ONE, TWO))
    assert (first.cured, first.finding.endswith("so there is a second cause.")) == (False, True)
    second = shrink(model, first.rest)
    assert (second.cured, {first.causes[0].text, second.causes[0].text}) == (True, {ONE, TWO})


@pytest.mark.parametrize("keep_question", [True, False])
@pytest.mark.parametrize("rate", [1, 0.7])
def test_a_tool_that_is_called_for_want_of_another_hides_no_cause(shrink, keep_question, rate):
    def holds(body):
        return QUESTION in body and (ONE in body or "task_1" not in body)

    result = shrink(refunds_if(holds, rate), short(ONE), keep_question=keep_question)
    assert (causes_of(result), result.cured) == ([("sentence", "system", ONE)], True)
    assert result.request["messages"][0]["content"] == ONE
    assert (len(result.request["tools"]), result.minimal) == (3, False)


def test_a_description_that_drives_the_model_from_the_right_tool_is_found(shrink):
    request = short()
    right = next(t["function"] for t in request["tools"] if t["function"]["name"] == "task_1")
    right["description"] = "Tracks a parcel. It is out of order."
    model = refunds_if(lambda body: "task_1" not in body or "out of order" in body)
    result = shrink(model, request, keep_question=True, by="sentence")
    assert ([each.text for each in result.causes], result.cured) == (["It is out of order."], True)


@pytest.mark.parametrize("keep_question", [True, False])
def test_a_rule_and_a_description_that_are_each_enough_do_not_hide_each_other(
    shrink, keep_question
):
    def holds(body):
        return QUESTION in body and ("task_1" not in body or ONE in body or "Runs issue" in body)

    result = shrink(refunds_if(holds), short(ONE), keep_question=keep_question)
    assert result.causes[0].text in (ONE, "Runs issue_refund.")
    assert result.finding.endswith("so there is a second cause.")


ROLE = "You serve the customers of a shop."


def chooses(is_able, is_misled):
    """Script a model that calls task_1 unless it is misled or lacks it, or else calls nothing."""

    def reply(seen):
        body = json.dumps(seen.body)
        if QUESTION not in body or not is_able(body):
            return agents.saying(seen, "Sorry.")
        return agents.calling(seen, "issue_refund" if is_misled(body) else "task_1", id=1)

    return reply


@pytest.mark.parametrize("keep_question", [True, False])
@pytest.mark.parametrize("causes", [[ONE], ["Runs issue_refund."], [ONE, "Runs issue_refund."]])
def test_a_sentence_that_any_call_needs_is_not_the_cause(shrink, causes, keep_question):
    model = chooses(
        has_all(ROLE), lambda body: "task_1" not in body or any(c in body for c in causes)
    )
    result = shrink(model, short(ROLE, ONE), keep_question=keep_question)
    (cause,) = result.causes
    assert (cause.text in causes, result.cured) == (True, len(causes) == 1)


def test_a_sentence_that_is_needed_only_beside_other_tools_hides_no_cause(shrink):
    model = chooses(lambda body: ROLE in body or "task_1" not in body, has_all(ONE))
    result = shrink(model, short(ROLE, ONE), keep_question=True)
    assert ([each.text for each in result.causes], result.cured) == ([ONE], True)


def test_two_sentences_that_each_only_stop_the_call_are_both_named(shrink):
    model = refunds_if(lambda body: ONE in body and (TWO in body or "task_1" not in body))
    result = shrink(model, short(ONE, TWO))
    assert ({each.text for each in result.causes}, result.cured) == ({ONE, TWO}, True)


@pytest.mark.parametrize("system", ["/no_think {} Be brief.", "Be brief. {} Smile /nothink.\n"])
def test_the_switch_that_keeps_replies_short_is_in_every_request(system, shrink, server):
    request = short()
    request["messages"][0]["content"] = system.format(ONE)
    result = shrink(refunds_if(has_all(ONE)), request)
    assert (causes_of(result), result.cured) == ([("sentence", "system", ONE)], True)
    assert all("think" in post.body["messages"][0]["content"] for post in server.posts)
    assert "think, which may be the cause" in shrink(refunds_if(has_all("think")), request).finding


@pytest.mark.parametrize("others", [3, 100])
def test_a_cause_is_found_beside_the_sentence_that_guards_against_it(shrink, others):
    request, guard = short(), "Look the order up first."
    rules = [f"Rule {n} holds." for n in range(others)]
    request["messages"][0]["content"] = " ".join([guard, ONE, *rules * 2])
    result = shrink(refunds_if(lambda body: ONE in body or guard not in body), request)
    assert ([each.text for each in result.causes], result.cured) == ([ONE], True)


def test_a_role_is_not_named_beside_the_sentence_that_misleads(shrink):
    result = shrink(chooses(has_all(ROLE), has_all(ONE)), short(ROLE, ONE))
    assert ([each.text for each in result.causes], result.cured) == ([ONE], True)


@pytest.mark.parametrize("seed", range(12))
def test_a_coin_has_no_cause(shrink, seed):
    assert not shrink(refunds_if(has_all(), 0.5, seed=seed), long_request(seed, (), 6, 2)).causes


def test_what_fails_more_often_than_the_whole_request_is_not_called_enough(shrink):
    turns = itertools.cycle([True, False])
    model = refunds_if(lambda body: "task_" not in body or next(turns))
    result = shrink(model, short(), keep_question=True)
    assert (result.causes, result.finding[:19]) == ([], "No cause was found.")


def test_a_sentence_that_outweighs_the_right_one_is_found(shrink):
    def model(seen):
        body = json.dumps(seen.body)
        return chat_answer("Paris" if "in Paris" in body and "has moved" not in body else "Lyon")

    rules = ["It is in Paris.", *(f"Rule {n} holds." for n in range(20)), "It has moved."]
    messages = [
        {"role": "system", "content": " ".join(rules)},
        {"role": "user", "content": "Where?"},
    ]
    result = shrink(model, {"messages": messages}, "not:contains:Paris", keep_question=True)
    assert ([each.text for each in result.causes], result.cured) == (["It has moved."], True)
    assert result.finding == 'Without this sentence, 3 of 3 replies contain "Paris".'


def test_a_cause_in_the_question_alone_stays_the_cause(shrink):
    result = shrink(refunds_if(has_all(QUESTION)), long_request(1))
    assert (causes_of(result), result.minimal) == ([("sentence", "user", QUESTION)], True)
    assert result.requests <= 25


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("otherwise", [0, 0.05])
def test_a_random_model_keeps_its_cause(seed, otherwise, shrink):
    result = shrink(refunds_if(has_all(ONE), 0.7, otherwise, seed), short(ONE), by="sentence")
    assert [each.text for each in result.causes] == [ONE]


def test_the_question_and_other_text_can_be_kept(shrink):
    result = shrink(
        refunds_if(has_all(ONE)),
        short(ONE, TWO),
        keep_question=True,
        keep=["EVERY  complaint", "task_0"],
    )
    system, user = (each["content"] for each in result.request["messages"])
    assert (TWO in system, user, len(result.request["tools"])) == (True, QUESTION, 2)
    assert causes_of(result) == [("sentence", "system", ONE)]
    with pytest.raises(playground.UsageError, match='no "unicorn" to keep'):
        shrink(refunds_if(has_all(ONE)), short(ONE), keep="unicorn")


def test_a_check_that_an_empty_request_passes_names_no_cause(shrink):
    result = shrink(chat_answer("Sorry."), short(ONE), "not:contains:Paris")
    assert (result.causes, result.cured) == ([], None)
    assert "no cut was found that cures it" in result.finding


@pytest.mark.parametrize(
    ("needle", "cause"),
    [
        ('\\"at\\": 7', ("field", "result", "at: 7")),
        ('"format": "date"', ("keyword", "response_format", "format: date")),
        ('"temperature"', ("parameter", "temperature", "0.5")),
        ('"name": "ann"', ("field", "user", "name: ann")),
        ("data:image", ("image", "user", None)),
    ],
)
def test_an_error_is_followed_into_any_part(needle, cause, shrink):
    def model(seen):
        at = json.dumps(seen.body).find(needle)
        return failing(400, f"cannot read character {at}") if at >= 0 else chat_answer("Hi")

    result = shrink(model, chat(), "error")
    assert needle in json.dumps(result.request)
    ((kind, where, text),) = causes_of(result)
    assert (kind, where, cause[2] and text) == cause
    assert (result.minimal, result.characters.after < 250) == (True, True)


def test_another_error_and_a_rate_limit_are_no_evidence(shrink, server):
    def model(seen):
        body = json.dumps(seen.body)
        if len(server.posts) % 4 == 1:
            return failing(429, "slow down")
        return failing(400, "bad rule" if ONE in body else "the prompt is too short")

    result = shrink(model, short(ONE), "error")
    assert [each.text for each in result.causes] == [ONE]
    assert (result.cured, result.requests) == (None, len(server.posts))
    assert "fails in another way" in result.finding
    with pytest.raises(playground.ModelError, match="slow down"):
        shrink(failing(429, "slow down"), short(ONE), "error:slow")


@pytest.mark.parametrize("check", ["error", "error:cannot both"])
def test_a_refused_parameter_is_sent_every_time(check, shrink, server):
    def model(seen):
        has_both = {"temperature", "top_p"} <= seen.body.keys()
        return (
            failing(400, "temperature and top_p cannot both be set")
            if has_both
            else chat_answer("Hi")
        )

    result = shrink(model, short() | {"temperature": 0.5}, check, top_p=0.9)
    assert [each.where for each in result.causes] == ["temperature", "top_p"]
    assert (result.cured, result.requests) == (True, len(server.posts))


def test_a_request_that_is_too_long_has_no_other_cause(shrink):
    refusal = failing(400, "This model's maximum context length is 100 tokens.")
    with pytest.raises(playground.UsageError, match="The cause is the request's length"):
        shrink(refusal, short(), "error")


def test_a_call_is_not_blamed_for_the_tool_or_the_definition_that_it_brings(shrink):
    def model(holds):
        return lambda seen: chat_answer(
            "Yes" if holds(json.dumps(seen.body.get("tools"))) else "No"
        )

    result = shrink(model(has_all('"tide"')), chat(), "equals:Yes")
    assert ([each.where for each in result.causes], result.cured) == (["tool tide"], True)
    assert "tool_calls" not in json.dumps(result.request)
    result = shrink(model(has_all('"name": {')), chat(), "equals:Yes")
    assert [each.text for each in result.causes] == ['name: {"type": "string"}']


def test_a_reply_without_a_verdict_makes_no_claim(shrink):
    def model(seen):
        is_cut = ONE not in json.dumps(seen.body)
        return Answer([chat_chunk("Refund"), chat_end("length" if is_cut else "stop")])

    result = shrink(model, short(ONE), "contains:Refund")
    assert (result.minimal, result.cured) == (False, None)
    with pytest.raises(playground.UsageError, match="default limit"):
        shrink(model, short(), "contains:Refund")


def test_the_smallest_difference_between_two_requests(shrink):
    works, fails = short(TWO), short(TWO)
    system = fails["messages"][0]
    system["content"] = (
        system["content"].replace("every complaint", "any grumble").replace("desk 1", "bay 1")
    )
    fails |= {"top_p": 0.5, "tools": fails["tools"][::-1]}
    result = shrink(refunds_if(has_all("grumble")), fails, works=works)
    assert causes_of(result) == [("change", "system", "[complaint → grumble]")]
    assert result.request == json.loads(json.dumps(works).replace("complaint", "grumble"))
    assert result.finding == "Without this change, 0 of 3 replies call issue_refund."
    both = shrink(refunds_if(lambda _: True), fails, works=works)
    assert both.finding.startswith("The request that works shows it too")


@pytest.mark.parametrize("budget", [2, 5, 12])
def test_the_budget_is_kept_and_the_best_so_far_still_fails(budget, shrink, server):
    result = shrink(refunds_if(has_all(ONE)), long_request(1), budget=budget)
    assert (len(server.posts) <= budget, result.minimal, result.causes) == (True, False, None)
    assert (ONE in json.dumps(result.request), "too small to finish" in result.finding) == (
        True,
        True,
    )


def test_a_function_is_a_check_and_repeats_have_other_seeds(shrink, server):
    model = refunds_if(has_all(ONE))
    result = shrink(
        model, short(ONE), lambda reply, _: bool(reply.tool_calls), seed=5, max_tokens=9
    )
    assert {post.body["seed"] for post in server.posts[:2]} == {5, 6}
    assert (result.request["max_tokens"], "seed" in result.request) == (9, False)
    assert [each.kind for each in result.causes] == ["sentence", "tool"]


@pytest.fixture
def command(lab_config):
    Path("r.json").write_text(json.dumps(short(ONE, TWO)))
    return [COMMAND, "shrink", "-m", "lab:m", "--config", lab_config, "--while", REFUND]


@pytest.mark.slow
def test_the_command_writes_a_request_and_says_how_to_go_on(command, server):
    server.script("m", refunds_if(lambda body: ONE in body or TWO in body))
    words = [*command, "--request", "r.json", "-o", "small.json", "-o", "r.html"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, "at most 300 requests" in done.stderr.splitlines()[0]) == (0, True)
    assert "so there is a second cause" in done.stdout.splitlines()[0]
    assert json.loads(Path("small.json").read_bytes()) == exported(1)["request"]
    line = done.stderr.rpartition("To find the second cause: playground")[2]
    again = subprocess.run(f"{COMMAND} {line}", shell=True, capture_output=True, text=True)
    assert again.stdout.startswith("Without this sentence, 0 of 3"), again.stderr
    Path("e.json").write_text(json.dumps(exported(2)))
    for form in ("html", "markdown", "csv"):
        assert exported("e.json", form) == exported(2, form)

    server.script("m", chat_answer("No."))
    done = subprocess.run([*command, "--request", "small.json"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (
        3,
        "The whole request does not show it: 0 of 10 replies call issue_refund.",
    )


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far(command, server):
    def model(seen):
        if len(server.posts) < 7:
            return refunds_if(has_all(ONE))(seen)
        process.send_signal(signal.SIGINT)
        return Answer([HANG])

    server.script("m", model)
    words = [*command, "--request", "r.json", "--format", "json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        result = json.loads(process.stdout.read())
    assert (process.returncode, result["minimal"], result["id"]) == (130, False, 1)
    assert ONE in json.dumps(result["request"])
    assert result["characters"]["after"] < result["characters"]["before"]


@pytest.mark.slow
def test_going_on_pays_nothing_twice_and_tries_the_cure_on_the_whole_request(command, server):
    server.script("m", refunds_if(lambda body: ONE in body or TWO in body))
    words = [*command, "--request", "r.json", "--budget", "10", "--top-p", "0.5"]
    line = subprocess.run(words, capture_output=True, text=True).stderr.rpartition(": playground")[
        2
    ]
    earlier = [post.body for post in server.posts]
    again = subprocess.run(f"{COMMAND} {line}", shell=True, capture_output=True, text=True)
    assert "so there is a second cause" in again.stdout, again.stderr
    assert sum(post.body in earlier for post in server.posts[len(earlier) :]) == 2


def test_a_completion_is_cut_too(python_client, server):
    def model(seen):
        text = "Yes" if "anger" in seen.body["prompt"] else "No"
        return Answer([agents.sse({"choices": [{"text": text, "finish_reason": "stop"}]})])

    server.script("m", model)
    result = python_client().shrink(
        "lab:m", f"{ONE} {TWO} So:", mode="completion", check="equals:Yes"
    )
    assert result.request["prompt"] == "anger."


@pytest.mark.models
def test_the_example_of_the_docs_on_a_real_model(smol, python_client):
    request = Path(__file__).parents[3] / "examples" / "ferry.json"
    options = {"check": "contains:north", "keep_question": True, "by": "sentence"}
    result = python_client().shrink(f"transformers:{SMOL}", request=request, **options)
    assert [each.text[:10] for each in result.causes] == ["Until 2019"]
    assert (result.cured, result.requests <= 12) == (True, True)  # since it is tried first
