"""`playground serve` as a process, and the official clients of it."""

import re
import subprocess
from contextlib import contextmanager

import anthropic
import httpx2
import openai

from tests.support.terminal import COMMAND

HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, process, url):
        self.process, self.url = process, url
        self.http = httpx2.Client(base_url=url, timeout=120, trust_env=False)
        self.openai = openai.OpenAI(
            base_url=url,
            api_key="sk-the-clients-own",
            max_retries=0,
            _strict_response_validation=True,
        )
        self.anthropic = anthropic.Anthropic(
            base_url=url.removesuffix("/v1"),
            api_key="sk-the-clients-own",
            max_retries=0,
            _strict_response_validation=True,
        )

    def chat(self, model="m", messages=HELLO, **fields):
        return self.openai.chat.completions.create(model=model, messages=messages, **fields)

    def post(self, route="chat/completions", headers=None, **fields):
        usual = {"messages": HELLO} if route.startswith("chat") else {}
        return self.http.post(route, json={"model": "m", **usual, **fields}, headers=headers)

    def stop(self):
        """End it as a service manager would, which leaves history whole."""
        self.process.terminate()
        assert self.process.wait() == 0


@contextmanager
def serving_models(*arguments, env=None):
    command = [COMMAND, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            said = ""
            while not (found := re.search(r"at (http\S+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            served = Served(process, found[1])
            with served.http, served.openai, served.anthropic:
                yield served
        finally:
            process.kill()
