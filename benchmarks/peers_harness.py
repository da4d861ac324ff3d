"""lm-evaluation-harness on some pairs of texts, again for each batch size that comes as a line."""

import json
import sys
import time
from pathlib import Path

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

model, path, *url = sys.argv[1:]
pairs = json.loads(Path(path).read_text(encoding="utf-8"))
if url:
    harness = LocalCompletionsAPI(url[0], "huggingface", model="m", tokenizer=model, batch_size=4)
else:
    harness = HFLM(model, device="cpu", dtype="float32")
harness.loglikelihood([Instance("loglikelihood", {}, ("The", " sea"), 0)], disable_tqdm=True)
for size in sys.stdin:
    harness.batch_size_per_gpu = int(size)
    asked = [Instance("loglikelihood", {}, tuple(pair), 0) for pair in pairs]
    began = time.perf_counter()
    logprobs = [logprob for logprob, _ in harness.loglikelihood(asked, disable_tqdm=True)]
    print(json.dumps([time.perf_counter() - began, logprobs]), flush=True)
