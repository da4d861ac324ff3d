"""A change to what a model is sent shows in its identity."""

from playground.core.request import ModelRef
from playground.providers.identity import differences, identify
from tests.support.bench import make_client


async def test_a_models_own_body_does_not_hide_a_change_to_its_providers(lab):
    async def identity(route):
        table = lab["lab"] | {"body": {"route": route}, "models": {"m": {"body": {"user": "a"}}}}
        client = make_client({"lab": table})
        try:
            return await identify(client.registry, ModelRef("lab", "m"))
        finally:
            await client.aclose()

    assert differences(await identity("eu"), await identity("us")) == ["body"]
