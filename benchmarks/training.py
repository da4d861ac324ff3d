"""`loss` beside a plain loop over the rows, and its memory on a long file."""

import time
from statistics import median

import playground
from benchmarks.local import folder_of
from benchmarks.rig import peak_mb
from tests.support.bench import SMOL
from tests.support.planted import planted
from tests.support.sets import write_rows
from tests.support.training import chat, harbour_rows, plain_loss, tiny_pair

ROUNDS = 3


def speed(rig):
    import torch
    import transformers

    folder, cases = folder_of(SMOL), [planted(seed, distractors=8) for seed in range(24)]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    files = {
        "short rows": harbour_rows(),
        "long prompts": [chat(case.prompt, case.fact) for case in cases],
        "long answers": [chat(case.fact, case.prompt) for case in cases],
    }
    with playground.Client(rig.empty_config) as client:
        client.loss(name := f"transformers:{folder}", [chat("Hi", "Ahoy")])
        for words, rows in files.items():
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                found = client.loss(name, rows).rows
                between = time.perf_counter()
                plain = [plain_loss(model, tokenizer, row) for row in rows]
                times.append((between - began, time.perf_counter() - between))
            own, theirs = map(median, zip(*times, strict=True))
            gap = max(abs(row.loss - each) for row, each in zip(found, plain, strict=True))
            yield (
                f"{len(rows)} {words}",
                f"{own:.1f} s ({theirs / own:.2f}×), within {gap:.5f}",
                f"a plain loop {theirs:.1f} s",
                "1.5×; 0.001",
                theirs >= 1.5 * own and gap <= 0.001,
            )


def memory(rig):
    tiny_pair(folder := rig.folder / "tiny")
    peaks = []
    for count in (5_000, 50_000):
        rows = (chat(f"Boat {number}?", f"Pier {number % 97}.") for number in range(count))
        path = write_rows(rig.folder / "rows.jsonl", rows)
        peaks.append(peak_mb(rig.home(), ["loss", "-m", f"transformers:{folder}", path]))
    short, long = peaks
    figure, beside = f"{long:,.0f} MB ({long / short:.2f}×)", f"5,000 rows: {short:,.0f} MB"
    yield "Peak memory on 50,000 rows", figure, beside, "1.1×", long <= 1.1 * short
