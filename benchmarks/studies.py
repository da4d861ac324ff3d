"""`why` beside scoring afresh, and `diff` beside llama-perplexity."""

import json
import re
import time
from statistics import median

import playground
from benchmarks.local import folder_of, medians, q8_gguf
from benchmarks.rig import command, llama_tools, peak_mb, seconds
from tests.runs.diff.test_diff import STORY, said_by
from tests.support.bench import SMOL
from tests.support.gguf_file import write_gguf
from tests.support.planted import planted
from tests.support.sets import TICKETS

ROUNDS, WINDOW = 3, 512


def why(rig):
    model, times = f"transformers:{folder_of(SMOL)}", []
    with playground.Client(rig.empty_config) as client:
        client.score(model, "Hi", "Hi")  # loads the model
        for seed in range(ROUNDS):
            case, began = planted(seed, distractors=28), time.perf_counter()
            sources = client.why(model, case.prompt, reply=case.fact).sources
            between = time.perf_counter()
            for number, source in enumerate(sources):
                # A different first word keeps the cache out of it.
                rest = case.prompt[: source.start] + case.prompt[source.end :]
                client.score(model, case.fact, f"{number} {rest}")
            times.append((between - began, time.perf_counter() - between))
    own, afresh = map(median, zip(*times, strict=True))
    figure, beside = f"{own:.1f} s ({afresh / own:.2f}×)", f"30 separate scorings {afresh:.1f} s"
    yield "`why` on 30 sources", figure, beside, "1.7×", afresh >= 1.7 * own


def on_a_gguf(rig):
    model, teams = f"llama:{q8_gguf(rig)}", ["billing", "account", "technical"]
    task = {"prompt": "Which team is this for? {{ text }}", "choice": teams, "limit": 20}
    with playground.Client(rig.empty_config) as client:

        def one_at_a_time(case):
            cuts = client.why(model, case.prompt, reply=case.fact).sources
            rests = (case.prompt[: cut.start] + case.prompt[cut.end :] for cut in cuts)
            return sum(
                seconds(client.score, model, case.fact, f"{n} {rest}")
                for n, rest in enumerate(rests)
            )

        client.score(model, "Hi", "Hi")  # loads the model
        case = planted(0, distractors=28)
        own, alone, own_why, alone_why = medians(
            lambda: seconds(client.eval, model, TICKETS, **task),
            lambda: seconds(client.eval, model, TICKETS, jobs=1, **task),
            lambda: seconds(client.why, model, case.prompt, reply=case.fact),
            lambda: one_at_a_time(case),
            rounds=ROUNDS,
        )
    for name, ours, theirs in (("`eval` by choices", own, alone), ("`why`", own_why, alone_why)):
        figure, beside = f"{ours:.1f} s ({theirs / ours:.2f}×)", f"one at a time {theirs:.1f} s"
        yield f"{name} on a GGUF", figure, beside, "2×", theirs >= 2 * ours


def diff(rig):
    tools = llama_tools()
    reference, exact, quantised = q8_gguf(rig), rig.folder / "f32.gguf", rig.folder / "q4.gguf"
    write_gguf(folder_of(SMOL), exact, quantise=False)
    said_by(tools / "llama-quantize", exact, quantised, "Q4_0")
    (text := rig.folder / "story.txt").write_text((STORY.read_text() * 6).strip())
    base = ["--kl-divergence-base", rig.folder / "logits"]
    peer = [tools / "llama-perplexity", "-f", text, "-c", str(WINDOW), *base, "-m"]
    models, times = ["-m", f"llama:{reference}", "-m", f"llama:{quantised}"], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        printed = command(rig.home(), *_comparing(models, text))
        between = time.perf_counter()
        said_by(*peer, reference)
        said = said_by(*peer, quantised, "--kl-divergence")
        times.append((between - began, time.perf_counter() - between))
    own, theirs = map(median, zip(*times, strict=True))
    (found,) = json.loads(printed)["results"]
    figure, beside = (
        f"{own:.1f} s ({theirs / own:.2f}×)",
        f"llama-perplexity, twice: {theirs:.1f} s",
    )
    yield f"`diff` on {found['tokens']:,} tokens", figure, beside, "1×", own <= theirs
    kl, same = (float(re.search(rf"{n}:\s*([\d.]+)", said)[1]) for n in ("Mean +KLD", "Same top p"))
    mean, top = found["kl"]["mean"], 100 * found["same_top"]
    agrees = abs(mean / kl - 1) <= 0.02 and abs(top - same) <= 1
    yield (
        "… mean KL; same top",
        f"{mean:.4f}; {top:.1f}%",
        f"{kl:.4f}; {same:.1f}%",
        "2%; 1 point",
        agrees,
    )


def diff_memory(rig):
    """The models are one layer deep, to be quick, but their logits are as wide as SmolLM2's."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(SMOL))
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape)
    models, story, peaks = [], STORY.read_text(), []
    for name in ("one", "other"):
        transformers.LlamaForCausalLM(config).save_pretrained(rig.folder / name)
        tokenizer.save_pretrained(rig.folder / name)
        models += ["-m", f"transformers:{rig.folder / name}"]
    for count in (10_000, 100_000):
        (text := rig.folder / "long.txt").write_text(
            story * (1 + count // len(tokenizer.encode(story)))
        )
        peaks.append(peak_mb(rig.home(), _comparing(models, text)))
    few, many = peaks
    figure, beside = f"{many:.0f} MB ({many / few:.2f}×)", f"10,000 tokens: {few:.0f} MB"
    yield "`diff` on 100,000 tokens: peak memory", figure, beside, "1.1×", many <= 1.1 * few


def _comparing(models, text):
    return ["diff", *models, "--file", text, "--window", str(WINDOW), "--format", "json"]
