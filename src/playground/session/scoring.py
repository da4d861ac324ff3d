"""Scoring, in the panes, text that a model did not write: the user's, or another model's."""

from playground.client.abilities import CANNOT_SCORE
from playground.client.rescoring import prompt_cut, request_to_score
from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef, ScoreRequest
from playground.session.conversation import check_finished, new_reply, take_prompt
from playground.session.pane import Pane
from playground.session.workbench import Workbench

ADD_A_SCORER = "Add a pane with a local model, llama-server, or a server that supports echo."


def score_text(workbench: Workbench, text: str, prompt: str = "") -> None:
    """Score `text` in every enabled pane: as the reply to `prompt`, or with nothing before it."""
    check_length(len(text), LONGEST_SCORED)
    message = take_prompt(workbench, prompt) if prompt else None
    for pane in workbench.enabled:
        parent = pane.tree.current if workbench.mode_for(pane) is Mode.CHAT else None
        if message:
            asked = new_reply(workbench, pane, [message], parent)
            score = workbench.empty_reply(pane, asked.request.scoring(text))
            score.notices += asked.notices
        else:
            alone = ScoreRequest.without_prompt(pane.model.name, text, {})
            score = workbench.empty_reply(pane, alone)
        pane.run(Turn(score, parent, Origin.SCORED))


def scorers(workbench: Workbench) -> list[Pane]:
    """Return one enabled pane for each model that may be able to score."""
    found: dict[ModelRef, Pane] = {}
    for pane in workbench.enabled:
        if pane.capabilities and pane.capabilities.scores:
            found.setdefault(pane.model, pane)
    return list(found.values())


async def local_models(workbench: Workbench) -> list[ModelRef]:
    """Return the enabled panes' models that run on this machine, each once."""
    models = dict.fromkeys(pane.model for pane in workbench.enabled)
    return [model for model in models if await workbench.client.is_local(model)]


def check_can_score(turn: Turn) -> None:
    check_finished(turn)
    if not (turn.reply.tokens or turn.reply.tool_calls):
        raise UsageError("This reply has no text to score.")


def cross_score(workbench: Workbench, pane: Pane, turn: Turn, scorer: Pane) -> Reply:
    """Score the reply of `turn`, in the conversation that it had, under the model of `scorer`."""
    check_can_score(turn)
    if scorer.capabilities and not scorer.capabilities.scores:
        raise UsageError(CANNOT_SCORE)
    score = turn.scores.get(scorer.model)
    if score is None or score.status in (Status.FAILED, Status.CANCELLED):
        request = request_to_score(turn.reply, scorer.model).without(prompt_cut(turn.reply))
        score = workbench.empty_reply(scorer, request)
        turn.scores[scorer.model] = score
        pane.fill(score)
    return score


def score_all(workbench: Workbench) -> list[tuple[Pane, Turn]]:
    """Score each enabled pane's last reply under every model that can, and return those turns."""
    if not scorers(workbench):
        raise UsageError(f"No model here can score. {ADD_A_SCORER}")
    turns = [(pane, pane.tree.current) for pane in workbench.enabled]
    rows = [
        (p, turn)
        for p, turn in turns
        if turn and (turn.reply.tokens or turn.reply.tool_calls) and not turn.reply.running
    ]
    if not rows:
        raise UsageError("There is no finished reply to score yet.")
    for scorer in scorers(workbench):  # model by model, for when they are loaded in turn
        for pane, turn in rows:
            cross_score(workbench, pane, turn, scorer)
    return rows
