"""A scripted HTTP server on loopback."""

import json
import math
import select
import socket
import struct
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

HANG = object()
"""In a body: send nothing more, and wait for the client to go."""
RESET = object()
"""In a body: drop the connection, once a client in this process has read what came before."""


@dataclass
class Answer:
    """`body` holds bytes to send, seconds to pause, events to wait for, HANG or RESET."""

    body: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def json_answer(value, status=200, headers=None):
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Answer([json.dumps(value).encode()], status, headers)


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: object
    port: int
    closed: threading.Event = field(default_factory=threading.Event)


def sse(value, event=None):
    data = value if isinstance(value, str) else json.dumps(value)
    heading = f"event: {event}\n" if event else ""
    return f"{heading}data: {data}\n\n".encode()


def chat_chunk(text, probability=None, others=(), finish=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    if probability is not None:
        top = [
            {"token": token, "logprob": math.log(p), "bytes": list(token.encode())}
            for token, p in [(text, probability), *others]
        ]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    return sse({"choices": [choice]})


def chat_end(reason="stop"):
    return chat_chunk("", finish=reason) + sse("[DONE]")


def chat_answer(*texts, end=None):
    return Answer(
        [*(chat_chunk(text, 0.5, [("other", 0.25)]) for text in texts), end or chat_end()]
    )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(
            self.command,
            self.path,
            headers,
            json.loads(raw) if raw else None,
            self.client_address[1],
        )
        self.server.seen.append(seen)
        answer = self.server.answer_for(seen)
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            if answer is HANG:
                return self._play([HANG], seen)
            if answer.headers.get("Connection") == "keep-alive":
                self.protocol_version = "HTTP/1.1"
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self._play(answer.body, seen)
        except OSError:
            seen.closed.set()

    do_POST = do_HEAD = do_CONNECT = do_GET  # noqa: N815

    def _play(self, body, seen):
        for part in body:
            if part is RESET:
                self._wait_until_read()  # a reset may discard what the client has not read
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.rfile.close()
                self.connection.close()
            elif isinstance(part, threading.Event):
                part.wait(60)
            elif isinstance(part, bytes):
                self.wfile.write(part)
            elif select.select([self.connection], [], [], 60 if part is HANG else part)[0]:
                seen.closed.set()
                return

    def _wait_until_read(self):
        deadline = time.monotonic() + 60
        while _has_unread_data(self.client_address) and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_unread_data(address):
    """Return whether this process's socket at `address` has bytes waiting to be read."""
    with suppress(OSError):  # the client has closed it
        connections = psutil.Process().net_connections("tcp4")
        sockets = [connection.fd for connection in connections if connection.laddr == address]
        return bool(select.select(sockets, [], [], 0)[0])
    return False


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []
        self._scripts = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, key, *answers):
        """`key` is a path, or a posted model's name. The last answer repeats.

        An answer may be a function of the request.
        """
        self._scripts[key] = list(answers)

    def answer_for(self, seen):
        model = seen.body.get("model") if isinstance(seen.body, dict) else None
        for key in (seen.path, seen.path.partition("?")[0], model):
            if answers := self._scripts.get(key):
                answer = answers.pop(0) if len(answers) > 1 else answers[0]
                return answer(seen) if callable(answer) else answer
        return json_answer({"error": {"message": "no such model"}}, 404)

    @property
    def posts(self):
        return [seen for seen in self.seen if seen.method == "POST"]

    def handle_error(self, *_):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


def error_answer(message, status=400, **headers):
    return json_answer({"error": {"message": message}}, status, headers)
