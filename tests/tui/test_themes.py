def background(user):
    return user.main.get_style_at(3, 10).bgcolor.triplet.hex


async def test_a_theme_is_tried_on_then_kept_or_taken_off(open_app):
    async with open_app("demo:bigram", config={"theme": "Nord"}) as user:
        assert background(user) == "#2e3440"
        await user.press("f4", *"light")
        assert user.app.theme == "light"
        await user.press("escape")
        assert (user.app.theme, background(user)) == ("nord", "#2e3440")
        await user.press("f4", *"high", "enter")
        await user.see("To start with it")
        assert background(user) == "#000000"


async def test_a_users_theme_is_read_afresh_and_a_broken_one_only_complains(open_app, home):
    path = home / ".config/playground/themes/mine.toml"
    path.parent.mkdir(parents=True)
    path.write_text("[colours]")
    async with open_app("demo:bigram") as user:
        await user.press("f4", *"mine", "enter")
        await user.see("missing.")  # one word, since the path before it decides where lines wrap
        await user.press("escape")
        for colour in ("#102030", "#302010"):
            path.write_text(f'[colours]\nbackground = "{colour}"\nforeground = "#fff"')
            await user.press("f4", *"mine", "enter")
            assert user.app.screen is user.main
            assert background(user) == user.main.styles.background.hex.lower() == colour


async def test_the_terminals_own_colours_get_underlines(open_app):
    async with open_app(
        "demo:bigram", config={"theme": "ansi-dark"}, temperature=0, max_tokens=3
    ) as user:
        await user.ask()
        assert user.style_at("keeper").underline
