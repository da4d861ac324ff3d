"""The Python API in a process of its own: what it imports, and what it leaves behind."""

import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.bench import ended, until, workers
from tests.support.server import HANG, chat_answer

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")


def python(code, home):
    (home / "script.py").write_text(code)  # with no __main__ guard
    pipe = subprocess.PIPE
    command = [sys.executable, "-W", "error", "-u", "script.py"]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def test_importing_and_using_it_loads_no_interface_sdk_or_torch(home):
    heavy = ["textual", "openai", "anthropic", "cohere", "torch", "transformers", "numpy"]
    code = f"""
import sys, playground
print(sorted(name for name in sys.modules if name.startswith("playground")))
playground.Client().generate("demo:bigram", "Hi", max_tokens=1)
print([name for name in {heavy} if name in sys.modules])
for name in playground.__all__:
    getattr(playground, name)
print([name for name in {heavy} if name in sys.modules])
"""
    assert python(code, home).communicate() == ("['playground']\n[]\n['numpy']\n", "")


@pytest.mark.parametrize("client", ["Client", "AsyncClient"])
@pytest.mark.parametrize("ending", ["exit", "ctrl+c", "kill"])
def test_a_script_that_never_closes_its_client_leaves_no_worker(client, ending, home):
    code = f"""
import playground
client = playground.{client}(history=True)
stream = client.stream("demo:bigram", "Hi", logit_bias={{0: -100}}, max_tokens=4000)
while not stream.reply.tokens:
    pass
print("streaming")
input()
"""
    script = python(code, home)
    assert script.stdout.readline() == "streaming\n"
    started = workers(script.pid)
    if ending != "exit":
        script.send_signal(signal.SIGINT if ending == "ctrl+c" else signal.SIGKILL)
        script.wait()
    errors = script.communicate("\n")[1]
    assert errors.splitlines()[-1:] == (["KeyboardInterrupt"] if ending == "ctrl+c" else [])
    if ending == "kill":
        asyncio.run(until(lambda: all(map(ended, started))))
    assert [ended(worker) for worker in started] == [True]


def test_ctrl_c_stops_the_request_and_the_client_goes_on(server, lab_config, home):
    server.script("m", chat_answer("Part", end=HANG))
    code = f"""
import playground
client = playground.Client({lab_config!r})
try:
    client.generate("lab:m", "Hi")
except KeyboardInterrupt:
    input()
    print(client.generate("demo:bigram", "Hi", max_tokens=1).status)
"""
    script = python(code, home)
    asyncio.run(until(lambda: server.posts))
    script.send_signal(signal.SIGINT)
    assert server.posts[0].closed.wait(30)
    assert script.communicate("\n") == ("completed\n", "")


def test_the_examples_in_the_docs_run_and_print_what_they_say(home):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    output, errors = python(code, home).communicate()
    assert errors == ""
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert len(promised) > 3
    assert [line for line in promised if line not in output.splitlines()] == []


def test_a_thread_may_use_a_client_after_the_main_one_has_ended(home):
    code = """
import threading, playground
client = playground.Client()

def work():
    threading.main_thread().join()
    print(client.generate("demo:bigram", "Hi", max_tokens=1).status)

threading.Thread(target=work).start()
"""
    assert python(code, home).communicate() == ("completed\n", "")


def test_a_forked_child_keeps_no_worker_alive_and_is_told_to_make_its_own_client(home):
    code = """
import os, playground
client = playground.Client()
client.generate("demo:bigram", "Hi", max_tokens=1)
if os.fork() == 0:
    try:
        client.generate("demo:bigram", "Hi")
    except playground.UsageError as error:
        print(error)
input()
"""
    script = python(code, home)
    assert "another process" in script.stdout.readline()
    (worker,) = workers(script.pid)
    script.kill()
    asyncio.run(until(lambda: ended(worker)))
    script.communicate("\n")
