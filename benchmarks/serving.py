"""`serve`, with history on: beside its upstream, beside llama-server, and under lm-eval."""

import asyncio
import json
import subprocess
import time
from pathlib import Path

import httpx2
import psutil

from benchmarks.local import folder_of, medians, q8_gguf
from benchmarks.rig import command, llama_tools, python_with, slow_server
from tests.conftest import serving
from tests.support.bench import SMOL
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end
from tests.support.serving import HELLO, serving_models

STREAMS, RATE, SECONDS = 64, 100, 5


def many_calls(rig):
    async def call(url, count):
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
            for _ in range(count):
                messages = [{"role": "user", "content": f"It is {time.time()}. " * 20}]
                answer = await http.post(
                    "chat/completions", json={"model": "m", "messages": messages}
                )
                answer.raise_for_status()

    async def calls(url, count):
        await asyncio.gather(*(call(url, count // 8) for _ in range(8)))

    with (
        slow_server(rig, 0, 10**9) as (_, _, config),
        serving_models("-m", "lab:m", "--config", config, env=rig.home()) as served,
    ):
        sizes = []
        for count in (2000, 8000):
            asyncio.run(calls(served.url, count))
            sizes.append(psutil.Process(served.process.pid).memory_info().rss / 1e6)
    few, many = sizes
    figure, beside = f"{many:.0f} MB ({many / few:.2f}×)", f"after 2,000: {few:.0f} MB"
    yield "Memory after 10,000 calls", figure, beside, "1.1×", many <= 1.1 * few


def streams(rig):
    def paced(seed):
        began = time.monotonic()
        for number in range(RATE * SECONDS):
            yield max(0, began + number / RATE - time.monotonic())
            yield chat_chunk(f"{seed}.{number} ", 0.5, [("other", 0.25)])
        yield chat_end()

    rig.server.script("m", lambda seen: Answer(paced(seen.body["seed"])))
    rig.server.script("hangs", chat_answer("Part", end=HANG))
    env = rig.playground_home()
    with serving_models("-m", "lab:m", "-m", "lab:hangs", env=env) as served:
        bodies = [{"model": "m", "seed": seed} for seed in range(STREAMS)]
        seconds, texts = asyncio.run(_stream_all(served.url, bodies))
        body = {"model": "hangs", "messages": HELLO, "stream": True}
        with served.http.stream("POST", "chat/completions", json=body):
            served.stop()
    expected = ["".join(f"{s}.{n} " for n in range(RATE * SECONDS)) for s in range(STREAMS)]
    whole = sum(map(str.__eq__, texts, expected))
    figure, beside = f"{whole} whole, in {seconds:.1f} s", f"sent in {SECONDS} s"
    yield "64 streams at 100 tokens/s", figure, beside, "64 whole", whole == STREAMS
    (last,) = json.loads(command(env, "export", str(STREAMS + 1)))["results"]
    saved = last["text"] == "Part"
    yield "A call in flight at SIGTERM", "saved" if saved else "lost", "", "saved", saved


def local(rig):
    path, count = q8_gguf(rig), 64
    fields = {"model": "m", "max_tokens": count, "temperature": 0, "logit_bias": {0: -100, 2: -100}}
    fields |= {"logprobs": True, "top_logprobs": 10}
    bodies = [
        fields | {"messages": [{"role": "user", "content": f"Tell story {n}."}]} for n in range(8)
    ]

    def rate(url, at_once=True):
        groups = [bodies] if at_once else [[body] for body in bodies]
        return 8 * count / sum(asyncio.run(_stream_all(url, group))[0] for group in groups)

    with (
        serving_models("-m", f"llama:{path}", "--label", "m", env=rig.playground_home()) as served,
        serving(llama_tools() / "llama-server", path, "-np", "8", "-c", "4096") as peer,
    ):
        own, theirs, in_turn = medians(
            lambda: rate(served.url), lambda: rate(f"{peer}/v1"), lambda: rate(served.url, False)
        )
    yield (
        "8 requests at once on a GGUF, with top 10",
        f"{own:.0f} tokens/s ({own / theirs:.2f}×)",
        f"llama-server, 8 slots: {theirs:.0f}; ours in turn: {in_turn:.0f}",
        "1×",
        own >= theirs,
    )


def harness(rig):
    pairs = [(f"The keeper saw {n} boats 🦀 and", f" wrote 語{n} in the book") for n in range(12)]
    pairs.append(("One, two, three,", " four"))
    (path := rig.folder / "pairs.json").write_text(json.dumps(pairs))
    line = [
        python_with("lm-eval"),
        Path(__file__).with_name("peers_harness.py"),
        folder_of(SMOL),
        path,
    ]

    def logprobs(*url):
        quiet = {"env": rig.home(), "capture_output": True, "check": True}
        return json.loads(subprocess.run([*line, *url], input=b"4\n", **quiet).stdout)[1]

    with serving_models("-m", f"transformers:{SMOL}", "--label", "m", env=rig.home()) as served:
        through = logprobs(f"{served.url}/completions")
    gap = max(abs(one - other) for one, other in zip(through, logprobs(), strict=True))
    yield (
        "lm-eval through `serve`: largest gap",
        f"{gap:.4f}",
        "its own backend",
        "0.01",
        gap <= 0.01,
    )


async def _stream_all(url, bodies):
    """Return the seconds until the last stream has ended, and each one's text."""

    async def read(body):
        whole = {"messages": HELLO, "stream": True, **body}
        answer = (await http.post("chat/completions", json=whole)).raise_for_status()
        return answer.text

    async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=120) as http:
        began = time.perf_counter()
        answers = await asyncio.gather(*map(read, bodies))
        seconds = time.perf_counter() - began
    events = ([json.loads(e[6:]) for e in answer.split("\n\n")[:-2]] for answer in answers)
    return seconds, [
        "".join(c["delta"].get("content") or "" for e in own for c in e["choices"])
        for own in events
    ]
