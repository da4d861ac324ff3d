"""The HTTP endpoint, which answers in OpenAI's protocol for any of our models."""
