"""A small program that uses OpenAI's client, to point at `playground serve`."""

from openai import OpenAI

QUESTIONS = ["What is the capital of France?", "Name a sea creature.", "Is 9 prime? Say yes or no."]

client = OpenAI()
for question in QUESTIONS:
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    answer = client.chat.completions.create(
        model="gpt-5.4", messages=messages, max_completion_tokens=30
    )
    print(question, answer.choices[0].message.content)
