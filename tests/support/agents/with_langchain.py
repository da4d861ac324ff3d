import os

from common import STREAMS, SYSTEM, TASK, assert_loopback, issue_refund
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
model = ChatOpenAI(model="gpt-5.4", streaming=STREAMS)
assert_loopback(model.root_client.base_url)
agent = create_agent(model, [issue_refund], system_prompt=SYSTEM)
print(agent.invoke({"messages": [{"role": "user", "content": TASK}]})["messages"][-1].text)
