"""`diff`, against a direct computation and against llama-perplexity."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import pytest

import playground
from playground.core.request import ModelRef
from playground.runs.diff.kl import character_spans
from playground.runs.diff.work import Differ, diff_request
from tests.cli.test_run import run
from tests.conftest import llama_server_program
from tests.support.bench import make_client, until
from tests.support.comparisons import HOSTILE

pytestmark = pytest.mark.slow

STORY = Path(playground.__file__).with_name("providers") / "local/demo/text.txt"
WORDS = "The keeper of the boats. The sea is calm."
DEMOS = ["-m", "demo:trigram", "-m", "demo:bigram"]


@pytest.fixture
def tiny_pair(home):
    from tests.support.tiny_models import save_tiny

    return [save_tiny("LlamaForCausalLM", home / f"m{seed}", seed) for seed in (0, 1)]


def said_by(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def direct(folders, text):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = torch.tensor(AutoTokenizer.from_pretrained(folders[0]).encode(text))
    with torch.no_grad():
        models = map(AutoModelForCausalLM.from_pretrained, folders)
        p, q = (model(ids[None]).logits[0, :-1].double().log_softmax(-1) for model in models)
    perplexities = [(-each.gather(1, ids[1:, None]).mean()).exp().item() for each in (p, q)]
    return (p.exp() * (p - q)).sum(-1), (p.argmax(-1) == q.argmax(-1)).double().mean(), perplexities


@pytest.mark.models
@pytest.mark.parametrize("sequential", [False, True])
def test_it_equals_a_direct_computation_and_a_model_against_itself_gives_0(
    sequential, tiny_pair, monkeypatch
):
    monkeypatch.setattr("playground.runs.diff.work._LOGITS_IN_A_BLOCK", 3000)
    reference, other = (f"transformers:{folder}" for folder in tiny_pair)
    with playground.Client(sequential=sequential) as client:
        found, itself = client.diff(reference, [other, reference], WORDS).results
    kl, same_top, perplexities = direct(tiny_pair, WORDS)
    assert found.tokens == len(kl)
    expected = kl.mean(), kl.std() / len(kl) ** 0.5, kl.quantile(0.5), kl.quantile(0.99), kl.max()
    assert [*vars(found.kl).values()] == pytest.approx([*map(float, expected)], abs=1e-4)
    assert found.same_top == pytest.approx(same_top.item())
    assert [found.reference_perplexity, found.perplexity] == pytest.approx(perplexities, rel=1e-4)
    assert (itself.kl.max, itself.same_top) == (0, 1)
    assert all(WORDS[each.at :].startswith(each.text) for each in found.worst)


@pytest.mark.models
def test_windows_agree_with_llama_perplexity(exact_gguf, smol, python_client, home):
    tools, text = Path(llama_server_program()).parent, home / "text.txt"
    text.write_text(STORY.read_text()[:2400].strip())
    # Rounded to four bits and stored as float32 again, so that no build rounds its activations.
    for source, target, kind in (
        (exact_gguf, "q4.gguf", "Q4_0"),
        ("q4.gguf", "rounded.gguf", "F32"),
    ):
        said_by(tools / "llama-quantize", "--allow-requantize", source, target, kind)
    measure = [tools / "llama-perplexity", "-f", text, "-c", "128", "--kl-divergence-base", "base"]
    said_by(*measure, "-m", exact_gguf)
    said = said_by(*measure, "-m", "rounded.gguf", "--kl-divergence")
    mean, same = (
        float(re.search(rf"{n}:\s*([\d.]+)", said)[1]) for n in ("Mean +KLD", "Same top p")
    )

    models = ["llama:./rounded.gguf", f"transformers:{smol}"]
    found, original = (
        python_client().diff(f"llama:{exact_gguf}", models, file=text, window=128).results
    )
    assert found.tokens % 63 == 0
    assert found.kl.mean == pytest.approx(mean, rel=0.02)
    assert 100 * found.same_top == pytest.approx(same, abs=1)
    assert original.kl.mean < 1e-4


@pytest.mark.models
def test_another_vocabulary_is_refused_and_pointed_to_score(smol):
    done = run("diff", "-m", "demo:bigram", "-m", f"transformers:{smol}", WORDS)
    assert (done.returncode, done.stdout) == (2, "")
    assert "another vocabulary" in done.stderr
    assert "bits per byte" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-m", "demo:bigram", "-m", "lab:m"], "a top N is not enough"),
        (["-m", "demo:bigram"], "Name the reference"),
        ([*DEMOS, "--window", "64"], "needs that many"),
        ([*DEMOS, "--window", "5000"], "context of 4,096"),
        ([*DEMOS, "--window", "1"], "from 4"),
        ([*DEMOS, "--window", "8", "--prompt", "Hi"], "Leave one of them out"),
        ([*DEMOS, "-o", "a.pdf"], "names no report"),
    ],
)
def test_bad_usage_is_refused_before_any_request(arguments, words, server, lab_config):
    done = run("diff", *arguments, "--config", lab_config, WORDS)
    assert (done.returncode, server.posts) == (2, [])
    assert words in done.stderr


def test_a_model_that_fails_leaves_the_others_whole():
    done = run("diff", *DEMOS, "-m", "demo:absent", "--format", "json", WORDS)
    whole, failed = json.loads(done.stdout, parse_constant=pytest.fail)["results"]
    assert (done.returncode, whole["status"], whole["tokens"]) == (1, "completed", 11)
    assert (failed["status"], failed["kl"]["mean"], failed["same_top"]) == ("failed", None, None)


def test_it_is_kept_in_history_and_exported_with_its_text_as_text(home):
    first = run("diff", *DEMOS, "-m", "demo:trigram", "--format", "json", WORDS + " ".join(HOSTILE))
    assert json.loads(run("export", "1").stdout) == json.loads(first.stdout)
    assert "The keeper" in run("history", "--kind", "diff", "keeper").stdout
    page = run("export", "1", "--format", "html").stdout
    assert page.count("data-card=") == 2 * json.loads(first.stdout)["results"][0]["tokens"]
    assert "<svg" in page
    assert "<img" not in page


async def test_a_cancelled_diff_keeps_its_tokens_and_frees_its_models(monkeypatch):
    monkeypatch.setattr("playground.runs.diff.work._LOGITS_IN_A_BLOCK", 1)
    monkeypatch.setattr("playground.runs.diff.kl.MOST_DETAILED", 3)
    client = make_client()
    models = [(ModelRef("demo", name), "") for name in ("trigram", "bigram")]
    differ = Differ(client, models, diff_request(STORY.read_text() * 20))
    task, (compared,) = asyncio.create_task(differ.run()), differ.diff.models
    await until(lambda: len(compared.same_top) > 20)
    task.cancel()
    await asyncio.wait([task])
    assert (compared.status, len(compared.candidates)) == ("cancelled", 3)
    await (again := Differ(client, models, diff_request(WORDS))).run()
    assert again.diff.models[0].status == "completed"
    await client.aclose()


def test_the_parts_of_a_character_share_its_span():
    text, spans = character_spans([b"a", b"\xe6\x97", b"\xa5", b" b"])
    assert (text, spans.tolist()) == ("a日 b", [[0, 1], [1, 2], [1, 2], [2, 4]])


def test_an_infinite_perplexity_is_null_and_says_why():
    done = run("diff", *DEMOS, "The keeper zzq of the boats", "--format", "json")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["perplexity"], result["reference_perplexity"]) == (None, None)
    assert done.stderr.count("its perplexity is infinite") == 2
