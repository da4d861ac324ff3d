"""What a reply cost, by the config's price or else by the list that genai-prices ships."""

from collections.abc import Mapping
from datetime import UTC, datetime

import genai_prices

from playground.core.events import Cost, Usage

# As multiples of the price of input, at OpenAI and at Anthropic.
_CACHE_WRITE, _CACHE_WRITE_1H = 1.25, 2


def cost_of(
    model: str, base_url: str, price: Mapping[str, float], usage: Usage, when: float
) -> Cost | None:
    read, written = usage.prompt_tokens, usage.completion_tokens
    if read is None or written is None:
        return None
    cached = min(usage.cached_tokens or 0, read)
    stored = min(usage.cache_write_tokens or 0, read - cached)
    for_an_hour = min(usage.cache_write_1h_tokens or 0, stored)
    if price:
        total = (
            (read - cached - stored) * price["input"]
            + cached * price.get("cached_input", price["input"])
            + (stored - for_an_hour) * price.get("cache_write", _CACHE_WRITE * price["input"])
            + for_an_hour * _CACHE_WRITE_1H * price["input"]
            + written * price["output"]
        )
        return Cost(total / 1e6, "the config")
    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(
                input_tokens=read,
                output_tokens=written,
                cache_read_tokens=cached,
                cache_write_tokens=stored,
                cache_write_1h_tokens=for_an_hour,
            ),
            model.removeprefix("models/"),  # as Gemini lists them
            provider_api_url=base_url,
            genai_request_timestamp=datetime.fromtimestamp(when, UTC),
        )
    except (LookupError, ValueError):
        return None
    return Cost(float(listed.total_price), "genai-prices")
