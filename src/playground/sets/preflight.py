"""What can be known to fail, or to be pointless, before a set's first request."""

import asyncio
from collections.abc import Sequence

from playground.client.fitting import CANNOT_SCORE
from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities, Support
from playground.core.errors import ModelError, UsageError
from playground.core.prompt_set import Task
from playground.sets.variants import Variant


async def check_variants(client: ModelClient, variants: Sequence[Variant], task: Task) -> list[str]:
    """Raise `UsageError` if a variant cannot do the task. Otherwise return any notices."""
    models = [*dict.fromkeys(variant.model for variant in variants)]
    answers = await asyncio.gather(*map(client.capabilities, models), return_exceptions=True)
    notices = []
    for variant in variants:
        able = answers[models.index(variant.model)]
        if isinstance(able, ModelError):
            continue  # its first request fails likewise, and is reported as any other failure
        if isinstance(able, BaseException):
            raise able
        if task.scores and not able.scores:
            raise UsageError(f"{variant.model} cannot rank choices or a target. {CANNOT_SCORE}")
        if task.repeat > 1 and not task.scores and _is_greedy(variant, able):
            notices.append(f"{variant.name} decodes greedily, so its repeats will not differ.")
    if task.repeat > 1 and task.scores:
        notices.append("A score is not sampled, so its repeats will not differ.")
    return notices


def _is_greedy(variant: Variant, able: Capabilities) -> bool:
    params, default = variant.settings.params, able.params.get("temperature", Support()).default
    return params.get("temperature", default) == 0 or params.get("top_k") == 1
