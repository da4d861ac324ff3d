"""Sends a request to a model, with fitting, retries, concurrency limits and cancellation."""
