"""OpenAI's chat, completions and embeddings, in both directions."""
