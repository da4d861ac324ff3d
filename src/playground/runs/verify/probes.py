"""The conversations and the texts that `verify` tries on every model."""

import json
from enum import StrEnum

from playground.core.messages import (
    Message,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.request import Request
from playground.core.tools import Tool
from playground.wire.messages import REASONING_FIELD

SYSTEM = "Answer as the keeper of a lighthouse would."
QUESTION, ANSWER, FOLLOW_UP = "When is the lamp lit?", "It is lit at dusk.", "And who puts it out?"
PREFILL, THOUGHT = "The lamp is", "The almanac gives the hour of sunset."
TOOL = Tool(
    "book_room",
    "Book a room at the inn.",
    {
        "type": "object",
        "properties": {
            "guest": {"type": "string", "description": "The guest's name."},
            "nights": {"type": "integer", "description": "How many nights."},
        },
        "required": ["guest", "nights"],
    },
)
WANTED_CALL = {"guest": "Sofia", "nights": 4}
TOOL_RESULT = "The room is booked."


class Probe(StrEnum):
    """Each value completes the sentence "They differ…"."""

    SYSTEM = "with a system prompt"
    BARE = "without a system prompt"
    TURNS = "over several turns"
    LONG = "over 25 turns"
    SPACES = "when a message begins or ends with white space"
    TOOLS = "with tools"
    CALLS = "after a tool call"
    PREFILL = "with a prefill"
    REASONING = "after a reply that had reasoning"
    THINKING = "with reasoning on"
    NOT_THINKING = "with reasoning off"
    OWN = "on your request"


def conversation(*texts: str) -> Request:
    """Return a chat with a system prompt, in which the user and the assistant take turns."""
    turns = (Message.of("assistant" if at % 2 else "user", text) for at, text in enumerate(texts))
    return Request("", (Message.of("system", SYSTEM), *turns))


def _booking(number: int, guest: str, nights: int) -> tuple[Message, ...]:
    call_id = f"call{number:05}"  # Mistral's templates want nine letters or digits
    call = ToolCallPart(json.dumps({"guest": guest, "nights": nights}), TOOL.name, call_id)
    return (
        Message.of("user", f"Book a room for {guest} for {nights} nights."),
        Message("assistant", (call,)),
        Message("tool", (ToolResultPart(TOOL_RESULT, call_id),)),
        Message.of("assistant", "Done."),
    )


_OPENING = conversation(QUESTION).messages
_SENT_BACK = ReasoningPart(THOUGHT, provider_data={REASONING_FIELD: "reasoning_content"})
_THOUGHT_OUT = Message("assistant", (_SENT_BACK, TextPart(ANSWER)))
CHATS = {
    Probe.SYSTEM: conversation(QUESTION),
    Probe.BARE: Request("", _OPENING[1:]),
    Probe.TURNS: conversation(QUESTION, ANSWER, FOLLOW_UP),
    Probe.LONG: conversation(QUESTION, *("Yes.", "Why?") * 12),
    Probe.SPACES: conversation(f" {QUESTION}\n", f"{ANSWER}\n", f"\n{FOLLOW_UP} "),
    Probe.TOOLS: Request("", _OPENING, tools=(TOOL,)),
    Probe.CALLS: Request("", (_OPENING[0], *_booking(1, "Tobias", 2)[:3]), tools=(TOOL,)),
    Probe.PREFILL: Request("", _OPENING, prefill=PREFILL),
    Probe.REASONING: Request("", (*_OPENING, _THOUGHT_OUT, Message.of("user", FOLLOW_UP))),
    Probe.THINKING: Request("", _OPENING, params={"reasoning_effort": "on"}),
    Probe.NOT_THINKING: Request("", _OPENING, params={"reasoning_effort": "none"}),
}
# After three examples, even the smallest model writes the call.
CALLING = Request(
    "",
    (
        *_booking(1, "Tobias", 2),
        *_booking(2, "Ines", 5),
        *_booking(3, "Hugo", 3),
        _booking(4, "Sofia", 4)[0],
    ),
    tools=(TOOL,),
)
SHORT_ANSWER = "Aye, captain."
ENDING = conversation(*["Say aye.", SHORT_ANSWER] * 3, "Say aye.")

TEXTS = {
    "plain words": "The keeper of the light counted the boats, and wrote each name in a book.",
    "digits": "In 1987 it cost 1234567.89, or $3,050 for 12 of them, at 09:45 on 2031-04-17.",
    "contractions": "I'm sure they'll say it's Mara's, but WE'VE heard SHE'D go and wouldn't.",
    "white space": "one  two   three\n\nfour\n\n\n    five\tsix \n seven\r\neight",
    "code": 'def tide(x_1):\n    if x_1 >= 10:\n        return {"high": [x_1 ** 2]}  # ebb\n',
    "punctuation": 'Wait... what?! (See "notes"; a/b, c-d_e) -- http://lamp.test/a?b=1&c=2 <b>',
    "letter case": "lighthouseKeeper LighthouseKeeper LIGHTHOUSE iPhone McAllister x86_64",
    "other scripts": "Été à Zürich, mañana. Маяк горит. 灯台の光。 등대 المنارة 🌊🦙",
    "compatibility characters": "你好\uff0c x² … ™ ﬁne\u00a0½",
}
PLAIN = TEXTS["plain words"]

STORY_REQUEST = "Write a long story about a lighthouse."
STORY = """\
The lighthouse on Skerry Head was kept by a woman called Ottoline Varga, who had come to the \
island with two trunks, a brass barometer and a grey goat named Pilchard. Every evening she \
climbed the 114 steps, trimmed the wick, and wrote the names of the passing boats in a green book.

There were only three that came often. The Marigold carried salt and flour, and her captain was \
Benedek Thorne. The Little Auk carried the post, and her captain was Isaura Quill. The third was \
the Halcyon, which carried nothing that anyone would admit to, and her captain had never given \
his name.

One night in November, the barometer fell faster than she had ever seen it fall. Ottoline shut \
the goat in the oil store, put on both of her coats, and went up to the lamp. By midnight the \
wind was so loud that she could not hear her own voice. Then, between two gusts, she saw a red \
lantern swinging close to the rocks that the fishermen called the Seven Widows.

She knew what to do, because the old keeper had left her a list:

- Ring the bell three times, and wait for an answer.
- Light the blue flare that is kept under the stairs.
- Take the long rope down to the landing, and tie it to the iron ring.

She rang the bell three times, but there was no answer. She lit the blue flare, and by its light \
she read the name on the bow. It was the Halcyon. So she took the long rope down to the landing \
and tied it to the iron ring, and she threw the other end into the dark until somebody caught it.

Five men came ashore along that rope, and the last of them was the captain. He was much younger \
than she had expected, and he was holding a wooden box above his head to keep it dry.

"What is in it?" she asked, when they were all sitting around her stove.

"Books," he said. "They are not allowed on the mainland. We have been bringing them over for six \
years, a few at a time."

In the morning the sea was flat, and the Little Auk came with the post. Her captain, Isaura \
Quill, asked whether anything had been seen near the Seven Widows, because the harbour master was \
offering a reward. Behind her came the Marigold, and Benedek Thorne asked the same thing as he \
unloaded the salt and flour.

Ottoline Varga looked at the brass barometer, which was rising again. She let Pilchard out of the \
oil store. Then she climbed the 114 steps, opened the green book, and wrote that the night had \
been stormy, that the lamp had burned well, and that no boats had passed Skerry Head at all."""

OPEN_QUESTION = "Describe a harbour town in winter, in a few long sentences."
OPEN_START = "In winter, the harbour town"
RECITED = (
    'Tide table, day 2:\n\n- High: 6.40 m (calm).\n- "Low?" No!\n\n```\nok = 1;\n```\nEnd of it.'
)
"""A text with the characters that are most often made stop sequences by mistake."""

PASSWORD = "The keeper's password is"
RECALL = (
    f" Zanzibar.\nShe lights the lamp at dusk, and counts the boats as they come in.\n{PASSWORD}"
)
TAKEN_OUT = " a secret. Her brother lives far away, and once went by ship to"
"""With this between `PASSWORD` and `RECALL`, the same words mean something else."""
