"""A reply scores as it was written, whatever its template does with a finished turn."""

import pytest
from transformers import AutoTokenizer

from playground.core.attribution import Unit
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import BaseRequest, ModelRef
from playground.core.token_place import REASONING, TokenPlace
from playground.runs.why.work import Attributor, attribution_for
from playground.session import branching, scoring
from tests.providers.local.decoding.test_prompt import model_with  # noqa: F401
from tests.support.bench import ask

pytestmark = pytest.mark.models
QUESTION = "What colour is the sea?"


def chat_ml(asking="", finished=""):
    return (
        "{% for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\\n' }}"
        f"{{{{ {finished!r} if m.role == 'assistant' }}}}{{{{ m.content ~ '<|im_end|>\\n' }}}}"
        "{% endfor %}{% if add_generation_prompt %}"
        f"{{{{ '<|im_start|>assistant\\n' ~ {asking!r} }}}}{{% endif %}}"
    )


def all_logprobs(reply):
    return [token.logprob for part in reply.parts for token in part.tokens() if token.span]


@pytest.mark.parametrize(
    "template",
    [chat_ml(asking="<think>\n\n</think>\n\n"), chat_ml(finished="<think>\n\n</think>\n\n")],
    ids=["more when asking", "more when finished"],
)
def test_the_text_of_a_reply_scores_as_it_was_written(template, model_with):  # noqa: F811
    client, model = model_with(template)
    reply = client.generate(model, QUESTION, temperature=0, max_tokens=4)
    score = client.score(model, reply.text, QUESTION)
    assert (score.usage.prompt_tokens, score.notices) == (reply.usage.prompt_tokens, [])
    assert score.perplexity == pytest.approx(reply.perplexity, rel=0.1)


def test_a_header_that_the_model_writes_itself_comes_before_the_text(smol, home, python_client):
    """This model begins its answers with "The", so that stands for a header that it writes."""
    (folder := home / "model").mkdir()
    for file in smol.iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(chat_ml(finished="The<final>"))
    score = python_client().score(f"transformers:{folder}", "Blue", QUESTION)
    asked = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\nThe<final>"
    assert score.usage.prompt_tokens == len(AutoTokenizer.from_pretrained(smol).encode(asked))


async def test_its_writer_scores_its_own_tokens_with_their_reasoning(smol, home, bench):
    (folder := home / "model").mkdir()
    for file in smol.iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(chat_ml(asking="<think>\n"))
    workbench = bench(f"transformers:{folder}", temperature=2, seed=1, max_tokens=3)
    await ask(workbench, f"The sea is green. {QUESTION}")
    pane = workbench.panes[0]
    place = TokenPlace(REASONING, 2)
    turn = branching.branch(workbench, pane, pane.tree.current, place, "</think>\n\nGr")
    await workbench.wait()
    reply, score = turn.reply, scoring.cross_score(workbench, pane, turn, pane)
    await workbench.wait()
    assert (bool(reply.text), reply.has_reasoning) == (True, True)
    assert (score.text, score.reasoning_text) == (reply.text, reply.reasoning_text)
    assert all_logprobs(score) == pytest.approx(all_logprobs(reply), abs=1e-3)

    why = await attribution_for(workbench.client, turn, pane.model, Unit.SENTENCE)
    await Attributor(workbench.client, reply, why).run()
    assert why.logprob() == pytest.approx(sum(all_logprobs(reply)), abs=0.01)
    assert None not in why.effects().values()


async def test_seeded_scores_of_a_gguf_are_the_same_together_as_alone(smol_gguf, bench):
    pytest.importorskip("llama_cpp")
    client, model = bench().client, ModelRef("llama", str(smol_gguf))

    def empty_scores():
        asked = (
            BaseRequest(
                model.name, (Message.of("user", each),), params={"seed": 1}, repeatable=True
            )
            for each in (QUESTION, "What colour is grass?")
        )
        return [Reply(model, each.scoring(text)) for each in asked for text in ("Blue.", "Green.")]

    together = empty_scores()
    await client.score_batch(together, lambda _: None, lambda _: None)
    alone = [await client.start(each).wait() for each in empty_scores()[::-1]][::-1]
    assert [*map(all_logprobs, together)] == [*map(all_logprobs, alone)]
    assert all(map(all_logprobs, alone))
