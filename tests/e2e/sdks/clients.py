"""Uses one official package as its own docs do, set up by the environment alone. Usage: clients.py PACKAGE

Each conversation shows a picture, gets a tool call, and answers it. Prints what the model then said.
"""

import asyncio
import json
import sys

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PICTURE = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
RESPONSES_INPUT = [{"role": "user", "content": [{"type": "input_image", "image_url": PICTURE, "detail": "auto"}]}]


def bash(command: str) -> str:
    """Runs a command."""
    return f"ran {command}"


def chat(client, stream):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}]
    tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA, "strict": True}}]

    def ask():
        if not stream:
            return client.chat.completions.create(model="mock", messages=messages, tools=tools).choices[0].message
        with client.chat.completions.stream(model="mock", messages=messages, tools=tools) as events:
            return events.get_final_completion().choices[0].message

    reply = ask()
    (call,) = reply.tool_calls
    result = bash(**json.loads(call.function.arguments))
    messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return ask().content


def responses(client, stream):
    items = list(RESPONSES_INPUT)
    tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]

    def ask():
        if not stream:
            return client.responses.create(model="mock", input=items, tools=tools)
        with client.responses.stream(model="mock", input=items, tools=tools) as events:
            return events.get_final_response()

    (call,) = ask().output
    result = bash(**json.loads(call.arguments))
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    return ask().output_text


def messages(client, stream):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    history = [{"role": "user", "content": [picture]}]
    request = {"model": "mock", "max_tokens": 99, "tools": [{"name": "bash", "input_schema": SCHEMA}]}

    def ask():
        if not stream:
            return client.messages.create(messages=history, **request).content
        with client.messages.stream(messages=history, **request) as events:
            return events.get_final_message().content

    (call,) = ask()
    result = {"type": "tool_result", "tool_use_id": call.id, "content": bash(**call.input)}
    history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return ask()[0].text


async def agent(stream):
    from agents import Agent, Runner, function_tool

    helper = Agent(name="helper", tools=[function_tool(bash)])
    if not stream:
        return (await Runner.run(helper, RESPONSES_INPUT)).final_output
    result = Runner.run_streamed(helper, RESPONSES_INPUT)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def agents():
    print(await agent(False), await agent(True), sep="\n")


if sys.argv[1] == "openai":
    from openai import OpenAI

    print(*(talk(OpenAI(), stream) for talk in (chat, responses) for stream in (False, True)), sep="\n")
elif sys.argv[1] == "anthropic":
    from anthropic import Anthropic

    print(*(messages(Anthropic(), stream) for stream in (False, True)), sep="\n")
else:
    asyncio.run(agents())
