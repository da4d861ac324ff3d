"""`loss`, against plain passes and planted faults."""

import csv
import gzip
import json

import pytest

import playground
from tests.cli.test_run import run
from tests.support.comparisons import HOSTILE
from tests.support.sets import write_rows
from tests.support.training import (
    PLANTED,
    TINY_TEMPLATE,
    chat,
    harbour_rows,
    plain_loss,
    tiny_pair,
    train_lora,
)

pytestmark = pytest.mark.slow

ROWS = [chat("Hi", "Ahoy"), chat("Hi there", "Yes", "And?", "No more"), chat("Hi", "Ahoy, you")]
CALLING = chat("Ho", "")
CALLING["messages"][1]["tool_calls"] = [{"function": {"name": "tide", "arguments": {}}}]
MARKED = TINY_TEMPLATE.replace(
    "{{ '<s>' + m.role + '\n' + m.content + '</s>\n' }}",
    "{{ '<s>' + m.role + '\n' }}{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{% endgeneration %}{% else %}{{ m.content }}{% endif %}{{ '</s>\n' }}",
)
FORGETFUL = TINY_TEMPLATE.replace(
    "m.content", "(m.content if loop.last else m.content.split('</think>')[-1])"
)


@pytest.fixture
def pair(home):
    return tiny_pair(home / "tiny")


@pytest.fixture
def client(python_client):
    return python_client()


def trained_text(loss, row=0):
    return "".join(each["text"] for each in loss.records([row]) if each["trained"])


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "Gemma2ForCausalLM", "MambaForCausalLM"])
def test_row_losses_are_those_of_a_plain_pass(name, client, home):
    pair = tiny_pair(home / "tiny", name=name)
    loss = client.loss(pair, ROWS)
    expected = [plain_loss(*pair, row) for row in ROWS]
    assert [row.loss for row in loss.rows] == pytest.approx(expected, abs=1e-3)
    assert [row.tokens for row in loss.rows] == [5, 12, 10]
    weighted = sum(a * b for a, b in zip(expected, (5, 12, 10), strict=True)) / 27
    assert loss.variants[0].loss == pytest.approx(weighted, abs=1e-3)


@pytest.mark.parametrize(
    ("row", "options", "trained"),
    [
        (ROWS[1], {}, "Yes</s>No more</s>"),
        (ROWS[1], {"train_on": "last"}, "No more</s>"),
        (ROWS[0], {"train_on": "all"}, "user\nHi</s>\n<s>assistant\nAhoy</s>\n"),
        ({"prompt": "1-1=", "completion": 0}, {}, "0</s>"),
        ({"prompt": "Calm", "text": "Calm sea"}, {}, "alm sea</s>"),
        ({"text": "Calm sea"}, {}, "alm sea</s>"),
        ({"prompt": "Calm", "completion": " sea"}, {}, " sea</s>"),
        (
            {"prompt": ROWS[0]["messages"][:1], "completion": ROWS[0]["messages"][1:]},
            {},
            "Ahoy</s>\n",
        ),
        ({"instruction": "Hi", "input": "", "output": "Ahoy"}, {}, "Ahoy</s>"),
        (
            {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Oh"}]},
            {},
            "Oh</s>",
        ),
        ({"q": "Hi", "a": "Ahoy"}, {"prompt": "{{ q }}", "expect": "{{ a }}!"}, "Ahoy!</s>"),
    ],
)
def test_what_is_trained(row, options, trained, client, pair):
    assert trained_text(client.loss(pair, [row], **options)) == trained


@pytest.mark.parametrize(
    ("row", "template", "options", "problem"),
    [
        (chat("Ho", ""), TINY_TEMPLATE, {}, "nothing_to_train"),
        (chat("Ho"), TINY_TEMPLATE, {}, "nothing_to_train"),
        (chat("Ho", "x" * 30), TINY_TEMPLATE, {"max_length": 40}, "cut_off"),
        (chat("Ho", "Yes</s>"), TINY_TEMPLATE, {}, "special_token"),
        ({"text": "<s><s>Calm"}, TINY_TEMPLATE, {}, "doubled_bos"),
        (chat("Ho", "<think>Hm</think>Yes", "So?", "No"), FORGETFUL, {}, "template_rewrites"),
        (
            chat("Ho", "<think>Hm</think>A", "So?", "<think>Hm2</think>B"),
            FORGETFUL,
            {},
            "template_rewrites",
        ),
        (CALLING, TINY_TEMPLATE, {}, "template_rewrites"),
        (chat("Ho", "A cat") | {"images": ["a.png"]}, TINY_TEMPLATE, {}, "unreadable"),
        (ROWS[0], TINY_TEMPLATE, {}, "duplicate"),
        ({"messages": "neither"}, TINY_TEMPLATE, {}, "unreadable"),
        ({"messages": chat("Ho", "Yes")["messages"][::-1]}, TINY_TEMPLATE, {}, "no_mask"),
    ],
)
def test_a_planted_fault_is_named_on_its_row_alone(row, template, options, problem, client, pair):
    pair[1].chat_template = template
    loss = client.loss(pair, [ROWS[0], row], **options)
    assert [each.problems for each in loss.rows] == [[], [problem]]
    assert [(each.code, each.rows) for each in loss.variants[0].problems] == [(problem, 1)]
    assert (loss.rows[1].loss is None) or problem not in ("no_mask", "unreadable")


def test_faults_of_the_whole_file(client, pair):
    def codes(rows):
        return {each.code: each.rows for each in client.loss(pair, rows).variants[0].problems}

    assert codes(ROWS) == {"conflict": 2}
    pair[1].pad_token = "</s>"
    assert codes(ROWS[:2]) == {"end_is_padding": 2}
    pair[1].chat_template = MARKED
    assert codes(ROWS[:2]) == {"end_not_trained": 2}


def test_marks_give_the_mask_that_transformers_gives(client, pair):
    pair[1].chat_template = MARKED
    theirs = pair[1].apply_chat_template(ROWS[1]["messages"], return_assistant_tokens_mask=True)
    ours = [int(each["trained"]) for each in client.loss(pair, ROWS[1:2]).records()]
    assert ours == theirs["assistant_masks"]


LINES = [
    b'{"messages":[{"role":"user","content":"caf\\u00e9"},{"role":"assistant","content":"A"}]}\r\n',
    b'{ "prompt": "B",   "completion": "b", "id": 1.50 }\r\n',
    b'{"prompt": "B", "completion": "b"}\r\n',
    b'{"text": "C"}',
]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_rows_are_copied_byte_for_byte(pack, client, pair, home):
    ending = ".jsonl" + ".gz" * (pack is not bytes)
    (source := home / f"train{ending}").write_bytes(pack(b"".join(LINES)))
    loss = client.loss(pair, source, write=home / "clean.jsonl")
    assert (home / "clean.jsonl").read_bytes() == b"".join(LINES[:2] + LINES[3:])
    with pytest.raises(playground.UsageError, match="training file itself"):
        loss.write_rows(source, [0])
    source.write_bytes(pack(b"".join(LINES[1:])))
    with pytest.raises(playground.UsageError, match="has changed"):
        loss.write_rows(home / "other.jsonl", [0])


@pytest.mark.parametrize("ending", ["csv", "json", "parquet", "xlsx"])
def test_rows_are_copied_in_each_format(ending, client, pair, home):
    import pandas as pd

    frame = pd.DataFrame({"prompt": ["a;b", 'two\n"lines"', "c"], "completion": [*"xyz"]})
    frame["weight"] = [1, 2, 3]
    kind = {"xlsx": "excel"}.get(ending, ending)
    options = {"orient": "records"} if ending == "json" else {"index": False}
    getattr(frame, f"to_{kind}")(source := home / f"train.{ending}", **options)
    client.loss(pair, source).write_rows(kept := home / f"kept.{ending}", [2, 1])
    assert getattr(pd, f"read_{kind}")(kept).equals(frame[1:].reset_index(drop=True))


def test_the_command_saves_reports_and_keeps_text_as_text(pair, home):
    write_rows(home / "train.jsonl", [*ROWS, chat("".join(HOSTILE), "=1+1 <script>x</script>")])
    reports = ("-o", "loss.html", "-o", "loss.csv", "-o", "loss.md", "-o", "loss.json")
    done = run("loss", "-m", "transformers:tiny", "train.jsonl", *reports)
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    assert "2 of 4 rows have a problem" in done.stdout
    assert "<script>x" not in (home / "loss.html").read_text()
    with (home / "loss.csv").open(newline="") as file:
        assert [*csv.DictReader(file)][3]["answer"].startswith("'=")
    found = json.loads((home / "loss.json").read_text())
    assert found["rows"][0]["loss"] == pytest.approx(plain_loss(*pair, ROWS[0]), abs=1e-3)
    saved = run("export", str(found["id"]), "--format", "json").stdout
    assert json.loads(saved) == found


def test_a_server_is_refused(client):
    with pytest.raises(playground.UsageError, match="is on a server"):
        client.loss("lab:a", ROWS)


@pytest.mark.models
def test_a_gguf_has_the_checkpoints_masks_and_losses(client, smol, exact_gguf):
    rows = [*harbour_rows()[:3], chat("Hi", "Café ☕", "And?", "Tea."), {"text": "A calm sea."}]
    loss = client.loss([f"transformers:{smol}", f"llama:{exact_gguf}"], rows)
    for original, copy in zip(loss.rows[::2], loss.rows[1::2], strict=True):
        assert (copy.tokens, copy.kl < 1e-3) == (original.tokens, True)
        assert copy.loss == pytest.approx(original.loss, abs=0.02)


@pytest.mark.models
def test_a_lora_puts_the_planted_rows_first_and_shows_what_it_learnt(client, smol, home):
    rows = harbour_rows()
    model, tokenizer = train_lora(smol, rows)
    loss = client.loss([playground.without_adapter(model, tokenizer), (model, tokenizer)], rows)
    assert {*loss.where("worst:3")} == {*PLANTED}
    assert {*loss.where("learnt")} >= {*range(len(rows))} - {*PLANTED}
    assert {"Ah", "oy", " pier"} & {each.text for each in loss.variants[1].learnt[:3]}
    assert loss.rows[1].loss == pytest.approx(
        plain_loss(model.eval(), tokenizer, rows[0]), abs=1e-3
    )
    assert "background" in loss._repr_html_()

    model.save_pretrained("lora")
    write_rows(home / "train.jsonl", rows)
    models = ("-m", f"transformers:{smol}", "-m", "transformers:lora")
    out = run("loss", *models, "train.jsonl", "--format", "json").stdout
    from_disk = [row["loss"] for row in json.loads(out)["rows"]]
    assert from_disk == pytest.approx([row.loss for row in loss.rows], abs=1e-3)
