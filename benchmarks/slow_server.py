"""A server that takes a fixed time a reply, and little of the cores. It prints its address."""

import asyncio
import re
import sys
import time
from contextlib import closing, suppress

from tests.support.server import chat_answer

BODY = b"".join(chat_answer("even").body)
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n"


async def main(reply_s, count):
    """After each `count` replies, print how many it gave a second."""
    asked = []

    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if not head.startswith(b"POST"):
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                asked.append(time.monotonic())
                if len(asked) == count:
                    print(count / (asked[-1] + reply_s - asked[0]), flush=True)
                    asked.clear()
                await asyncio.sleep(reply_s)
                writer.write(HEAD % len(BODY) + BODY)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


asyncio.run(main(float(sys.argv[1]), int(sys.argv[2])))
