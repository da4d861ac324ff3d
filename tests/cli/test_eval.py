"""`playground eval`, as scripts and people run it."""

import csv
import io
import json
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.cli.test_run import run
from tests.conftest import need
from tests.support.bench import until
from tests.support.comparisons import HOSTILE
from tests.support.server import HANG, Answer, chat_answer, json_answer
from tests.support.sets import TICKETS, answering, judging, last_words, numbers, parity, write_rows
from tests.support.terminal import COMMAND, Terminal
from tests.test_docs import page

pytestmark = pytest.mark.slow

RANKING = [
    "--prompt",
    "{{ text }}",
    "--expect-index",
    "{{ id|int%2 }}",
    "--choice",
    "sea",
    "boats",
]


def test_the_json_has_the_fields_that_the_manual_shows():
    done = run(
        "eval", "-m", "demo:bigram", "-m", "demo:trigram", TICKETS, *RANKING, "--format=json"
    )
    output = json.loads(done.stdout, parse_constant=pytest.fail)
    example = json.loads(re.search(r"```json\n(.*?)```", page("judging.md"), re.DOTALL)[1])
    assert (done.returncode, output["version"], output["id"], len(output["rows"])) == (0, 1, 1, 48)
    assert set(example) == set(output)
    for field in ("variants", "comparisons", "rows"):
        assert set(example[field][0]) == set(output[field][0])
    right = [row["correct"] for row in output["rows"] if row["variant"] == 1]
    assert output["variants"][1]["accuracy"] == sum(right) / 24
    assert json.loads(run("export", "1").stdout) == output


def test_the_file_may_follow_the_choices_or_come_in_a_pipe():
    words = [
        "eval",
        "-m",
        "demo:bigram",
        "--prompt",
        "{{ text }}",
        "--choice",
        "a",
        "--choice",
        "b",
    ]
    with open(TICKETS) as file:  # noqa: PTH123
        piped = run(*words, "-", "--format", "csv", "--no-history", stdin=file.read())
    assert piped.stdout.count("\n") == 25
    assert piped.stdout == run(*words, TICKETS, "--format", "csv", "--no-history").stdout


def test_the_exit_status_is_a_check_for_ci(flags, server):
    assert run(*flags, "--fail-under", "1").returncode == 0
    server.script("m", chat_answer("odd"))
    assert run(*flags, "--fail-under", "0.5").returncode == 0
    low = run(*flags, "--fail-under", "0.51")
    assert (low.returncode, "has 50.0%, under 51.0%" in low.stderr) == (3, True)
    server.script("m", json_answer({"error": {"message": "no"}}, 400), chat_answer("odd"))
    failed = run(*flags, "--fail-under", "0.9")
    assert (failed.returncode, "--resume 4" in failed.stderr) == (1, True)
    assert re.search(r"lab:m .*% .* 29 +1\n", failed.stdout)
    assert run(*flags, "--fail-under", "80").returncode == 2


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
async def test_after_a_stop_only_what_was_in_flight_is_sent_again(
    flags, server, home, stop, status
):
    server.script("m", *[answering(parity)] * 10, Answer([HANG]))
    with subprocess.Popen([COMMAND, *flags, "--jobs", "4"], stdout=subprocess.DEVNULL) as process:  # noqa: ASYNC220
        await until(lambda: len(server.posts) == 14)
        process.send_signal(stop)
    assert process.returncode == status

    server.script("m", answering(parity))
    rows, resume = home / "rows.jsonl", ["eval", "--resume", "1", *flags[3:5]]
    write_rows(rows, numbers(31))
    assert "have changed" in run(*resume).stderr
    write_rows(rows, numbers(30))
    assert "(system)" in run(*resume, "--system", "Hm").stderr
    resumed = json.loads(run(*resume, "--format", "json").stdout)
    assert (resumed["id"], resumed["variants"][0]["judged"]) == (1, 30)
    assert run(*flags, "--resume", "1").returncode == 0
    assert Counter(Counter(map(last_words, server.posts)).values()) == {1: 26, 2: 4}


def test_nothing_is_sent_if_a_row_or_a_report_will_not_do(flags, server, home):
    (home / "a.html").write_text("mine")
    assert "there already" in run(*flags, "-o", "a.html").stderr
    assert "names no report" in run(*flags, "-o", "a.pdf").stderr
    write_rows(home / "rows.jsonl", [*numbers(30), {"prompt": "Hi"}])
    done = run(*flags)
    assert (done.returncode, "line 31" in done.stderr, server.posts) == (2, True, [])


def test_a_terminal_shows_progress_and_takes_no_escape_from_a_reply(flags, server):
    server.script("m", Answer([0.05, *chat_answer("\x1b[2J[/x]").body]))
    with Terminal(*flags[:-2], "--jobs", "1") as terminal:
        assert terminal.wait_for_exit() == 0
    assert re.search(rb"\d+ of 30 \xc2\xb7 \d+ s left", terminal.output)
    assert b"\x1b[2J" not in terminal.output
    assert "␛[2J[/x]".encode() in terminal.output


def test_sets_are_listed_and_pruned_apart_from_comparisons(flags):
    run("run", "-m", "demo:bigram", "--max-tokens", "1", "Hi")
    for _ in range(2):
        run(*flags, "--limit", "1")

    def listed(kind):
        entries = json.loads(run("history", "--kind", kind, "--format", "json").stdout)[f"{kind}s"]
        return [entry["id"] for entry in entries]

    assert (listed("set"), listed("comparison")) == ([3, 2], [1])
    assert "  set  " in run("history").stdout
    assert "threads" in json.loads(run("export", "last").stdout)
    run("history", "--rename", "2", "kept")
    assert run("history", "--kind", "set", "--prune", "1").stderr == "Deleted 0 sets.\n"
    run("history", "--kind", "set", "--prune", "0")
    assert (listed("set"), listed("comparison")) == ([2], [1])


def test_a_notice_that_every_variant_has_is_said_once(home):
    rows = write_rows(home / "rows.jsonl", [{"prompt": "The keeper"}])
    models = ["-m", "demo:bigram", "-m", "demo:trigram", "--mode", "completion"]
    done = run("eval", rows, *models, "--temperature", "0.5", "--choice", "of", "the")
    said = [line for line in done.stderr.splitlines() if "ignores temperature" in line]
    assert [line.split(": ")[1] for line in said] == ["Every variant"]


def test_every_report_keeps_text_as_text(flags, server, home):
    from playwright.sync_api import sync_playwright

    server.script("m", answering(str))
    rows = [{"prompt": text, "expected": HOSTILE[3], "=x": -1} for text in HOSTILE]
    write_rows(home / "rows.jsonl", rows)
    assert run(*flags, "-o", "a.html", "-o", "a.csv", "-o", "a.jsonl").returncode == 0
    lines = (home / "a.jsonl").read_text().rstrip("\n").split("\n")
    assert [json.loads(line)["answer"] for line in lines] == HOSTILE
    table = list(csv.DictReader(io.StringIO((home / "a.csv").read_bytes().decode(), newline="")))
    assert [row["answer"].removeprefix("'") for row in table] == HOSTILE
    assert (table[3]["answer"], table[3]["data.prompt"], table[3]["data.=x"]) == (
        "'=1+1",
        "'=1+1",
        "-1",
    )

    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "no Chromium on PATH")
    with sync_playwright() as playwright:
        tab, fetched = playwright.chromium.launch(executable_path=program).new_page(), []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto((home / "a.html").as_uri())
        tab.get_by_text("wrong (8)").click()
        assert tab.locator("#grid tbody tr:visible").count() == 8
        tab.locator("td.wrong summary").first.click()
        tab.locator("[data-card]").first.hover()
        assert tab.locator("#card").inner_text().split("\n")[:2] == [HOSTILE[0], "50.0%"]
        assert (tab.title().startswith("Set 1"), tab.locator("img").count(), len(fetched)) == (
            True,
            0,
            1,
        )


def test_a_resumed_run_keeps_its_threshold_and_the_hint_its_reports(flags, server, lab_config):
    server.script("m", json_answer({"error": "No"}, 400), chat_answer("even"))
    hint = run(*flags, "--fail-under", "0.9", "-o", "my report.json").stderr.splitlines()[-1]
    assert hint.endswith("playground eval --resume 1 --force -o 'my report.json'")
    assert run("eval", "--resume", "1", "--config", lab_config).returncode == 3


def test_a_report_never_replaces_the_rows(flags, home, server):
    before = (home / "rows.jsonl").read_text()
    done = run(*flags, "-o", "rows.jsonl", "--force")
    assert (done.returncode, server.posts, (home / "rows.jsonl").read_text()) == (2, [], before)


def test_a_relabelled_variant_is_compared_with_its_own_model(flags, server):
    server.script("other", answering(lambda _: "no"))
    run(*flags, "-m", "lab:other")
    flipped = ["eval", "-m", "lab:other", "--label", "a", "-m", "lab:m", "--label", "b", *flags[3:]]
    done = run(*flipped, "--baseline", "1", "--format", "json")
    changes = [variant["changes"] for variant in json.loads(done.stdout)["variants"]]
    assert [(each["rows"], each["fixed"], each["broke"]) for each in changes] == [(30, 0, 0)] * 2
    assert "compared with the baseline's lab:other" in done.stderr


def test_a_baseline_with_no_row_in_common_gives_no_figures(flags, home):
    run(*flags)
    for rows, compared in ((numbers(5), 5), (numbers(35)[30:], None)):
        write_rows(home / "rows.jsonl", rows)
        done = run(*flags, "--baseline", "1", "--format", "json")
        changes = json.loads(done.stdout)["variants"][0]["changes"]
        assert (changes and changes["rows"]) == compared
        assert ("No row could be compared" in done.stderr) == (compared is None)


def test_a_committed_suite_sends_only_a_new_row_and_fails_on_a_broken_prompt(
    home, server, lab_config
):
    server.script("m", answering(lambda prompt: "even" if "Guess" in prompt else parity(prompt)))
    server.script("judge", judging(bool))
    (home / "checks.py").write_text("print('hi')\ndef f(reply, row):\n    print('x'); return True")
    (home / "s.toml").write_text(
        'data = "rows.jsonl"\njudge = "lab:judge"\nvariants = ["lab:m"]\n'
        'checks = ["equals:{{ expected }}", "python:checks.py:f", "judge:Is it brief?"]'
    )
    write_rows(home / "rows.jsonl", numbers(4))
    command = ["eval", "s.toml", "--config", lab_config, "--no-history"]
    assert run(*command, "-o", "base.json").returncode == 0

    write_rows(home / "rows.jsonl", numbers(5))
    server.seen.clear()
    command += ["--reuse", "base.json", "--baseline", "base.json", "--fail-on-regression"]
    done = run(*command, "--format", "json")
    said = (
        "Sending 1 of 5 requests, and reusing 4 from base.json. The judge gets at most 1 question."
    )
    assert (done.returncode, said in done.stderr, len(server.posts)) == (0, True, 2)
    assert json.loads(done.stdout)["variants"][0]["reused"] == 4

    for form, stream in (("text", "stdout"), ("junit", "stderr")):
        done = run(*command, "--prompt", "Guess: {{ prompt }}", "--format", form)
        listed = getattr(done, stream).partition("Rows that broke since base.json")[2]
        assert (done.returncode, re.findall(r"Number (\d)", listed)) == (3, ["1", "3"])
        assert "lab:m: 2 rows broke since base.json · judge not measured." in done.stderr


def test_only_a_set_has_a_junit_report(flags):
    assert run(*flags).returncode == run("export", "1", "-o", "r.xml").returncode == 0
    run("run", "-m", "demo:bigram", "--max-tokens", "1", "Hi")
    done = run("export", "2", "--format", "junit")
    assert (done.returncode, "no junit report" in done.stderr) == (2, True)
