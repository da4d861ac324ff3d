import asyncio
import math

import httpx2
import pytest

from playground.core import input_priority as right_of_way
from playground.core.input_priority import KEYS
from playground.providers.remote.coalescing import CoalescingStream
from tests.support.bench import until


class Reads(httpx2.AsyncByteStream):
    def __init__(self, size):
        self.size, self.given, self.taken = size, 0, 0

    async def __aiter__(self):
        for self.given in range(1, 6):
            yield bytes(self.size)

    async def take_all(self):
        async for _ in CoalescingStream(self):
            self.taken += 1


@pytest.fixture
def key_is_waiting(monkeypatch):
    monkeypatch.setattr(right_of_way, "_LONGEST_S", math.inf)
    KEYS.claim()
    yield
    KEYS.release()


async def test_a_backlog_waits_until_the_key_is_painted(key_is_waiting, open_app):
    async with open_app("demo:bigram") as user:
        backlog = Reads(2**16)
        reading = asyncio.create_task(backlog.take_all())
        await until(lambda: backlog.given >= 3)
        assert backlog.taken == 2
        await user.press("a")
        await until(reading.done)
        assert backlog.taken == 5


async def test_a_slow_stream_waits_for_no_key_so_its_times_stay_true(key_is_waiting):
    slow = Reads(200)
    await asyncio.wait_for(slow.take_all(), 30)
    assert slow.taken == 5


async def test_a_key_that_is_never_painted_holds_no_stream_for_good():
    KEYS.claim()
    backlog = Reads(2**16)
    await asyncio.wait_for(backlog.take_all(), 30)
    assert backlog.taken == 5
