"""Prints how long TransformerLens takes over a map of patches, and the map."""

import json
import sys
import time

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

name, prompt, source = sys.argv[1:]
torch.set_grad_enabled(False)
model = TransformerBridge.boot_transformers(name, device="cpu")
john, mary = (model.to_single_token(each) for each in (" John", " Mary"))
own, other = (model.to_tokens(each, prepend_bos=False) for each in (prompt, source))
model(own)
began = time.perf_counter()
_, states = model.run_with_cache(other)
effects = patching.get_act_patch_resid_pre(
    model, own, states, lambda logits: logits[0, -1, john] - logits[0, -1, mary]
)
print(json.dumps([time.perf_counter() - began, effects.tolist()]))
