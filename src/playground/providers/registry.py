"""Providers by name: the built-in ones, and those that the config adds or changes."""

import asyncio
import re

from playground.core.adapter import Adapter, HoldsModels
from playground.core.errors import ErrorKind, ModelError, UsageError, suggest
from playground.core.request import ModelRef
from playground.core.settings import Table
from playground.providers.extras import is_installed
from playground.providers.kinds import KINDS, Factory, Setting
from playground.providers.local.known_models import DEMO_ORDERS, STARTER_MODELS
from playground.providers.local.process import CoreShare

_BUILT_IN = ("transformers", "demo")


class Registry:
    def __init__(self, providers: Table) -> None:
        """Raises `UsageError` for a fault in any provider's table."""
        cores = CoreShare()
        self._factories: dict[str, Factory] = {}
        self._building: dict[str, asyncio.Future[Adapter]] = {}
        for name in dict.fromkeys([*providers.values, *_BUILT_IN]):
            if not re.fullmatch(r"[\w.-]+", name):
                raise providers.error(name, "needs a name of letters, digits, dots and dashes.")
            table = providers.table(name)
            kind = table.choice("kind", KINDS, name if name in _BUILT_IN else None)
            self._factories[name] = KINDS[kind](Setting(name, table, cores))

    @property
    def names(self) -> list[str]:
        return list(self._factories)

    def resolve(self, text: str) -> ModelRef:
        """The model that `text` names, or a `UsageError`."""
        if ":" not in text and "/" in text:
            raise UsageError(f'"{text}" names no provider. Did you mean "transformers:{text}"?')
        model = ModelRef.parse(text)
        if model.provider not in self._factories:
            raise UsageError(
                f'There is no provider "{model.provider}". {suggest(model.provider, self.names)} '
                "Add a server under [providers] in the config."
            )
        return model

    def starters(self) -> list[ModelRef]:
        """What to open when the user names no model."""
        if is_installed("transformers"):
            return [ModelRef("transformers", name) for name in STARTER_MODELS]
        return [ModelRef("demo", name) for name in DEMO_ORDERS]

    async def adapter(self, provider: str) -> Adapter:
        if provider not in self._building:
            self._building[provider] = asyncio.get_running_loop().run_in_executor(
                None, self._factories[provider]
            )
        try:
            # Shielded: one pane's cancel must not fail the others that wait for the same import.
            return await asyncio.shield(self._building[provider])
        except Exception as error:
            self._building.pop(provider, None)
            raise ModelError.wrap(error, ErrorKind.INTERNAL) from None

    def release(self, model: ModelRef) -> None:
        building = self._building.get(model.provider)
        if building and building.done() and not building.exception():
            adapter = building.result()
            if isinstance(adapter, HoldsModels):
                adapter.release(model.name)

    async def aclose(self) -> None:
        built = await asyncio.gather(*self._building.values(), return_exceptions=True)
        self._building.clear()
        await asyncio.gather(*(a.aclose() for a in built if not isinstance(a, BaseException)))
