"""Pasted curl commands, as docs, browsers and Windows write them."""

import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import UsageError
from playground.core.request_record import Header, HttpRequestRecord
from playground.importers.keys import KEY_DROPPED
from playground.reports.request_code import as_curl
from tests.support.logged import HELLO, body_of, read, read_all

KEY = "sk-proj-0123456789abcdef"
URL = "https://a.example/v1/chat/completions"
BODY = json.dumps(HELLO)
ESCAPED = BODY.replace('"', '\\"')


def problem_in(command):
    with pytest.raises(UsageError) as raised:
        read_all(command)
    assert KEY not in str(raised.value)
    return str(raised.value)


def for_bash(text):
    """As a browser's "Copy as cURL" quotes."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return "$'" + re.sub(r"[\x00-\x1f\x7f-\x9f!]", lambda c: f"\\u{ord(c[0]):04x}", escaped) + "'"


def for_cmd(text):
    """As a browser's "Copy as cURL (cmd)" quotes."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    text = re.sub(r"[^a-zA-Z0-9\s_\-:=+~'/.,?;()*`]", r"^\g<0>", text)
    return '^"' + re.sub(r"%(?=\w)", "%^", text).replace("\n", "^\n\n") + '^"'


def in_double_quotes(text):
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'


QUOTINGS = [
    lambda body: f"curl {URL} \\\n  -d {shlex.quote(body)}",
    lambda body: f"curl '{URL}' \\\n  --data-raw {for_bash(body)}",
    lambda body: f"curl {for_cmd(URL)} ^\n  --data-raw {for_cmd(body)}",
    lambda body: f"curl {URL} --json {in_double_quotes(body)}",
    lambda body: f"curl.exe {URL} `\n  -d '" + body.replace("'", "''") + "'",
    lambda body: f"curl {URL} -d @- <<'EOF'\n{body}\nEOF\n",
    lambda body: as_curl(HttpRequestRecord(URL, (Header("Authorization", "Bearer ", "K"),), body)),
]


@pytest.mark.parametrize("quoted", QUOTINGS)
@given(
    text=st.text(st.sampled_from("a'\"\\$`^%!&|<>;#{} \n\té😀") | st.characters(codec="utf-8")),
    indent=st.sampled_from([None, 2]),
)
def test_any_text_survives_any_quoting(quoted, text, indent):
    body = HELLO | {"messages": [{"role": "user", "content": text}]}
    assert body_of(quoted(json.dumps(body, indent=indent, ensure_ascii=False))) == body


@pytest.mark.parametrize(
    "command",
    [
        f"$ curl -sS -X POST {URL} -d'{BODY}' | jq .",
        f"```bash\n# Ask it\nexport MODEL=m\ncurl --url {URL} \\ \r\n  --data='{BODY}'\n```",
        f"curl --location '{URL}' --header 'Content-Type: application/json' --data '{BODY}'",
        f"/usr/bin/curl -sd '{BODY}' {URL} > out.json 2>&1",
        f"curl {URL} \\   -H 'Accept: */*' \\   -d '{BODY}'",
        f"echo '{BODY}' | curl {URL} --data-binary @-",
        f"cat <<EOF | curl {URL} -d @-\n{BODY}\nEOF",
        f"curl {URL} -d @- <<< '{BODY}'",
        f'C:\\Users\\ada>curl {URL} ^\n -d "{ESCAPED}"',
        f'curl {URL} -d "' + BODY.replace('"', '""') + '"',
        f"PS C:\\> curl.exe {URL} `\n -d '{ESCAPED}'",
        f'curl.exe {URL} -d "' + BODY.replace('"', '`"') + '"',
        f"ada@laptop:~/app$ curl {URL} -d '{BODY}'",
        f"curl {URL} -d \u2018{BODY}\u2019",
    ],
)
def test_a_command_is_read_as_people_write_it(command):
    assert body_of(command) == HELLO


@pytest.mark.parametrize(
    "signed",
    [
        f"{URL} -H 'Authorization: Bearer {KEY}'",
        f"{URL} -H'x-api-key:{KEY}'",
        f"{URL} --header='api-key: {KEY}'",
        f"{URL} -u :{KEY}",
        f"{URL} --oauth2-bearer {KEY}",
        f"{URL} -b 'session={KEY}'",
        f"'{URL}?key={KEY}'",
        f"https://ada:{KEY}@a.example/v1/chat/completions",
    ],
)
def test_the_key_is_dropped_wherever_it_was(signed):
    request = read(f"curl {signed} -d '{BODY}'")
    assert KEY not in repr(request)
    assert request.notices == (KEY_DROPPED,)
    assert "breaks at" in problem_in(f"curl {signed} -d '{BODY[:-1]}'")


def test_nothing_is_run_read_or_expanded(home, monkeypatch):
    monkeypatch.setenv("NAME", "expanded")
    (home / "body.json").write_text(BODY)
    for data in ("@body.json", "@- < body.json", '"$(cat body.json)"', '"$BODY"'):
        assert "never read" in problem_in(f"curl {URL} -d {data}")
    assert "never read" in problem_in(f"cat body.json | curl {URL} -d @-")
    text = "$NAME $(touch ran)"
    assert "not expanded" in problem_in(f'curl {URL} -d "{ESCAPED.replace("Hello", text)}"')
    assert (
        read(f"curl {URL} -d '{BODY.replace('Hello', text)}'; touch ran").messages[0].text == text
    )
    assert read(f'curl {URL} -d "{ESCAPED.replace("gpt-4.1", "$NAME")}"').model == "$NAME"
    assert not (home / "ran").exists()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"curl {URL} \\\n -d '{{\n  \"model\": m}}'", "line 3, column 12"),
        (f'curl {URL} \\\n -d "{{\\"model\\": m}}"', "line 2, column 18"),
        (f"curl {URL} \\\n -d '{BODY.replace('Hello', 'It' + chr(39) + 's')}'", "never closed"),
        (f"curl {URL} -H 'Authorization: Bearer {KEY}'\n -d '{BODY}'", "has no body"),
        (f"curl {URL} -d '{BODY}' -d '{BODY}'", "several bodies"),
        (f"curl {URL} -d '{{}}'", "has no `messages`"),
    ],
)
def test_a_faulty_command_is_refused_with_the_cause(command, said):
    assert said in problem_in(command)


def test_the_address_settles_the_protocol_and_a_beta_header_is_announced():
    request = read(f"curl https://a.example/v1/messages -H 'anthropic-beta: x' -d '{BODY}'")
    assert request.body.api == "anthropic"
    assert "anthropic-beta header was left out" in request.notices[0]


def test_several_commands_are_a_log():
    command = f"curl {URL} \\\n -d '{BODY}' ;\n"
    assert [request.line for request in read_all(command * 2)] == [1, 3]


@given(st.lists(st.sampled_from([*"'\"\\$^`<|;&( \n@-", "-d", "-H", "<<E", "E", BODY, "curl"])))
def test_any_command_is_read_or_refused(pieces):
    try:
        texts = {request.messages[0].text for request in read_all("curl " + "".join(pieces))}
    except UsageError as error:
        texts = {str(error).partition(" the log")[0]}
    assert texts in ({"Hello"}, {"Cannot read"})


@pytest.mark.parametrize("around", ["reply=$(%s)", 'reply="$(%s\n)"\n'])
def test_a_command_whose_output_a_script_keeps_is_read(around):
    assert body_of(around % f"curl -s {URL} -d '{BODY}'") == HELLO
