"""Short ways to drive the panes."""

import asyncio
import time

import psutil

from playground.client.model_client import ModelClient
from playground.config.credentials import Credentials
from playground.config.loading import Config
from playground.config.validation import Location, Section
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.providers.registry import Registry
from playground.session import conversation
from playground.session.workbench import Workbench

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def config_of(**values):
    return Section(values, Location("config.toml")).read(Config)


def make_client(providers=None, clock=time.perf_counter):
    return ModelClient(Registry(config_of(providers=providers).providers, Credentials()), clock)


def make_workbench(*models, providers=None, clock=time.perf_counter, **params):
    workbench = Workbench(make_client(providers, clock))
    workbench.params.update(params)
    for model in models:
        workbench.add(workbench.registry.resolve(model))
    return workbench


def reply_of(*events, model="lab:m", prompt="Hi"):
    ref = ModelRef.parse(model)
    reply = Reply(ref, Request(ref.name, (Message.of("user", prompt),)))
    for event in events:
        reply.apply(event, 0)
    return reply


def start(workbench, prompt="Hi"):
    """As a first turn, whatever was asked before."""
    for pane in workbench.enabled:
        conversation.ask(workbench, pane, [Message.of("user", prompt)], None)


async def ask(workbench, prompt="Hi"):
    """Run every pane to its end, and give the first one's reply."""
    start(workbench, prompt)
    await workbench.wait()
    return workbench.panes[0].reply


async def until(condition, timeout=30):  # noqa: ASYNC109
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            if "playground.providers.local.worker" in child.cmdline():
                found.append(child)
        except psutil.NoSuchProcess:
            pass
    return found


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
