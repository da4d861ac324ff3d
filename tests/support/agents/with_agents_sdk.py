import asyncio

import openai
from agents import Agent, Runner, function_tool, set_tracing_disabled
from common import STREAMS, SYSTEM, TASK, assert_loopback, issue_refund


async def main():
    set_tracing_disabled(True)
    assert_loopback(openai.AsyncOpenAI().base_url)
    agent = Agent(name="refunds", instructions=SYSTEM, tools=[function_tool(issue_refund)])
    if STREAMS:
        result = Runner.run_streamed(agent, TASK)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, TASK)
    print(result.final_output)


asyncio.run(main())
