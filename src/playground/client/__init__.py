"""One request to one model: fitting, retries, limits on concurrency, and cancellation."""
