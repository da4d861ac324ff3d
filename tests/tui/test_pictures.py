"""From a photo's answer to the region that it came from."""

import pytest

from tests.providers.local.transformers.test_vision import QUESTION, circle, folder  # noqa: F401

pytestmark = pytest.mark.models


async def test_the_screen_leads_from_the_image_to_its_region(open_app, home, folder):  # noqa: F811
    circle("red").save(home / "circle.png")
    async with open_app(f"transformers:{folder}", size=(80, 24), max_tokens=1) as user:
        await user.press("ctrl+p", *"picture", "enter", *"circle", "enter")
        await user.see("1 image")
        await user.press(*f"{QUESTION} One word.", "enter")
        await user.wait_for_replies()
        await user.press("tab", "home", "question_mark")
        await user.see("press b and choose region")
        await user.press("b", *"region", "enter")
        await user.see("region 1 of 9")
        await user.see("x stop", absent=True)
        assert "top right" in user.text.splitlines()[1]
        assert "▀▀▀▀" in user.text
