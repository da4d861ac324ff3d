"""A transformers model on CUDA, through the Python client. It needs no terminal and no peer app."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import transformers

import playground

PROMPT, COUNT, ROUNDS = "Once upon a time", 128, 5
OPTIONS = {"mode": "completion", "max_tokens": COUNT, "logit_bias": {0: -100, 2: -100}}
CONFIG = '[providers.stepping]\nkind = "transformers"\nspeculate = false\n'


async def seconds(*works):
    """Each work's median time. They take turns, after a round that is not counted."""
    taken = []
    for _ in range(ROUNDS + 1):
        for work in works:
            began = time.perf_counter()
            await work()
            taken.append(time.perf_counter() - began)
    return [median(taken[len(works) + at :: len(works)]) for at in range(len(works))]


async def rows(client, name, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).cuda()
    ids = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    placed = f"{name},device=cuda,dtype={dtype}"

    async def generate():
        model.generate(ids.cuda(), min_new_tokens=COUNT, max_new_tokens=COUNT, do_sample=False)

    def ask(provider="stepping"):
        return client.generate(f"{provider}:{placed}", PROMPT, temperature=0, **OPTIONS)

    own, theirs, eight, again = await seconds(
        ask,
        generate,
        lambda: asyncio.gather(*(ask() for _ in range(8))),
        lambda: ask("transformers"),
    )
    rate = f"{COUNT / own:.0f} tokens/s ({theirs / own:.2f}×)"
    yield f"With top 10, {dtype}", rate, f"`generate` {COUNT / theirs:.0f}"
    yield "… 8 at once", f"{eight:.1f} s ({8 * own / eight:.1f}×)", f"in turn {8 * own:.1f} s"
    yield "… a greedy rerun", f"{again:.2f} s ({own / again:.1f}×)", f"no guesses {own:.2f} s"
    tokens = (await ask("transformers")).tokens
    read = torch.tensor([[*ids[0], *(token.id for token in tokens)]]).cuda()
    with torch.inference_mode():
        plain = model(read).logits[0, -len(tokens) - 1 : -1].float().log_softmax(-1)
    gap = max(abs(t.logprob - row[t.id].item()) for t, row in zip(tokens, plain, strict=True))
    yield "… largest gap in a logprob", f"{gap:.1g}", "one plain pass"


async def main(name):
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Measure | playground | Beside |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.toml")).write_text(CONFIG)
        async with playground.AsyncClient(config) as client:
            for dtype in ("bfloat16", "float32"):
                async for cells in rows(client, name, dtype):
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.on_gpu")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    asyncio.run(main(parser.parse_args().model))
