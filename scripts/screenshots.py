"""Takes the pictures in docs/images from the real app, running real models.

Needs Chromium on PATH, to turn Textual's SVG into a PNG that looks the same everywhere.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playground.cli.options import build_registry
from playground.engine.workbench import Workbench
from playground.store.config import Config
from playground.tui.app import PlaygroundApp

IMAGES = Path(__file__).parents[1] / "docs" / "images"
PROMPT = "List the planets in order, with one fact about each."
BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --force-device-scale-factor=1.25 "
    "--default-background-color=00000000"
)


async def overview():
    config = Config()
    workbench = Workbench(build_registry(config))
    workbench.params |= {"temperature": 0.4, "max_tokens": 110, "seed": 4}
    for model in workbench.registry.starters():
        workbench.add(model)
    app = PlaygroundApp(workbench, config)
    async with app.run_test(size=(140, 37)) as pilot:
        await pilot.pause()
        workbench.run("Hi")  # so that the figures are those of loaded models
        await _until(lambda: all(len(pane.reply.tokens) > 1 for pane in workbench.panes))
        app.screen.prompt.text = PROMPT
        await pilot.press("enter")
        await _until(lambda: not workbench.panes[0].running)
        await pilot.pause(0.1)
        view = app.screen.grid.views[0].body
        tokens = view.pane.reply.tokens
        doubt = min(range(len(tokens))[-12:], key=lambda at: abs(tokens.logprob(at) + 1.8))
        await pilot.hover(offset=view.token_region(doubt).offset)
        await pilot.pause(0.1)
        return app.export_screenshot()


async def _until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


def write_png(svg, target):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        sys.exit("Put chromium on PATH.")
    width, height = re.search(r'viewBox="0 0 ([\d.]+) ([\d.]+)"', svg).groups()
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # they point at a website
    svg = svg.replace("Fira Code", "DejaVu Sans Mono").replace("<svg ", f'<svg width="{width}" ', 1)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text(f'<meta charset="utf-8"><body style="margin:0">{svg}', encoding="utf-8")
        flags = [*BROWSER_FLAGS.split(), f"--user-data-dir={folder}", f"--screenshot={target}"]
        flags.append(f"--window-size={float(width):.0f},{float(height):.0f}")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        subprocess.run([browser, *flags, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    os.environ["COLORTERM"] = "truecolor"
    IMAGES.mkdir(exist_ok=True)
    write_png(asyncio.run(overview()), IMAGES / "overview.png")
