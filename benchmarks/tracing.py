"""`trace`: the delay on each route, a replay, and a long trace."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from benchmarks.local import medians
from benchmarks.rig import command, ms, p95, seconds, slow_server
from tests.support.serving import HELLO, serving_models
from tests.support.terminal import COMMAND

ROUTES = {
    "chat/completions": {"messages": HELLO},
    "responses": {"input": "Hello"},
    "messages": {"messages": HELLO, "max_tokens": 100},
}
AGENT = [sys.executable, str(Path(__file__).with_name("long_agent.py"))]
SAYS_ADDRESS = (
    "import os; print(os.environ['OPENAI_BASE_URL'], os.environ['OPENAI_API_KEY'], flush=True); "
    "input()"
)


def latency(rig):
    with (
        slow_server(rig, 0, 10**9) as (_, url, config),
        serving_models("-m", "lab:m", "--config", config, env=rig.home()) as served,
        _tracing(rig, config) as traced,
        httpx2.Client(trust_env=False) as http,
    ):

        def first_token_s(base, key, route):
            time.sleep(0.01)
            body, headers = {"model": "m", "stream": True, **ROUTES[route]}, {"x-api-key": key}
            began = time.perf_counter()
            with http.stream("POST", f"{base}/{route}", json=body, headers=headers) as response:
                times = [time.perf_counter() for line in response.iter_lines() if "even" in line]
            return times[0] - began

        for name, address in (("serve", (served.url, "none")), ("trace", traced)):
            for route in ROUTES:
                pairs = [
                    (
                        first_token_s(*address, route),
                        first_token_s(f"{url}/v1", "none", "chat/completions"),
                    )
                    for _ in range(500)
                ]
                own, direct = (p95(each) for each in zip(*pairs, strict=True))
                yield (
                    f"First token through `{name}`, `/v1/{route}`, p95",
                    f"{ms(own)} (+{ms(own - direct)})",
                    f"direct {ms(direct)}",
                    "+10 ms",
                    own - direct <= 0.01,
                )


def replay(rig):
    env, recording, agent = rig.home(), rig.folder / "run.json", [*AGENT, "200"]
    with slow_server(rig, 0, 10**9) as (_, url, config):
        command(
            env, "trace", "-m", "lab:m", "--config", config, "--record", recording, "--", *agent
        )

        def run(line, **variables):
            subprocess.run(line, env=env | variables, capture_output=True, check=True)

        own, direct = medians(
            lambda: seconds(run, [COMMAND, "trace", "--replay", recording, "--", *agent]),
            lambda: seconds(run, agent, OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none"),
        )
    figure, beside = f"{own:.1f} s (+{own - direct:.1f} s)", f"the agent alone {direct:.1f} s"
    yield "A replay of 200 steps", figure, beside, "+2 s", own - direct < 2


def long_trace(rig):
    env = rig.playground_home()
    with slow_server(rig, 0, 10**9) as (_, _, config):
        said = command(env, "trace", "-m", "lab:m", "--config", config, "--", *AGENT, "1000")
    sent, distinct = (int(each) / 1e6 for each in said.split())
    stored = b"".join(path.read_bytes() for path in Path(env["HOME"]).rglob("history.db*"))
    most = max(stored.count(b"Record %d: " % number) for number in range(1000))
    yield (
        "A trace of 1,000 steps: history",
        f"{len(stored) / 1e6:.1f} MB; copies of a message: {most}",
        f"sent: {sent:.0f} MB, of which {distinct:.1f} MB differ",
        "1 copy",
        most == 1,
    )
    with rig.playground_with(["--open", "1"], env, "Record") as app:
        keys = []
        for key in ["\x1b[6~"] * 20 + ["\x1b[A"] * 20:
            app.pause(0.1)
            keys.append(app.answer_s(key, "Record"))
        end = app.answer_s("\x1b[F", "Record 999")
    figure = f"{ms(p95(keys))}; {ms(end)}"
    yield "… a key, p95; to the end", figure, "", "100 ms", max(p95(keys), end) <= 0.1
    yield "… from launch to its screen", f"{app.launch_s:.1f} s", "", "3 s", app.launch_s <= 3


@contextmanager
def _tracing(rig, config):
    """Give the address and the key that a traced program gets."""
    line = [COMMAND, "trace", "-m", "lab:m", "--config", config, "--", sys.executable, "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*line, SAYS_ADDRESS], env=rig.home(), text=True, **pipes) as process:
        yield process.stdout.readline().split()
        process.communicate("\n")
