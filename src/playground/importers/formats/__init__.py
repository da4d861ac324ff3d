"""One small reader for each format that no model here speaks. Each gives an OpenAI chat body."""
