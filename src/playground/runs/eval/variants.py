"""The variants of a set: their settings, and the requests that they make of each row."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec import structs

from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import NO_EDITS, ConversationEdits
from playground.core.messages import Message
from playground.core.pane_names import full_name, label_of
from playground.core.params import nth_params, plain_params
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ModelRef
from playground.core.settings import NO_SCHEMA
from playground.core.steering import STEERING, format_vectors, vectors_in
from playground.runs.eval.examples import after_examples
from playground.runs.eval.judging import with_ends
from playground.runs.eval.record import Case
from playground.runs.eval.templates import ROWS_SYSTEM, filled, own_system
from playground.wire.chat_messages import chat_message

# Scripts from Thai onwards in Unicode's order, such as Chinese, mostly have no spaces.
_ENDS_A_WORD = re.compile(r"(?=[^\W_])[\0-\u0dff\u1e00-\u1fff]\Z")
_ENDS_A_CLAUSE = re.compile(r"[:;,.!?]\Z")
_FOLLOWS_CLOSELY = re.compile(r"""\s|[.,;:!?)\]}']""")
_ANY_ROW = (Message.of("user", "¿"),)


@dataclass(frozen=True)
class Variant:
    model: ModelRef
    title: str
    """The model's name, without its provider and its folder if that tells it from the others."""
    label: str
    """The user's name for it, and how it differs from others on its model. It may be empty."""
    name: str
    """Its label, its model and its own settings."""
    system: str
    """Its system prompt as it was typed, which may be a template."""
    settings: BaseRequest
    """Its request, with no messages."""
    own: PaneSetup
    """Its own layer of settings, which can also unset a row's tools, tool choice or schema."""
    edits: ConversationEdits = NO_EDITS
    first_prompt: str = ""
    """The prompt that it sends for the first row, whether its template is its own or the task's."""

    @property
    def reported_label(self) -> str:
        """Its `label` in the JSON and the other records, which is never empty."""
        return self.label or str(self.model)

    def asked(self, case: Case) -> BaseRequest:
        """Return a row's request. The variant's own settings replace the row's."""
        settings, system = self.settings, own_system(case)
        if self.system:
            text = filled(case, "system prompt", self.system)
            system = (Message.of("system", text),) if text else ()
        tools = self.own.tools if self.own.tools is not None else settings.tools or case.tools
        takes_choice = tools and self.own.tool_choice is None
        return replace(
            settings,
            messages=(*system, *edited_messages(case, self.edits, settings.mode)),
            prefill=filled(case, "prefill", settings.prefill),
            tools=tools,
            tool_choice=settings.tool_choice or (case.tool_choice if takes_choice else ""),
            schema=None if self.own.schema == NO_SCHEMA else settings.schema or case.schema,
        )

    def request_key(self, case: Case, repeat: int) -> int:
        """Hash all that a cell sends to its model. Nothing else in its row changes this."""
        asked = self.asked(case)
        params = sorted(plain_params(asked.params).items())
        prompt = asked.mode, asked.messages, asked.prefill, asked.tools, asked.tool_choice
        # As a struct, its default name would be encoded or not, depending on how it was read.
        schema = asked.schema and structs.astuple(asked.schema)
        request = prompt, schema, params, case.choices, case.target, repeat
        return int.from_bytes(
            hashlib.sha256(msgspec.json.encode(request)).digest()[:8], signed=True
        )

    def prompt(self, case: Case) -> str:
        """Return the text of a row's last message, as this variant sends it."""
        return filled(case, "prompt", self.edits.prompt) if self.edits.prompt else case.prompt

    def empty_replies(self, case: Case, repeat: int) -> list[Reply]:
        """Return the reply to write for a row, or a score for its target or for each choice."""
        asked = self.asked(case)
        if examples := self.edits.examples:
            shown = after_examples(examples, _own_messages(case, self.edits), asked.mode, _ANY_ROW)
            asked = replace(asked, alike=(*asked.messages[: bool(asked.system)], *shown))
        if case.target or case.choices:
            asked, moved = _without_last_spaces(asked)
            texts = _scored_texts(case, asked, moved)
            if with_ends(case.choices) != list(case.choices):  # the verdict reads the alternatives
                params = asked.params.copy()
                params.pop("top_n", None)
                asked = replace(asked, params=params)
            longest = max(texts, key=len) if case.choices else ""
            scores = (replace(asked.scoring(text), longest_rival=longest) for text in texts)
            replies = [Reply(self.model, score) for score in scores]
        else:
            params = nth_params(asked.params, repeat)
            replies = [Reply(self.model, replace(asked, params=params).continuing(None))]
        for reply in replies:
            reply.label = self.label
        return replies


def variants_of(lineup: Lineup, sample: Sequence[Case] = ()) -> list[Variant]:
    """`sample` has some of the rows, which tell what a variant with no system prompt sends."""
    variants, named = [], lineup.panes
    if any(map(own_system, sample)):
        named = [replace(p, system=ROWS_SYSTEM) if p.system == "" else p for p in named]
    for pane, own in zip(lineup.panes, named, strict=True):
        resolved = lineup.settings_for(pane)
        exact = frozenset([*resolved.sent_params, "system", "tools"])
        settings = replace(resolved.request(pane.model.name), repeatable=True, exact=exact)
        system = resolved.system or ""
        title = _title(pane.model, lineup)
        label, name = label_of(own, named), full_name(own, named, title)
        if (vectors := vectors_in(settings.params)) and not own.params.keys() & STEERING:
            title, name = (
                f"{each} · steered by {format_vectors(vectors)}" for each in (title, name)
            )
        variant = Variant(pane.model, title, label, name, system, settings, pane, pane.edits)
        variants.append(replace(variant, first_prompt=variant.prompt(sample[0]) if sample else ""))
    return variants


def edited_messages(case: Case, edits: ConversationEdits, mode: Mode) -> tuple[Message, ...]:
    """Return the messages that a row sends after its system prompt."""
    own = _own_messages(case, edits)
    if not edits:
        return own

    def fill(messages: Sequence[Message]) -> list[Message]:
        return [each.reworded(filled(case, "added turn", each.text)) for each in messages]

    instead = {each.old: fill(each.new) for each in edits.replaced}
    earlier = [new for old in own[:-1] for new in instead.get(old, [old])]
    shown = Message(own[-1].role, (*own[-1].parts, *edits.images))
    sent = (*fill(edits.before), *earlier, *fill(edits.before_prompt), shown, *fill(edits.after))
    return after_examples(edits.examples, own, mode, sent) if edits.examples else sent


def _own_messages(case: Case, edits: ConversationEdits) -> tuple[Message, ...]:
    """Return a row's messages after its system prompt, with the last as a variant words it."""
    own = case.messages[len(own_system(case)) :]
    if not edits.prompt:
        return own
    return (*own[:-1], own[-1].reworded(filled(case, "prompt", edits.prompt)))


def edits_record(edits: ConversationEdits) -> dict[str, Any] | None:
    """Return a variant's edits for a report, with messages as OpenAI writes them."""
    record = {
        "before": [*map(chat_message, edits.before)],
        "replaced": [
            {"old": chat_message(each.old), "new": [*map(chat_message, each.new)]}
            for each in edits.replaced
        ],
        "before_prompt": [*map(chat_message, edits.before_prompt)],
        "prompt": edits.prompt,
        "images": [image.url for image in edits.images],
        "after": [*map(chat_message, edits.after)],
    }
    return {name: value for name, value in record.items() if value} or None


def examples_record(edits: ConversationEdits) -> dict[str, Any] | None:
    """Return where a variant's examples came from, for a report."""
    examples = edits.examples and structs.replace(edits.examples, shots=())
    record: dict[str, Any] | None = msgspec.to_builtins(examples)
    return record


def _title(model: ModelRef, lineup: Lineup) -> str:
    titles = {pane.model: str(pane.model).rpartition("/")[2] for pane in lineup.panes}
    is_clear = titles[model] and list(titles.values()).count(titles[model]) == 1
    return titles[model] if is_clear else str(model)


def _scored_texts(case: Case, asked: BaseRequest, moved: str) -> list[str]:
    """Return the texts to score, each after the white space that was `moved` off the prompt."""
    texts = [case.target] if case.target else with_ends(case.choices)
    gap = "" if moved.endswith(" ") or not _needs_a_space(case, asked, moved) else " "
    return [moved + gap + text for text in texts]


def _needs_a_space(case: Case, asked: BaseRequest, moved: str) -> bool:
    texts = [case.target] if case.target else case.choices
    if asked.mode is Mode.COMPLETION and case.choices:
        return not all(text.startswith(" ") for text in texts)
    if moved or any(map(_FOLLOWS_CLOSELY.match, texts)):
        return False
    if re.search(r"\d[.,:]?\Z", asked.prefill) and all(text[0].isdigit() for text in texts):
        return False  # they go on with its number
    # A target may be the rest of a word, and a choice is a word of its own.
    ending = asked.prefill[-1:]
    return bool(_ENDS_A_CLAUSE.match(ending) or (case.choices and _ENDS_A_WORD.match(ending)))


def _without_last_spaces(asked: BaseRequest) -> tuple[BaseRequest, str]:
    """Cut off the white space that a scored text follows, since a word's token begins with it."""
    if asked.prefill.endswith(" "):
        prefill = asked.prefill.rstrip()
        return replace(asked, prefill=prefill), asked.prefill[len(prefill) :]
    if asked.mode is not Mode.COMPLETION or asked.prefill:
        return asked, ""
    text = asked.messages[-1].text
    kept = Message.of("user", text.rstrip())
    return replace(asked, messages=(*asked.messages[:-1], kept)), text[len(kept.text) :]
