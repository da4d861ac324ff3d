import threading

import pytest
from textual import events

from playground.tui.actions import ACTIONS, OWN_SCREENS
from tests.support.bench import until
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, sse

pytestmark = pytest.mark.slow

CAPITAL = Answer(
    [
        chat_chunk("It", 0.95, [("The", 0.04)]),
        chat_chunk(" is", 0.5, [(" was", 0.2)]),
        chat_chunk(" Sydney", 0.412, [(" Canberra", 0.35), ("\n", 0.091)]),
        chat_end(),
    ]
)


def lines(first, last):
    return [chat_chunk(f"line{n}\n", 0.5) for n in range(first, last)]


async def test_stop_one_pane_while_the_other_goes_on_then_run_again(server, open_app):
    resume = threading.Event()
    server.script("a", chat_answer("Alpha", end=HANG), chat_answer("Afresh"))
    server.script(
        "b", Answer([chat_chunk("Beta", 0.5), resume, chat_chunk(" more", 0.5), chat_end()])
    )
    async with open_app("lab:a", "lab:b") as user:
        await user.press(*"Hi", "enter")
        await user.see("Alpha")
        await user.see("Beta")
        assert user.app.focused is user.main.prompt
        await user.press("tab", "x")
        await user.see("■ cancelled")
        assert [pane.status for pane in user.panes] == ["cancelled", "streaming"]
        resume.set()
        await user.see("✓ stop")
        assert "Alpha" in user.text
        assert "Beta more" in user.text
        await user.press("r")
        await user.see("Afresh")


async def test_cancelling_by_click_and_all_at_once(server, open_app):
    server.script("m", Answer([HANG]))
    async with open_app("lab:m", "lab:m", "lab:m", size=(200, 30)) as user:
        await user.press("a", "enter")
        await user.see("waiting")
        await user.click("× cancel")
        assert [pane.running for pane in user.panes] == [False, True, True]
        await user.press("escape")
        assert not any(pane.running for pane in user.panes)
        await user.press("enter")
        await user.see("cancel all")
        await user.click("cancel all")
        assert not any(pane.running for pane in user.panes)


async def test_tints_are_absolute_and_can_be_switched_off(server, open_app):
    # The only alternative given, yet the model was far from sure.
    server.script(
        "m",
        Answer(
            [
                chat_chunk("sure", 0.95),
                chat_chunk(" lonely", 0.05),
                chat_chunk(" unknown"),
                chat_end(),
            ]
        ),
    )
    async with open_app("lab:m") as user:
        await user.ask()
        ramp = [style.bgcolor for style in user.app.state.styles.ramp]
        tints = [user.style_at(word).bgcolor for word in ("sure", "lonely", "unknown")]
        assert tints == [ramp[0], ramp[4], ramp[0]]
        assert [bool(user.style_at(word).italic) for word in ("sure", "unknown")] == [False, True]
        await user.hover("unknown")
        await user.see("The server gave no probability")
        await user.hover("playground")
        await user.press("f3")
        assert user.style_at("lonely").bgcolor == ramp[0]


async def test_the_inspector_follows_the_mouse_and_the_cursor(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m") as user:
        await user.ask()
        await user.hover("Sydney")
        card = [line.split("│")[-3].split() for line in user.lines if "%" in line and "│" in line]
        assert [(row[0], row[-1]) for row in card] == [
            ("▸", "41.2%"), ("·Canberra", "35.0%"), ("↵", "9.1%"), ("all", "14.7%"),
        ]  # fmt: skip
        assert "logprob -0.887" in user.text
        assert "not stated" in user.text
        await user.hover("playground")
        await user.see("Canberra", absent=True)
        await user.press("tab", "right", "right")
        await user.see("·was")
        await user.press("enter")
        await user.see("·was", absent=True)


async def test_a_token_outside_the_top_n_is_still_marked(server, open_app):
    entry = {"token": "odd", "logprob": -5.0, "top_logprobs": [{"token": "even", "logprob": -0.1}]}
    chunk = {"choices": [{"delta": {"content": "odd"}, "logprobs": {"content": [entry]}}]}
    server.script("m", Answer([sse(chunk), chat_end()]))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.hover("odd")
        assert "0.67%" in user.lines[user.find("▸ odd")[1]]
        assert "8.8%" in user.lines[user.find("all others")[1]]


async def test_the_mouse_reaches_tokens_under_the_inspector(server, open_app):
    server.script("m", Answer([*lines(0, 6), chat_end()]))
    async with open_app("lab:m") as user:
        await user.ask()
        x, y = user.find("line2")
        await user.hover("line0")
        assert user.main.inspector.region.contains(x, y)
        await user.hover((x, y))
        await user.see("▸ line2")


async def test_the_view_follows_until_scrolled_and_again_from_the_end(server, open_app):
    second, third = threading.Event(), threading.Event()
    server.script("m", Answer([*lines(0, 60), second, *lines(60, 70), third, *lines(70, 80), HANG]))
    async with open_app("lab:m") as user:
        await user.press("a", "enter")
        await user.see("line59")
        await user.press("tab", "pageup")
        before = user.body().top
        second.set()
        await user.see("70 tok")
        assert user.body().top == before
        await user.press("pagedown", "pagedown")
        third.set()
        await user.see("line79")


async def test_the_cursor_holds_its_token_through_streaming_and_resizing(server, open_app):
    more = threading.Event()
    server.script("m", Answer([*lines(0, 5), more, *lines(5, 80), HANG]))
    async with open_app("lab:m") as user:
        await user.press("a", "enter")
        await user.see("line4")
        await user.press("tab", "down", "down", "down")
        more.set()
        await user.see("80 tok")
        await user.resize(60, 20)
        await user.see("▸ line2")


async def test_copying_gives_the_original_text_not_the_wrapped_rows(server, open_app):
    text = "start\t" + "word " * 30 + "end"
    server.script("m", chat_answer(text, " after"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.drag(user.find("start"), user.find(" after"))
        await user.press("c")
        assert user.app.clipboard == text
        await user.press("escape", "c")
        assert user.app.clipboard == text + " after"
        await user.press("end", "left", "shift+right", "c")
        assert user.app.clipboard == " after"


async def test_text_is_never_markup_or_escapes(server, open_app):
    server.script("[/b]", chat_answer("[/INST] [bold]x \x1b[2J"))
    async with open_app("lab:[/b]", "lab:[red]") as user:
        await user.paste("[i]one\rtwo\x1b[31m")
        await user.see("two␛[31m")
        assert not server.posts
        await user.ask("")
        assert server.posts[0].body["messages"][0]["content"] == "[i]one\ntwo\x1b[31m"
        await user.hover("[/INST]")
        for text in ("lab:[/b]", "lab:[red]", "› [i]one", "[/INST] [bold]x ␛[2J"):
            assert text in user.text
        assert "\x1b" not in user.text


async def test_sliders_by_arrows_typing_and_dragging(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m") as user:
        params = user.workbench.params
        await user.press("f2", "right", "right")
        assert params == {"temperature": 1.05}
        await user.press(*"0.33", "enter")
        assert params == {"temperature": 0.33}
        await user.press("9")
        await user.see("must be a number")
        await user.press("escape", "down", "right", "backspace")
        assert params == {"temperature": 0.33}

        x, y = user.find("min-p")
        await user.drag((x + 14, y), (119, y))
        assert params["min_p"] == 1
        await user.drag((x + 14, y), (x, y))
        assert "min_p" not in params


async def test_unset_shows_the_models_default_and_ranges_are_the_models(open_app):
    async with open_app("demo:trigram") as user:
        assert "(0.80)" in user.lines[user.find("temperature")[1]]
        x, y = user.find("max tokens")
        await user.drag((x + 14, y), (119, y))
        assert user.workbench.params == {"max_tokens": 4096}


async def test_parameters_for_one_pane_and_the_text_fields(server, open_app):
    server.script("a", CAPITAL)
    server.script("b", CAPITAL)
    async with open_app("lab:a", "lab:b", temperature=0.5) as user:
        await user.ask()
        await user.press("f2", *["down"] * 12, *"END, \\n", "up", *"4x")
        await user.see("whole number")
        await user.press("backspace", "escape", "tab", "2", "p", *["up"] * 11, *"1.5", "ctrl+r")
        await user.wait_for_replies()
        bodies = {seen.body["model"]: seen.body for seen in server.posts[2:]}
        assert (bodies["a"]["temperature"], bodies["b"]["temperature"]) == (0.5, 1.5)
        assert (bodies["b"]["stop"], bodies["b"]["seed"]) == (["END", "\n"], 4)
        assert "lab:b temperature 1.50" in user.text


async def test_adding_moving_disabling_maximising_and_closing_panes(open_app):
    async with open_app("demo:bigram") as user:

        def names():
            views = sorted(user.main.grid.views, key=lambda view: view.region.offset.transpose)
            return [view.pane.model.name[0] for view in views if view.display]

        await user.press("ctrl+n", *"zzqq", "enter")
        await user.see("provider:name")
        await user.press("ctrl+u", *"demo:trigram", "enter")
        await user.press("tab", "d", "3", "<", "<")
        assert names() == ["t", "b", "b"]
        await user.press("z")
        assert names() == ["t"]
        await user.press("2", "z", "e", "enter")
        await user.ask()
        assert [pane.status for pane in user.panes] == ["completed", "idle", "completed"]
        await user.press("tab", "w", "w", "w")
        await user.see("The last pane stays")
        await user.press("m", *"demo:trigram", "enter")
        assert names() == ["t"]
        assert user.app.focused is user.body()


async def test_eight_panes_fit_a_small_terminal(open_app):
    async with open_app(*["demo:trigram"] * 8, size=(80, 24), max_tokens=5) as user:
        await user.ask()
        assert not user.main.sidebar.display
        assert user.text.count("✓") == 8
        await user.resize(20, 5)
        await user.press("tab", "8", "right", "f2", "f1")


async def test_the_prompt_takes_new_lines_and_remembers(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m") as user:
        await user.press("enter", "a", "ctrl+j", "b", "shift+enter", "c")
        await user.ask("")
        await user.press(*"draft", "up")
        assert user.main.prompt.text == "a\nb\nc"
        await user.press("down")
        assert user.main.prompt.text == "draft"
        assert len(server.posts) == 1


async def test_every_action_can_be_done_from_the_palette(open_app):
    async with open_app("demo:bigram", "demo:trigram", max_tokens=9) as user:
        await user.ask()
        await user.press("ctrl+p", *"duplicate", "enter")
        assert len(user.panes) == 3
        for name, action in ACTIONS.items():
            if name != "quit" and action.where not in OWN_SCREENS:
                assert await user.main.action_perform(name), action
                await user.wait_until_idle()
            for _ in user.app.screen_stack[user.app.screen_stack.index(user.main) + 1 :]:
                await user.press("escape")


async def test_keys_can_be_rebound_and_the_hints_follow(open_app):
    config = {"keys": {"run": "Ctrl-G", "new_line": "enter", "help": "f9"}}
    async with open_app("demo:bigram", config=config, max_tokens=3) as user:
        assert "ctrl+g run" in user.text
        await user.press("a", "enter", "b", "ctrl+g", "f9")
        assert user.panes[0].tree.current.prompt == "a\nb"
        await user.see("A token's tint")


async def test_undoing_a_long_paste_and_pasting_from_a_pane(open_app):
    async with open_app("demo:bigram") as user:
        await user.press("tab")
        await user.paste("line\n" * 40)
        assert user.main.prompt.text == "line\n" * 40
        await user.press("ctrl+z")
        assert user.main.prompt.text == ""


async def test_edits_to_a_recalled_prompt_survive_browsing(open_app):
    async with open_app("demo:bigram", max_tokens=1) as user:
        await user.ask("a")
        await user.press("up", "b", "down", "up")
        assert user.main.prompt.text == "ab"


@pytest.mark.parametrize("key", ["f1", "ctrl+p", "ctrl+n"])
async def test_two_clicks_outside_close_only_the_dialog(key, open_app):
    async with open_app("demo:bigram") as user:
        await user.press(key)
        dialog = user.app.screen
        for _ in range(2):
            dialog.post_message(events.Click(dialog, 0, 0, 0, 0, 1, False, False, False))
        await until(lambda: user.app.screen is user.main)
        await user.press("a")
        assert user.main.prompt.text == "a"


async def test_a_drag_ends_when_its_pane_closes_or_a_dialog_opens(open_app):
    async with open_app("demo:bigram", "demo:bigram") as user:
        await user.mouse_down("A toy")
        await user.press("w")
        assert user.app.mouse_captured is None

        x, y = user.find("temperature")
        await user.mouse_down((x + 15, y))
        await user.press("f1", "escape")
        before = dict(user.workbench.params)
        await user.hover((x + 25, y))
        assert user.workbench.params == before != {}


async def test_the_wheel_scrolls_through_the_inspector(server, open_app):
    server.script("m", Answer([*lines(0, 60), chat_end()]))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.press("tab", "home")
        card = user.main.inspector
        x, y = card.region.offset + (2, 1)  # noqa: RUF005
        card.post_message(events.MouseScrollDown(card, 2, 1, 0, 0, 0, False, False, False, x, y))
        await until(lambda: user.body().top > 0)


async def test_a_field_drops_bad_text_with_its_scope_and_unsets_from_the_palette(open_app):
    async with open_app("demo:bigram", seed=12) as user:
        await user.press("f2", *["down"] * 10)
        await user.main.action_perform("unset")
        await until(lambda: not user.workbench.params)
        await user.press(*"1x", "escape", "tab", "p")
        assert "1x" not in user.text
