"""The lens beside a plain pass, and a map of patches beside TransformerLens."""

import json
import subprocess
import time
from statistics import median

import playground
from benchmarks.local import folder_of
from benchmarks.rig import python_with
from tests.support.bench import GPT2

ROUNDS = 3
GIVING = "<|endoftext|>After John and Mary went to the store, {} gave a bottle of milk to"
PAIRS = {
    "from token 10 of 17": (GIVING.format("John"), GIVING.format("Mary")),
    "from token 1 of 17": (GIVING.format("John"), GIVING.format("Mary").replace("After", "When")),
}


def timed(work):
    times = []
    for _ in range(ROUNDS):
        began, result = time.perf_counter(), work()
        times.append(time.perf_counter() - began)
    return median(times), result


def speed(rig):
    import torch
    import transformers

    folder, peer = folder_of(GPT2), python_with("transformer-lens")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with playground.Client(rig.empty_config) as client:

        def layers(prompt, **more):
            names = {"mode": "completion", "target": " John", "versus": " Mary"}
            return client.layers(f"transformers:{folder}", prompt, **names, **more).results[0]

        layers("Hi there", patch_from="Ho there")
        for prompt in (GIVING.format("John"), GIVING.format("John") * 15):
            ids = torch.tensor([tokenizer(prompt)["input_ids"]])
            with torch.inference_mode():
                plain, _ = timed(lambda ids=ids: model(ids, logits_to_keep=1))
            own, _ = timed(lambda prompt=prompt: layers(prompt))
            figure, beside = f"{own * 1000:.0f} ms ({own / plain:.2f}×)", f"{plain * 1000:.0f} ms"
            words = f"The lens after {ids.shape[1]} tokens"
            yield words, figure, f"a plain pass {beside}", "2×", own <= 2 * plain
        for words, (prompt, source) in PAIRS.items():
            own, found = timed(lambda p=prompt, s=source: layers(p, patch_from=s))
            command = [peer, "-m", "benchmarks.peers_layers", GPT2, prompt, source]
            done = subprocess.run(command, env=rig.home(), capture_output=True, check=True)
            theirs, effects = json.loads(done.stdout.splitlines()[-1])
            gap = (torch.tensor(effects) - torch.tensor(found.patching.effects)).abs().max()
            yield (
                f"A map of patches, for prompts that differ {words}",
                f"{own:.2f} s ({theirs / own:.1f}×), within {gap:.4f}",
                f"TransformerLens {theirs:.1f} s",
                "3×; 0.002",
                theirs >= 3 * own and gap <= 0.002,
            )
