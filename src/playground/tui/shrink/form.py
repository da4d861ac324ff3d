"""The form that starts a shrink: what goes wrong, what to keep, and what it may cost."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.runs.job import Spec
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.work import DEFAULT_BUDGET, format_cost
from playground.tui.dialogs.form import Field, Form
from playground.tui.screens.job_screen import job_context
from playground.tui.state import AppState

_CHECKS = "One on each line, such as calls:issue_refund, contains:sorry, not:equals:4 or error."
_KEEP = "One text, tool or parameter on each line."
_WORKS = "A file or an ID of history, to find the change that breaks it; or nothing."


class ShrinkForm(Form[ShrinkJob]):
    def __init__(self, state: AppState, failed: Reply, options: Mapping[str, Any]) -> None:
        """`options` are those of the command, as far as they can be proposed."""
        super().__init__(state, f"Shrink on {state.workbench.title_of(failed.model)}", "Shrink")
        self._failed = failed
        self._options = {"while": [], "keep": [], "budget": DEFAULT_BUDGET, **options}

    async def say_cost(self) -> None:
        client, failed = self.state.workbench.client, self._failed
        self.note = await format_cost(client, failed.model, failed.request, self._options["budget"])

    def fields(self) -> list[Field]:
        options = self._options
        kept = "kept" if options.get("keep_question") else "may be cut"
        judged = any("judge:" in check.lower() for check in options["while"])
        return [
            self._lines("While", "while", "nothing yet", _CHECKS),
            *[self._line("Judge", "judge", "A model, such as openai:gpt-5.4.")] * judged,
            Field("The question", kept, self._toggle_question),
            self._lines("Also keep", "keep", "nothing", _KEEP),
            self._line("A request that works", "works", _WORKS),
            Field("Budget", f"{options['budget']:,} requests", self._edit_budget),
        ]

    async def submit(self) -> ShrinkJob:
        failed = self._failed
        if not self._options["while"]:
            raise UsageError("Say what goes wrong, under While.")
        unsent = Reply(failed.model, failed.request.continuing(None))
        unsent.label = failed.label
        spec = Spec([], self._options, comparison=comparison_of([Turn(unsent)]))
        job = ShrinkJob(spec, job_context(self.state))
        await asyncio.to_thread(job.prepare)
        return job

    def _lines(self, title: str, name: str, empty: str, about: str) -> Field:
        def keep(text: str) -> None:
            self._options[name] = [*filter(str.strip, text.splitlines())]

        lines = self._options[name]
        edit = partial(self.edit, title, "\n".join(lines), keep, about)
        return Field(title, " and ".join(lines) or empty, edit)

    def _line(self, title: str, name: str, about: str) -> Field:
        def keep(text: str) -> None:
            self._options[name] = text.strip() or None

        text = self._options.get(name) or ""
        return Field(title, text or "none", partial(self.edit, title, text, keep, about))

    def _toggle_question(self) -> None:
        self._options["keep_question"] = not self._options.get("keep_question")
        self.refill()

    def _edit_budget(self) -> None:
        async def say_cost() -> None:
            await self.say_cost()
            self.refill()

        def keep(count: int | None) -> None:
            self._options["budget"] = count or DEFAULT_BUDGET
            self.run_worker(say_cost())

        self.edit_count("The most requests to send", self._options["budget"], keep)
