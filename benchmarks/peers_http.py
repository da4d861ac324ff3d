"""Sends requests through our HTTP library, and does nothing with the replies."""

import asyncio
import sys

import httpx2


async def main(url, count, at_once):
    async def ask(client):
        for _ in range(count // at_once):
            await client.post(f"{url}/v1/chat/completions", json={"model": "slow"})

    async with httpx2.AsyncClient(trust_env=False) as client:
        await asyncio.gather(*(ask(client) for _ in range(at_once)))


asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
