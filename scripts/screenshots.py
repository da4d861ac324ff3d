"""Takes the pictures in docs/images from the real app, running real models, but for the trace's.

Needs Chromium on PATH, to turn Textual's SVG into a PNG that looks the same everywhere.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2
from huggingface_hub import snapshot_download
from textual.events import Paste

import playground
from playground.cli.options import build_registry
from playground.client.model_client import ModelClient
from playground.config.loading import Config
from playground.config.validation import Section
from playground.providers.local.names import STARTER_MODELS
from playground.runs.trace.breakpoints import Breakpoints
from playground.server.attaching import TraceSpec, environment, make_tracer
from playground.session.workbench import Workbench
from playground.tui.app import PlaygroundApp
from playground.tui.commands.history import open_run
from playground.tui.open_trace import OpenTrace, Program
from playground.wire.served import ServedModel
from tests.support import agents
from tests.support.bench import SMOL
from tests.support.faults import CHATML
from tests.support.gguf_file import write_gguf
from tests.support.server import Server

IMAGES = Path(__file__).parents[1] / "docs" / "images"
EXAMPLES = Path(__file__).parents[1] / "examples"
BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --force-device-scale-factor=1 "
    "--default-background-color=00000000"
)


@asynccontextmanager
async def visit(models, size, **params):
    config = Section().read(Config)
    workbench = Workbench(ModelClient(build_registry(config)))
    workbench.params |= params
    for model in models:
        workbench.add(workbench.registry.resolve(model))
    async with PlaygroundApp(workbench, config).run_test(size=size) as pilot:
        await ask(pilot, "Hi")  # so that the figures are those of loaded models
        await press(pilot, "ctrl+l")
        yield pilot


async def press(pilot, *keys):
    await pilot.press(*keys)
    await pilot.pause(0.2)
    await pilot.app.state.workbench.wait()
    await pilot.pause(0.6)


async def finish(pilot):
    await pilot.app.workers.wait_for_complete()
    await pilot.pause(0.6)


async def ask(pilot, prompt):
    await pilot.pause()
    pilot.app.screen.prompt.text = prompt
    await press(pilot, "enter")


async def overview():
    models = [f"transformers:{name}" for name in STARTER_MODELS]
    async with visit(models, (140, 37), temperature=0.4, max_tokens=110, seed=4) as pilot:
        await ask(pilot, "List the planets in order, with one fact about each.")
        view = pilot.app.screen.grid.views[0].body
        tokens = view.pane.reply.tokens
        doubt = min(range(len(tokens))[-12:], key=lambda at: abs(tokens.logprob(at) + 1.8))
        await pilot.hover(offset=view.token_region(view.position(view.turn, doubt)).offset)
        await pilot.pause(0.1)
        return {"overview": pilot.app.export_screenshot()}


async def study(gguf):
    pictures, models = {}, [f"transformers:{SMOL}", f"llama:{gguf}"]
    async with visit(models, (120, 27), temperature=0, max_tokens=90) as pilot:

        async def take(name, *keys):
            await press(pilot, *keys)
            pictures[name] = pilot.app.export_screenshot()

        await ask(pilot, "Why is the sea salty?")
        await take("disagreement", "tab", "equals_sign")
        await press(pilot, "equals_sign", "escape", "s", "M")
        await take("matrix")
        await press(pilot, "M", "s", "u", "n", "b", "enter")
        await take("branch", "home", *["right"] * pilot.app.screen.grid.current.body.turn.at)
        await press(
            pilot, "u", "left_square_bracket", "l", *"0.8", "enter", "down", *"0.7", "enter"
        )
        await take("lens")
        await press(pilot, "backspace", "f2", "tab", "w", "ctrl+l")
        pilot.app.state.workbench.params["seed"] = 1
        await ask(pilot, "Describe a lighthouse.")
        await take("sweep", "tab", "S", "enter")
    return pictures


async def why_and_samples():
    async with visit([f"transformers:{SMOL}"], (100, 24), temperature=0, max_tokens=12) as pilot:
        await ask(pilot, (EXAMPLES / "notes.txt").read_text().strip())
        await press(pilot, "tab", "home", *["right"] * 5, "question_mark")
        await finish(pilot)
        pictures = {"why": pilot.app.export_screenshot()}
        pilot.app.state.workbench.params |= {"temperature": 0.6, "seed": 1}
        await press(pilot, "escape", "end", "A", "enter")
        await finish(pilot)
        await press(pilot, "tab")
        return pictures | {"samples": pilot.app.export_screenshot()}


async def diff():
    names = [SMOL, f"{SMOL},dtype=bfloat16", SMOL.removesuffix("-Instruct")]
    async with visit([f"transformers:{name}" for name in names], (110, 24), max_tokens=1) as pilot:
        pilot.app.screen.prompt.text = (EXAMPLES / "notes.txt").read_text().strip()
        await press(pilot, "tab", "D", "enter")
        await finish(pilot)
        await press(pilot, "m")
        return {"diff": pilot.app.export_screenshot()}


async def prompt_set(scratch):
    os.environ["XDG_DATA_HOME"] = scratch  # so that the run stays out of the user's history
    with playground.Client(history=True) as client:
        ran = client.eval(
            [f"transformers:{name}" for name in STARTER_MODELS],
            EXAMPLES / "tickets.csv",
            system="You sort support tickets.",
            prompt="{{ text }}",
            prefill="Category: ",
            choice=["billing", "account", "technical"],
            expect="{{ team }}",
        )
    async with visit(["demo:bigram"], (120, 27)) as pilot:
        await open_run(pilot.app.screen, str(ran.id))
        await press(pilot, "down")
        return {"set": pilot.app.export_screenshot()}


async def requests(scratch):
    os.environ["XDG_DATA_HOME"] = scratch
    async with visit([f"transformers:{SMOL}"], (120, 16), max_tokens=1) as pilot:
        state = pilot.app.state
        state.workbench.panes[0].label, state.startup.port = "gpt-5.4", 0
        await press(pilot, "f12", "s")
        env = os.environ | {"OPENAI_BASE_URL": state.calls.server.url, "OPENAI_API_KEY": "unused"}
        await (
            await asyncio.create_subprocess_exec(sys.executable, EXAMPLES / "agent.py", env=env)
        ).wait()
        body = json.loads((EXAMPLES / "tool-request.json").read_bytes())
        async with httpx2.AsyncClient(base_url=state.calls.server.url, timeout=60) as http:
            for name in ("gpt-5.4", "gpt-6"):
                await http.post("chat/completions", json=body | {"model": name})
        await pilot.pause(1.5)
        await press(pilot, "up", "up", "space")
        return {"requests": pilot.app.export_screenshot()}


async def shrink():
    async with visit([f"transformers:{SMOL}"], (100, 28)) as pilot:
        pilot.app.post_message(Paste((EXAMPLES / "ferry.json").read_text()))
        await finish(pilot)
        await press(pilot, "enter")
        await press(pilot, "tab", "Z", "down", "enter", "f7", *"contains:north", "enter")
        await press(pilot, "down", "enter", "up", "up", "enter")
        await finish(pilot)
        return {"shrink": pilot.app.export_screenshot()}


async def verify(checkpoint, scratch):
    def lose_the_default_system_prompt(writer):
        writer.kv_data[0]["tokenizer.chat_template"].value = CHATML

    path = Path(scratch, "exported.gguf")
    write_gguf(checkpoint, path, edit=lose_the_default_system_prompt)
    async with visit([f"transformers:{SMOL}", f"llama:{path}"], (110, 26)) as pilot:
        await press(pilot, "tab", "X")
        await finish(pilot)
        return {"verify": pilot.app.export_screenshot()}


async def loss():
    async with visit(["demo:bigram"], (110, 30)) as pilot:
        await press(pilot, "ctrl+o", *"tests/formats/loss-1.json", "enter")
        await finish(pilot)
        await press(pilot, "down", "down", "down", "n")
        await finish(pilot)
        return {"loss": pilot.app.export_screenshot()}


async def layers():
    async with visit(["demo:bigram"], (120, 22)) as pilot:
        await press(pilot, "ctrl+o", *"tests/formats/layers-1.json", "enter")
        await finish(pilot)
        return {"layers": pilot.app.export_screenshot()}


async def trace():
    with closing(Server()) as server:
        server.script("scripted", agents.refunding())
        lab = {"kind": "openai-compatible", "base_url": f"{server.url}/v1"}
        registry = build_registry(Section({"providers": {"lab": lab}}).read(Config))
        model = ServedModel(registry.resolve("lab:scripted"))
        tracer = make_tracer(TraceSpec("python examples/refund.py", [model]), registry)
        tracer.breakpoints, stopped = Breakpoints(["calls:issue_refund"], None), asyncio.Event()
        tracer.on_stop = stopped.set
        await tracer.prepare(lambda _: None)
        tracer.start()
        env = environment(tracer, os.environ)
        agent = await asyncio.create_subprocess_exec(sys.executable, agents.REFUND, env=env)
        await stopped.wait()
        async with visit(["demo:bigram"], (110, 13)) as pilot:
            program = Program(tracer, agent.wait, asyncio.Future())
            pilot.app.state.trace = OpenTrace(tracer.trace, program=program)
            await pilot.app.screen.action_command("traces:show_stop")
            await finish(pilot)
            picture = pilot.app.export_screenshot()
        agent.terminate()
        await asyncio.gather(agent.wait(), tracer.aclose())
    return {"trace": picture}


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
    with tempfile.TemporaryDirectory() as scratch:
        pictures = asyncio.run(overview())  # fetches the model too
        checkpoint = Path(snapshot_download(SMOL, allow_patterns=["config.json"]))
        write_gguf(checkpoint, path := Path(scratch, "smol-q8.gguf"))
        pictures |= asyncio.run(study(path)) | asyncio.run(prompt_set(scratch))
        pictures |= asyncio.run(why_and_samples()) | asyncio.run(diff())
        pictures |= asyncio.run(requests(scratch)) | asyncio.run(shrink()) | asyncio.run(trace())
        pictures |= asyncio.run(verify(checkpoint, scratch))
        pictures |= asyncio.run(loss()) | asyncio.run(layers())
        for name, picture in pictures.items():
            write_png(picture, IMAGES / f"{name}.png")
