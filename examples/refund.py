"""A small agent with two tools, to try `playground trace` on. It knows nothing of playground."""

import json

from openai import OpenAI


def lookup_order(id):  # noqa: A002
    return {"id": id, "total_cents": 4999}


def issue_refund(amount_usd):
    print(f"Refunding ${amount_usd}")
    return {"refunded": True}


def tool(name, description, **arguments):
    properties = {argument: {"type": kind} for argument, kind in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": [*arguments]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


FUNCTIONS = {"lookup_order": lookup_order, "issue_refund": issue_refund}
TOOLS = [
    tool("lookup_order", "Find an order's total.", id="integer"),
    tool("issue_refund", "Pay money back to the customer.", amount_usd="number"),
]


def main():
    client = OpenAI()
    messages = [
        {"role": "system", "content": "You handle refunds. Look the order up, then refund it."},
        {"role": "user", "content": "Order 77 came broken. Please refund it."},
    ]
    for _ in range(8):
        response = client.chat.completions.create(model="gpt-5.4", messages=messages, tools=TOOLS)
        messages.append(reply := response.choices[0].message)
        if not reply.tool_calls:
            print(reply.content)
            return
        for call in reply.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )


if __name__ == "__main__":
    main()
