from common import STREAMS, SYSTEM, TASK, assert_loopback, issue_refund
from pydantic_ai import Agent

Agent.instrument_all(False)
agent = Agent("openai:gpt-5.4", instructions=SYSTEM, tools=[issue_refund])
assert_loopback(agent.model.base_url)
print(agent.run_stream_sync(TASK).get_output() if STREAMS else agent.run_sync(TASK).output)
