"""A real llama-server behind a proxy, which passes for vLLM, or for a server of no known kind."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx2
from transformers.convert_slow_tokenizer import bytes_to_unicode


def unnamed(post, path, body):
    """Pass on OpenAI's routes, and no others."""
    if path == "/v1/models":
        return {"data": [{"id": "smol"}]}
    return post(path, body) if path.startswith("/v1/") else None


def as_vllm(post, path, body):
    if path == "/v1/models":
        return {"data": [{"id": "smol", "owned_by": "vllm", "max_model_len": 8192}]}
    if path == "/tokenize":
        text = (
            body["prompt"] if "prompt" in body else post("/apply-template", body).json()["prompt"]
        )
        tokens = post("/tokenize", {"content": text, "with_pieces": True}).json()["tokens"]
        return {"tokens": [each["id"] for each in tokens], "token_strs": [*map(_spelling, tokens)]}
    if "prompt_logprobs" in body:
        ids = body["prompt"]
        entries = [
            _entry(post, ids[:at], ids[at], body["prompt_logprobs"]) for at in range(1, len(ids))
        ]
        return {"choices": [{"text": "", "prompt_logprobs": [None, *entries]}]}
    return unnamed(post, path, body | {"repeat_penalty": body.get("repetition_penalty", 1)})


def _spelling(token):
    data = token["piece"].encode() if isinstance(token["piece"], str) else token["piece"]
    return "".join(bytes_to_unicode()[byte] for byte in data)


def _entry(post, before, token, count):
    fields = {"prompt": before, "n_predict": 1, "n_probs": count, "logit_bias": [[token, 1000]]}
    (step,) = post("/completion", fields).json()["completion_probabilities"]
    ranked = [(count + 1, step), *enumerate(step["top_logprobs"], 1)]
    return {
        str(each["id"]): {"logprob": each["logprob"], "rank": rank, "decoded_token": each["token"]}
        for rank, each in ranked
    }


@contextmanager
def disguised(shop, model, disguise):
    """Yield the name of `model` as it is served through `disguise`."""
    url = shop.providers[model.partition(":")[0]]["base_url"].removesuffix("/v1")

    client = httpx2.Client(base_url=url, timeout=120, headers={"Connection": "close"})

    def post(path, body):
        return client.post(path, json=body)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            answer = disguise(post, self.path.partition("?")[0], body)
            if not isinstance(answer, httpx2.Response):
                answer = httpx2.Response(200 if answer else 404, json=answer)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with client, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        base_url = f"http://127.0.0.1:{proxy.server_port}/v1"
        shop.providers["hidden"] = {
            "kind": "openai-compatible",
            "base_url": base_url,
            "idle_timeout": 300,
        }
        try:
            yield "hidden:smol"
        finally:
            proxy.shutdown()
