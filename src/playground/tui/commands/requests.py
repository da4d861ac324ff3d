"""Commands that bring a logged request into the panes, or edit a pane's conversation."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from playground.core.errors import UsageError
from playground.core.params import describe_params
from playground.core.request import Api
from playground.core.text import excerpt
from playground.importers.draft import Draft
from playground.importers.reading import read_requests
from playground.importers.request import LoggedRequest
from playground.reports.quantities import format_count
from playground.reports.summary import format_message, format_tool
from playground.runs.compare.requests import find_requests
from playground.session import drafts
from playground.tui.dialogs.chooser import Finder, Item
from playground.tui.dialogs.conversation import ConversationDialog, Outcome
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.screens.main import MainScreen

_MOST_LISTED = 200
_API_NAMES = {
    Api.CHAT: "OpenAI chat",
    Api.RESPONSES: "Responses",
    Api.ANTHROPIC: "Anthropic",
    Api.OLLAMA: "Ollama",
    Api.CONVERTED: "converted",
}


class LogChooser(Finder[LoggedRequest]):
    """Chooses one request of a log, by its number or by words from anywhere in it."""

    def __init__(self, requests: Sequence[LoggedRequest]) -> None:
        super().__init__(f"{len(requests):,} requests", "Search them, or type a number")
        self._requests = {request.number: request for request in requests}

    async def find(self, query: str) -> Mapping[str, Item]:
        return await asyncio.to_thread(self._matching, query.lower())

    def status_message(self, query: str) -> str:
        listed = len(self.items(query))
        if listed == _MOST_LISTED < len(self._requests):
            return f"These are the first {listed}. Search for the others."
        return "" if listed or not query else "No request has these words."

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(self._requests[int(chosen)])

    def _matching(self, query: str) -> dict[str, Item]:
        numbered = query.isdecimal() and len(query) < 10 and int(query) in self._requests
        found = {query: _entry(int(query), self._requests[int(query)])} if numbered else {}
        for number, request in self._requests.items():
            if len(found) == _MOST_LISTED:
                break
            reply = format_message(request.reply) if request.reply else ""
            text = f"{request.body.text} {reply}".lower() if query else ""
            if all(word in text for word in query.split()):
                found[str(number)] = _entry(number, request)
        return found


class RequestChooser(FileChooser):
    """Chooses a file of requests, or an entry of history by its ID."""

    def __init__(self) -> None:
        super().__init__("Open a request", "Type a path or an ID, or close this and paste one")

    async def find(self, query: str) -> Mapping[str, Item]:
        if not query.isdecimal():
            return await super().find(query)
        files: Mapping[str, Item] = {}
        with suppress(UsageError):
            files = await super().find(query)
        return {query: Item(f"Entry {query}", "from history"), **files}


def open_request(screen: MainScreen) -> None:
    async def read(source: str) -> None:
        _choose(screen, await asyncio.to_thread(find_requests, source))

    screen.ask(RequestChooser(), read)


async def open_pasted(screen: MainScreen, text: str) -> None:
    try:
        _choose(screen, await asyncio.to_thread(read_requests, text, "the pasted request"))
    except UsageError as error:
        screen.notify(
            f"{error} To paste it as a prompt, type something first.",
            severity="warning",
            timeout=15,
        )


def open_given(screen: MainScreen) -> None:
    """Open the request that the command line named."""
    startup = screen.state.startup
    requests, startup.requests = startup.requests, ()
    _choose(screen, requests, startup.apply_flags)


def edit_conversation(screen: MainScreen) -> None:
    workbench, pane = screen.state.workbench, screen.grid.current.pane
    draft, tools = drafts.draft_of(workbench, pane), workbench.settings_for(pane).tools or ()

    def finish(outcome: Outcome) -> None:
        screen.state.check_enabled()
        if pane.system is None:
            workbench.system = draft.system
        else:
            pane.system = draft.system
        _start(screen, draft, outcome)

    screen.ask(ConversationDialog(screen.state, "Conversation", draft, tools), finish)


def _choose(
    screen: MainScreen,
    requests: Sequence[LoggedRequest],
    apply_flags: Callable[[], None] | None = None,
) -> None:
    workbench = screen.state.workbench

    def preview(request: LoggedRequest) -> None:
        # Tried on the workbench and taken back, to show the settings as the flags leave them.
        before = workbench.lineup
        try:
            drafts.use_settings(workbench, request)
            if apply_flags:
                apply_flags()
            settings = workbench.lineup
        finally:
            workbench.share(before)
        draft = Draft.of_logged(request)
        draft.set_system(settings.system)
        drafts.add_prompt(workbench, draft, "")

        def finish(outcome: Outcome) -> None:
            screen.state.check_enabled()
            workbench.start_new_chat()
            workbench.share(settings)
            workbench.system = draft.system
            screen.drawer.show(None)
            _start(screen, draft, outcome)

        about = [
            *format_tool(settings.tools, settings.tool_choice, settings.schema),
            *describe_params(settings.params),
            *([f'prefill "{excerpt(settings.prefill, 24)}"'] if settings.prefill else []),
        ]
        title = " · ".join(
            filter(None, [f"{_API_NAMES[request.body.api]} request", excerpt(request.model, 30)])
        )
        dialog = ConversationDialog(
            screen.state, title, draft, settings.tools, excerpt(" · ".join(about), 200)
        )
        screen.ask(dialog, finish)

    if len(requests) == 1:
        preview(requests[0])
    else:
        screen.ask(LogChooser(requests), preview)


def _start(screen: MainScreen, draft: Draft, outcome: Outcome) -> None:
    if outcome == "score" and draft.reply:
        drafts.score(screen.state.workbench, draft, draft.reply)
    else:
        drafts.send(screen.state.workbench, draft)


def _entry(number: int, request: LoggedRequest) -> Item:
    count = len(request.messages)
    aside = filter(None, [excerpt(request.model, 24), format_count(count, "message")])
    return Item(
        f"{number}  {excerpt(format_message(request.messages[-1]), 200)}",
        " · ".join(aside),
        excerpt(format_message(request.reply), 200) if request.reply else "",
    )
