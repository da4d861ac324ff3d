import anthropic
from common import STREAMS, SYSTEM, TASK, assert_loopback, issue_refund

client = anthropic.Anthropic(_strict_response_validation=True)
assert_loopback(client.base_url)
runner = client.beta.messages.tool_runner(
    model="claude-sonnet-5-5",
    max_tokens=1000,
    system=SYSTEM,
    tools=[anthropic.beta_tool(issue_refund)],
    messages=[{"role": "user", "content": TASK}],
    stream=STREAMS,
)
print(runner.until_done().content[-1].text)
