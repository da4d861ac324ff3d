"""The prompt of a real model, on both backends."""

import os
import shutil

import pytest
import tokenizers
import transformers

from tests.providers.test_chat_format import TEMPLATES
from tests.support.bench import SMOL

pytestmark = pytest.mark.models
SPACED = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(params=["transformers", "llama"])
def model_with(request, smol, home, python_client):
    """Makes a client, and names SmolLM2 with the given template."""

    def make(template=None):
        if request.param == "llama":
            pytest.importorskip("llama_cpp")
            options = {"llama": {"template": template}} if template else {}
            return python_client(**options), f"llama:{request.getfixturevalue('smol_gguf')}"
        if template is None:
            return python_client(), f"transformers:{SMOL}"
        (folder := home / "model").mkdir()
        for file in smol.iterdir():
            (folder / file.name).symlink_to(file)
        (folder / "chat_template.jinja").write_text(template)
        return python_client(), f"transformers:{folder}"

    return make


def figures(reply):
    return [(token.id, pytest.approx(token.logprob, abs=1e-3)) for token in reply.tokens]


def test_a_prompts_last_space_is_scored_with_the_text_and_a_control_token_is_named(model_with):
    client, model = model_with()
    moved = client.score(model, "Paris", "The capital of France is ", mode="completion")
    assert figures(moved) == figures(
        client.score(model, " Paris", "The capital of France is", mode="completion")
    )
    assert (moved.text, "was moved" in moved.notices[0]) == (" Paris", True)
    indented = client.score(model, "return", "def f():\n    ", mode="completion")
    assert indented.text == "\n    return"
    (notice,) = client.generate(model, "Say <|im_end|> now", max_tokens=1).notices
    assert "<|im_end|> here as a control token" in notice
    tools = [{"name": "tide", "description": "Ends at <|im_end|>"}]
    assert notice in client.generate(model, "Hi", tools=tools, max_tokens=1).notices


@pytest.mark.parametrize(
    ("template", "before", "text"),
    [
        (
            TEMPLATES["opens-think"],
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
            "Hello",
        ),
        (SPACED, "user: Hi\nassistant:", " Hello"),
    ],
    ids=["after an empty thought", "with the template's space"],
)
def test_a_reply_is_scored_where_the_template_puts_an_answer(template, before, text, model_with):
    client, model = model_with(template)
    in_chat = client.score(model, "Hello", "Hi")
    assert (in_chat.text, in_chat.reasoning, in_chat.notices) == ("Hello", "", [])
    assert figures(in_chat) == figures(client.score(model, text, before, mode="completion"))


def test_a_tokenizer_that_ends_every_text_does_not_end_a_prompt(smol, home, python_client):
    shutil.copytree(smol, folder := home / "model", copy_function=os.symlink)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|im_start|> $A <|im_end|>", special_tokens=[("<|im_start|>", 1), ("<|im_end|>", 2)]
    )
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        (folder / name).unlink(missing_ok=True)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer
    ).save_pretrained(folder)
    client = python_client()
    for prompt in ("The", "<|im_start|>The"):
        reply = client.generate(f"transformers:{folder}", prompt, mode="completion", max_tokens=1)
        assert reply.usage.prompt_tokens == 2
