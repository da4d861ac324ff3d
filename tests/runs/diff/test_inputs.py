"""In a diff each model reads the tokens that it would really get, and a difference comes first."""

import json
import shutil

import pytest
import torch
from tokenizers import Tokenizer, processors
from transformers import AutoModelForCausalLM, AutoTokenizer

import playground
from playground.runs.diff.views import diff_view
from tests.cli.test_run import run
from tests.support.tiny_models import save_tiny

pytestmark = pytest.mark.models
TEXT = "The keeper of the boats. The sea is calm."
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One tiny model, and copies of it whose template or tokenizer is broken."""
    root = tmp_path_factory.mktemp("diff")
    good = save_tiny("LlamaForCausalLM", root / "good", max_position_embeddings=96)
    (good / "chat_template.jinja").write_text(TEMPLATE)
    vocabulary = json.loads((good / "tokenizer.json").read_text())
    vocabulary["model"]["vocab"]["he"] = vocabulary["model"]["vocab"].pop("~")
    (good / "tokenizer.json").write_text(json.dumps(vocabulary))
    made = {name: shutil.copytree(good, root / name) for name in ("template", "bos", "merges")}
    (made["template"] / "chat_template.jinja").write_text(TEMPLATE.replace("[assistant]", "A:"))
    tokenizer = Tokenizer.from_file(str(good / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(made["bos"] / "tokenizer.json"))
    vocabulary["model"]["merges"] = [["h", "e"]]
    (made["merges"] / "tokenizer.json").write_text(json.dumps(vocabulary))
    return made | {"good": good}


@pytest.fixture(scope="module")
def diff(folders, tmp_path_factory):
    (config := tmp_path_factory.mktemp("config") / "empty.toml").touch()
    with playground.Client(config) as client:

        def compare(reference, model, text=TEXT, **options):
            names = [f"transformers:{folders[each]}" for each in (reference, model)]
            return client.diff(names[0], names[1:], text, **options)

        yield compare


def predictions(folder, prompt=""):
    """Return the logprobs at each character of the text at which a token is predicted."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(prompt + TEXT, return_offsets_mapping=True)
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([tokens.input_ids]))
    rows = zip(tokens.offset_mapping[1:], logits.logits[0].double().log_softmax(-1), strict=False)
    return {start - len(prompt): row for (start, _), row in rows if start >= len(prompt)}


def assert_equals_direct(result, reference, own):
    kl = [(p.exp() * (p - own[at])).sum().item() for at, p in reference.items() if at in own]
    assert (result.tokens, result.kl.max) == (len(kl), pytest.approx(max(kl), abs=1e-4))
    assert result.kl.mean == pytest.approx(sum(kl) / len(kl), abs=1e-4)
    assert result.kl.mean > 0.001


def test_a_broken_template_diverges_and_is_reported_first(diff, folders, tmp_path):
    found = diff("good", "template", prompt="Hi")
    (result,) = found.results
    prompts = "[user]\nHi\n[assistant]\n", "[user]\nHi\nA:\n"
    assert (found.reference_prompt, result.prompt) == prompts
    assert_equals_direct(result, *map(predictions, (folders["good"], folders["template"]), prompts))
    (difference,) = result.differences
    assert 'reads "[user]↵Hi↵A:↵" where the reference reads "[user]↵Hi↵[assistant]↵"' in difference
    assert (result.notices, "chat template" in difference) == ([difference], True)
    assert diff_view(found._diff).renderables[0].plain == f"template: {difference}"
    found.write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index("Its prompt differs") < page.index("mean KL")


def test_the_same_prompt_is_no_difference(diff):
    (result,) = diff("good", "bos", prompt="Hi").results
    assert (result.differences, result.notices, result.kl.max) == ([], [], 0)


@pytest.mark.parametrize("pair", [("good", "bos"), ("bos", "good")])
def test_another_start_token_is_read_and_named(pair, diff, folders):
    (result,) = diff(*pair).results
    assert_equals_direct(result, *(predictions(folders[each]) for each in pair))
    assert ["BOS" in each and "<s>" in each for each in result.differences] == [True]


@pytest.mark.parametrize("pair", [("good", "merges"), ("merges", "good")])
def test_other_tokens_of_the_text_are_compared_where_both_begin(pair, diff, folders, tmp_path):
    found = diff(*pair)
    (result,) = found.results
    assert_equals_direct(result, *(predictions(folders[each]) for each in pair))
    assert ["first at character 1" in each for each in result.differences] == [True]
    json.dumps(found.to_dict(), allow_nan=False)
    found.write(tmp_path / "report.html")


@pytest.mark.parametrize("window", [None, 8, 96])
@pytest.mark.parametrize("pair", [("merges", "good"), ("good", "merges"), ("good", "bos")])
def test_windows_stay_in_step(pair, window, diff):
    """Past the one place that splits differently, later windows hold the same tokens."""
    (result,) = diff(*pair, "The " + "sail on, " * 60, window=window).results
    assert result.status == "completed"
    if pair == ("good", "bos"):
        assert result.kl.median > 0
    else:
        assert result.kl.median < 1e-5


def test_a_reply_is_never_read_without_its_prompt(diff):
    with pytest.raises(playground.ModelError, match="its context holds 96"):
        diff("good", "template", TEXT * 3, prompt="Hi")


def test_a_template_from_the_config_is_the_models_own(smol_gguf, home):
    pytest.importorskip("llama_cpp")
    (config := home / "c.toml").write_text(
        '[providers.odd]\nkind = "llama"\ntemplate = "Q: {prompt} A:"\n'
    )
    models = ["-m", f"llama:{smol_gguf}", "-m", f"odd:{smol_gguf}", "--config", config]
    done = run("diff", *models, "--prompt", "Name a colour.", "Blue is one.")
    assert "Its prompt differs" in done.stdout.partition("Divergence from")[0]
    (result,) = json.loads(run("export", "1").stdout)["results"]
    assert (result["prompt"], result["kl"]["mean"] > 0.1) == ("Q: Name a colour. A:", True)
