"""`why`: every effect is the difference between two scores, and the planted fact comes first."""

import json
import math
import re
import signal
import subprocess
from pathlib import Path

import pytest

import playground
from playground.analysis.sources import sources_of
from playground.core.attribution import Ablation, Attribution, Rival, ScoredToken, Unit
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.messages import Message
from playground.core.request import Request
from playground.runs.why.focus import Excerpt, find_text
from playground.runs.why.report import format_finding
from playground.runs.why.work import Attributor, attribution_for
from playground.session.conversation import rerun_without
from tests.cli.test_run import run
from tests.support.bench import SMOL, ask
from tests.support.comparisons import HOSTILE, everything, load, read_document, recording, render
from tests.support.planted import DISTRACTORS, planted
from tests.support.requests import TIDE
from tests.support.server import HANG, Answer, chat_answer
from tests.support.terminal import COMMAND

MODEL = f"transformers:{SMOL}"
STORY = "The storm came at night. The cat slept. The bell rang."


@pytest.fixture(scope="module")
def smol_client(smol, tmp_path_factory):
    (config := tmp_path_factory.mktemp("why") / "empty.toml").touch()
    with playground.Client(config) as client:
        yield client


def total(score):
    return sum(token.logprob for part in score.parts for token in part.tokens)


def cut(text, source):
    assert text[source.start : source.end] == source.text
    return text[: source.start] + text[source.end :]


def strongest(why):
    """Return the source that matters most, other than the question."""
    return max(why.sources[:-1], key=lambda source: source.effect)


@pytest.mark.models
@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_an_effect_is_the_difference_between_two_scores(mode, smol_client):
    prompt, reply = "Kofi lives in Oslo. It rains there. Kofi lives in", " Oslo, they say."
    why = smol_client.why(MODEL, prompt, reply=reply, mode=mode)
    whole = total(smol_client.score(MODEL, reply, prompt, mode=mode))
    assert (why.logprob, len(why.sources)) == (pytest.approx(whole, abs=0.002), 3)
    for source in why.sources:
        rest = total(smol_client.score(MODEL, reply, cut(prompt, source), mode=mode))
        assert source.effect == pytest.approx(whole - rest, abs=0.002)
        assert sum(source.token_effects) == pytest.approx(source.effect)


@pytest.mark.models
async def test_a_rerun_and_a_replay_keep_the_empty_system_prompt_that_was_measured(smol, bench):
    workbench = bench(MODEL, max_tokens=1)
    workbench.system, pane = "Be brief.", workbench.panes[0]
    first = await ask(workbench, "Hi")
    twin = rerun_without(
        workbench, pane, pane.tree.current, sources_of(first.request, Unit.MESSAGE)[:1]
    )
    await workbench.wait()
    body = json.dumps([{"role": "system", "content": ""}, {"role": "user", "content": "Hi"}])
    flags = ["--request", "-", "--max-tokens", "1", "--format", "json"]
    (replayed,) = json.loads(run("run", "-m", MODEL, *flags, stdin=body).stdout)["results"]
    assert replayed["usage"]["prompt_tokens"] == twin.reply.usage.prompt_tokens
    assert twin.reply.usage.prompt_tokens == first.usage.prompt_tokens - 3


@pytest.mark.models
def test_the_system_prompt_tools_and_their_results_are_sources(smol_client):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    parts = [{"type": "text", "text": "Hello."}, {"type": "text", "text": "When is high tide?"}]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "High tide is at 14:52."},
    ]
    why = smol_client.why(MODEL, messages, reply="At 14:52.", tools=[TIDE])
    places = [
        {k: v for k, v in vars(s).items() if k in ("message", "part", "tool")} for s in why.sources
    ]
    assert places == [
        {"message": 0},
        {"tool": "tide"},
        {"message": 1, "part": 0},
        {"message": 1, "part": 1},
        {"message": 3},
    ]
    assert max(why.sources, key=lambda source: source.effect) is why.sources[-1]
    without = total(smol_client.score(MODEL, "At 14:52.", messages))
    assert why.sources[1].effect == pytest.approx(why.logprob - without, abs=0.002)


@pytest.mark.models
def test_a_planted_fact_ranks_first_where_the_model_gives_it(smol_client):
    """The fact's own tokens are selected. Over a whole reply the question often matters more."""
    firsts, of_whole, among_context = [], [], []
    for case in map(planted, range(50)):
        reply = smol_client.generate(MODEL, case.prompt, temperature=0, max_tokens=14)
        if case.answer in reply.text:
            why = smol_client.why(MODEL, reply=reply)
            tokens = [ScoredToken(token.text, None, 0) for token in why.tokens]
            span = Excerpt(0, 0, case.answer).among(tokens)
            best = max(
                why.sources, key=lambda s, span=span: sum(s.token_effects[at] for at in span)
            )
            firsts.append(best.text.strip() == case.fact)
            of_whole.append(max(why.sources, key=lambda s: s.effect).text.strip() == case.fact)
            among_context.append(strongest(why).text.strip() == case.fact)
    print(f"first, of {len(firsts)}:", *map(sum, (firsts, of_whole, among_context)))  # for the docs
    assert len(firsts) >= 25
    assert sum(firsts) >= 0.9 * len(firsts)


@pytest.mark.models
def test_a_fact_that_is_stated_twice_is_found_by_cutting_both(smol_client):
    fact, question = "The door code is 4821.", "What is the door code?"
    twice = " ".join([DISTRACTORS[0], fact, *DISTRACTORS[1:3], fact, DISTRACTORS[3], question])
    why = smol_client.why(MODEL, twice, reply="The door code is 4821.")
    (together,) = why.together
    assert (why.overlap, together.sources) == (True, [1, 4])
    assert together.effect > 5 + why.sources[1].effect + why.sources[4].effect
    assert not smol_client.why(MODEL, twice.replace(fact, "", 1), reply=why.text).overlap


@pytest.mark.models
def test_the_finding_names_the_sentences_that_stand_in_for_each_other(smol_client):
    notes = (Path(__file__).parents[3] / "examples" / "notes.txt").read_text()
    why = smol_client.why(
        MODEL, notes, reply="The ferry leaves from the south pier.", select="pier"
    )
    assert re.search(r"but without .*Until 2019.* \+ The ferry now.* together", why._repr_html_())


@pytest.mark.models
def test_a_long_prompt_goes_from_coarse_to_fine(smol_client, monkeypatch):
    monkeypatch.setattr("playground.runs.why.search.MOST_ONE_BY_ONE", 8)
    monkeypatch.setattr("playground.runs.why.search._FIRST_GROUPS", 5)
    case = planted(3, distractors=14)
    why = smol_client.why(MODEL, case.prompt, reply=case.answer)
    assert strongest(why).text.strip() == case.fact
    assert sum(source.count for source in why.sources) == 16
    group = max(why.sources, key=lambda source: source.count)
    rest = total(smol_client.score(MODEL, case.answer, cut(case.prompt, group)))
    assert (group.count > 1, group.effect) == (True, pytest.approx(why.logprob - rest, abs=0.002))


@pytest.mark.models
def test_a_server_is_told_apart_by_its_number_of_requests(llama_server, home):
    (home / "c.toml").write_text(f'[providers.llama-server]\nbase_url = "{llama_server}/v1"')
    prompt = "Kofi lives in Oslo. It rains. Where does Kofi live?"
    options = ["--config", "c.toml", "--format", "json", "--reply", "Oslo"]
    done = run("why", "-m", "llama-server:m", *options, prompt)
    assert "up to 5 requests" in done.stderr
    effects = [source["effect"] for source in json.loads(done.stdout)["results"][0]["sources"]]
    assert effects[0] > 3 + abs(effects[1])


def test_a_hosted_reply_is_examined_under_a_local_model_and_labelled(server, lab_config):
    server.script("m", chat_answer("The", " storm"))
    options = ["-m", "lab:m", "-m", "demo:trigram", "--config", lab_config, "--max-tokens", "3"]
    done = run("why", *options, "--format", "json", STORY)
    hosted, local = json.loads(done.stdout)["results"]
    assert (done.returncode, len(server.posts)) == (0, 2)  # the second finds that it cannot score
    assert (hosted["model"], hosted["written_by"]) == ("demo:trigram", "lab:m")
    assert [source["effect"] > 1 for source in hosted["sources"]] == [True, False, False]
    assert local["written_by"] == local["model"]
    assert "demo:trigram's view of a reply by lab:m" in run("why", *options, STORY).stdout


def test_with_no_model_that_can_score_it_says_what_to_add(server, lab_config):
    server.script("m", chat_answer("Hi"))
    done = run("why", "-m", "lab:m", "--config", lab_config, STORY)
    assert done.returncode == 1
    assert "Add a local" in done.stderr


def test_ctrl_c_leaves_a_reply_that_was_not_reached_as_cancelled(server, lab_config):
    def answer(seen):
        if len(server.posts) <= 2:
            return chat_answer("Hi")
        process.send_signal(signal.SIGINT)
        return Answer([HANG])

    for name in "ab":
        server.script(name, answer)
    words = [COMMAND, "why", "-m", "lab:a", "-m", "lab:b", "--config", lab_config, STORY]
    with subprocess.Popen(
        [*words, "--format", "json"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        printed = process.stdout.read()
    assert process.returncode == 130
    assert [each["status"] for each in json.loads(printed)["results"]] == ["cancelled"] * 2


async def explained(bench, prompt=STORY):
    workbench = bench("demo:trigram", max_tokens=6, seed=1)
    reply, turn = await ask(workbench, prompt), workbench.panes[0].tree.current
    turn.attributions.append(
        await attribution_for(workbench.client, turn, reply.model, Unit.SENTENCE)
    )
    await Attributor(workbench.client, reply, turn.attributions[0]).run()
    return workbench, turn


async def test_it_is_kept_in_history_and_in_the_exports(bench):
    workbench, turn = await explained(bench, f"{STORY} {' '.join(HOSTILE)}")
    await recording(workbench).aclose()
    assert load(1).trees[0].current.attributions == turn.attributions
    opened = read_document(render(workbench.comparison, "json").encode(), "x")
    assert everything(opened) == everything(workbench.comparison)
    page = render(opened, "html")
    assert page.count('title="effect ') == len(turn.attributions[0].groups)
    assert "<img" not in page
    assert "Why: demo:trigram" in render(opened, "markdown")


@pytest.mark.parametrize("damage", [{"groups": [[7]]}, {"sources": [{"message": 4, "end": 1}] * 3}])
async def test_an_export_whose_attribution_does_not_fit_is_refused(damage, bench):
    document = json.loads(render((await explained(bench))[0].comparison, "json"))
    document["threads"][0]["turns"][0]["attributions"][0] |= damage
    with pytest.raises(UsageError, match="attribution"):
        read_document(json.dumps(document).encode(), "x")


def test_too_many_sources_are_refused(python_client, monkeypatch):
    monkeypatch.setattr("playground.runs.why.work.MOST_SOURCES", 20)
    with pytest.raises(UsageError, match="by paragraph"):
        python_client().why("demo:bigram", "The sea.\n" * 21, reply="The")


def test_a_long_conversation_is_cut_in_groups_of_messages(python_client):
    messages = [
        {"role": ("user", "assistant")[at % 2], "content": "The storm came." if at == 77 else "A."}
        for at in range(201)
    ]
    why = python_client().why("demo:trigram", messages, reply="The storm came at night.")
    assert (len(why.sources) < 64, sum(each.count for each in why.sources)) == (True, 201)
    assert (strongest(why).message, strongest(why).count) == (77, 1)
    assert (why.sources[-1].message, why.sources[-1].count) == (200, 1)
    group = why.sources[0]
    assert [(each.message, each.text) for each in group.spans] == [
        (at, "A.") for at in range(group.count)
    ]


LONG = "The cat slept. " * 1200 + STORY


@pytest.mark.parametrize("reply", [None, "The storm came."])
def test_a_prompt_that_does_not_fit_is_explained_only_as_the_user_had_it_cut(reply, python_client):
    client = python_client()
    options = {"reply": reply} if reply else {"max_tokens": 2, "seed": 1}
    with pytest.raises(playground.ModelError, match="context holds 4,096"):
        client.why("demo:trigram", LONG, **options)
    why = client.why("demo:trigram", LONG, truncate=True, **options)
    start = why.sources[0].start
    assert (start > 0, why.sources[-1].end) == (True, len(LONG))
    if reply:
        kept = client.why("demo:trigram", LONG[start:], reply=reply)
        assert [each.effect for each in why.sources] == [each.effect for each in kept.sources]


NOTES = (
    "Until 2019 the ferry left from the north pier. It rains. It now leaves from the south pier."
)
SOUTH = "It leaves from the south pier."


@pytest.mark.models
@pytest.mark.parametrize("reply", [SOUTH, None])
def test_an_effect_on_a_gap_is_the_difference_between_two_gaps(reply, smol_client):
    prompt, options = f"{NOTES} Where does it leave from?", {"temperature": 0, "max_tokens": 12}
    why = smol_client.why(MODEL, prompt, reply=reply, select="pier", versus="quay side", **options)
    start = why.text[: why.text.index(" pier")]

    def gap(text):
        own, other = (
            smol_client.score(MODEL, start + end, text) for end in (" pier", " quay side")
        )
        return total(own) - total(other)

    assert why.logprob - why.versus.logprob == pytest.approx(whole := gap(prompt), abs=0.002)
    for source in why.sources:
        assert source.effect == pytest.approx(whole - gap(cut(prompt, source)), abs=0.004)


@pytest.mark.models
@pytest.mark.parametrize("by", ["word", "token"])
def test_only_the_strongest_sentences_are_split_into_words_and_tokens(by, smol_client):
    prompt = f"{' '.join(DISTRACTORS)} Kofi's cat is called Ziggurat.\n\nWhat is Kofi's cat called?"
    why = smol_client.why(MODEL, prompt, reply="It is Ziggurat.", select="Ziggurat", by=by)
    best = max(why.sources, key=lambda source: source.effect)
    assert (best.count, best.text.strip(" .") in "Ziggurat") == (1, True)
    assert (best.text.strip() == "Ziggurat.") == (by == "word")
    assert len(why.sources) < len(prompt.split()) / 2
    assert f"[{best.text.strip()}]" in why.finding
    selected = slice(why.selected.start, why.selected.end)
    rest = smol_client.score(MODEL, "It is Ziggurat.", cut(prompt, best)).tokens[selected]
    assert best.effect == pytest.approx(why.logprob - sum(t.logprob for t in rest), abs=0.002)


def test_a_selection_is_found_as_a_word_or_refused():
    tokens = [ScoredToken(text, -1, 0) for text in ("I", " know", ",", " no")]
    assert (find_text("no", tokens), find_text("kno", tokens)) == (range(3, 4), range(1, 2))
    with pytest.raises(UsageError, match='no "yes" to select'):
        find_text("yes", tokens)


def finding_of(effects, chances, is_noisy):
    """Return the finding for three sentences and a question that have these effects."""
    request = Request("m", (Message.of("user", "Ann came. Bo left. Cy slept. Who came?"),))
    tokens = [ScoredToken("x", math.log(each), 0) for each in chances]
    groups, (first, *rest) = [(0,), (1,), (2,), (3,)], [token.logprob for token in tokens]
    found = Attribution("m", Unit.SENTENCE, sources_of(request, Unit.SENTENCE), groups, tokens)
    found.ablations = [
        Ablation(g, [first - e, *rest]) for g, e in zip(groups, effects, strict=True)
    ]
    found.status, found.is_noisy = Status.COMPLETED, is_noisy
    return format_finding(request, found)


@pytest.mark.parametrize(
    ("effects", "chances", "is_noisy", "expected"),
    [
        ([0.3, 0, 0, 0], [0.1], False, '"Ann came." raises the reply most'),
        ([0.3, 0, 0, 0], [0.1], True, "by more than 0.55 nats. Less than that may be the model's"),
        ([0.3, 0, 0, 0], [0.99], True, '"Ann came." raises the reply most'),
        ([0.9, 0, 0, 0], [0.1] * 9, True, "by more than 1.45 nats"),
        ([0.3, 0, 0, 9], [0.1], True, '"Who came?" raises the reply most'),
        ([2, 2.1, 0, 9], [0.1], False, 'question, "Bo left." raises the reply most'),
        ([2, 2.1, 0, 9], [0.1], True, '"Bo left." raises the reply about as much as "Ann came."'),
    ],
)
def test_rounding_neither_names_a_source_nor_ranks_two(effects, chances, is_noisy, expected):
    assert expected in finding_of(effects, chances, is_noisy)


@pytest.mark.models
def test_the_noise_covers_what_half_precision_does_to_an_effect(smol_client):
    exact, rounded = (
        smol_client.why(model, STORY, reply=" The dog ran off.", mode="completion")
        for model in (MODEL, f"{MODEL},dtype=bfloat16")
    )
    errors = [abs(a.effect - b.effect) for a, b in zip(exact.sources, rounded.sources, strict=True)]
    assert exact.noise == 0 < max(errors) < rounded.noise


def test_each_token_of_a_rival_adds_to_the_noise():
    found = Attribution("m", Unit.SENTENCE, [], [], [ScoredToken("x", 0, 0)], is_noisy=True)
    found.rival = Rival("y" * 9, (0, 1), -180, [-20] * 9)
    assert (found.noise(), found.noise(range(1))) == pytest.approx((0.1, 1.6))
