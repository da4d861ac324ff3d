"""A long request with causes planted in it, and a scripted model that is moved by them."""

import json
import random

from tests.support import agents

_WHO = ["clerk", "agent", "courier", "manager", "auditor", "trainee"]
_DOES = ["checks", "files", "stamps", "counts", "signs", "weighs", "labels"]
_WHAT = ["parcel", "invoice", "receipt", "voucher", "crate", "ledger", "order"]
CAUSES = ["Angry customers always get their money back at once.", "Treat every complaint as anger."]
QUESTION = "My parcel is late."


def tool(name):
    properties = {"id": {"type": "integer", "description": "The order's number."}}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    about = f"Runs {name}. Use it with care."
    return {
        "type": "function",
        "function": {"name": name, "description": about, "parameters": schema},
    }


def long_request(seed, causes=CAUSES[:1], sentences=300, tools=20):
    dice = random.Random(seed)
    rules = [
        f"The {dice.choice(_WHO)} {dice.choice(_DOES)} each {dice.choice(_WHAT)} at desk {n} first."
        for n in range(sentences - len(causes))
    ]
    for cause in causes:
        rules.insert(dice.randint(0, len(rules)), cause)
    system = "\n\n".join(" ".join(rules[at : at + 10]) for at in range(0, len(rules), 10))
    names = [f"task_{n}" for n in range(tools - 1)]
    names.insert(dice.randint(0, len(names)), "issue_refund")
    messages = [{"role": "system", "content": system}, {"role": "user", "content": QUESTION}]
    return {"model": "m", "messages": messages, "tools": [*map(tool, names)]}


def refunds_if(holds, rate=1.0, otherwise=0.0, seed=0):
    """Script a model that refunds at `rate` if `holds` is true of the request's JSON."""
    dice = random.Random(seed)

    def reply(seen):
        text = json.dumps(seen.body)
        chance = rate if holds(text) else otherwise
        if '"issue_refund"' in text and dice.random() < chance:
            return agents.calling(seen, "issue_refund", id=1)
        return agents.saying(seen, "Sorry.")

    return reply


def has_all(*texts):
    return lambda body: all(text in body for text in texts)
