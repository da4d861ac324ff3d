"""An agent that sends its whole history at each step. It prints the bytes sent, and the last's."""

import json
import os
import sys

import httpx2

headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
messages, sent = [{"role": "system", "content": "Say whether each record is even. " * 100}], 0
with httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers) as http:
    for step in range(int(sys.argv[1])):
        messages.append({"role": "user", "content": f"Record {step}: " + f"{step} boats, " * 50})
        body = {"model": "m", "messages": messages, "stream": True}
        answer = http.post("chat/completions", json=body).raise_for_status()
        events = (json.loads(event[6:]) for event in answer.text.split("\n\n")[:-2])
        pieces = (choice["delta"].get("content") for e in events for choice in e["choices"])
        messages.append({"role": "assistant", "content": "".join(filter(None, pieces))})
        sent += len(answer.request.content)
print(sent, len(answer.request.content))
