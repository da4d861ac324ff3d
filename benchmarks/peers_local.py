"""The libraries' own loops. Prints tokens per second after the first token, a run for each line."""

import sys
import time


def llama(path, prompt, count, logprobs):
    import llama_cpp

    model = llama_cpp.Llama(path, logits_all=bool(logprobs), n_threads=_cores(), verbose=False)
    for _ in sys.stdin:
        options = {"logprobs": int(logprobs)} if logprobs else {}
        chunks = model(
            prompt,
            max_tokens=int(count),
            temperature=0,
            logit_bias={2: -100},
            stream=True,
            **options,
        )
        yield [time.perf_counter() for chunk in chunks if chunk["choices"][0]["text"]]


def transformers(name, prompt, count, dtype):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    class Clock(list):
        def put(self, _):
            self.append(time.perf_counter())

        def end(self):
            del self[0]  # the prompt

    inputs = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    for _ in sys.stdin:
        clock = Clock()
        lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), int(count))
        model.generate(**inputs, **lengths, do_sample=False, streamer=clock)
        yield clock


def forward(name, text):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for _ in sys.stdin:
        began = time.perf_counter()
        with torch.inference_mode():
            model(ids)
        yield [began, *[time.perf_counter()] * ids.shape[1]]


def _cores():
    import psutil

    return max(psutil.cpu_count(logical=False), min(4, psutil.cpu_count()))


if __name__ == "__main__":
    for times in {"llama": llama, "transformers": transformers, "forward": forward}[sys.argv[1]](
        *sys.argv[2:]
    ):
        print((len(times) - 1) / (times[-1] - times[0]), flush=True)
