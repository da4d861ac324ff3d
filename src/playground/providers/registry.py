"""Providers by name: the catalog's, the config's and the plugins'."""

import asyncio
import re
import sys
import threading

from playground.config.credentials import Credentials
from playground.config.providers import ProviderHeader
from playground.config.validation import Section
from playground.core.adapter import Adapter, HoldsModels
from playground.core.errors import ErrorKind, ModelError, UsageError, suggest
from playground.core.extras import is_installed
from playground.core.limits import LONGEST_KEPT_S
from playground.core.request import ModelRef
from playground.core.secrets import Key, remember_secrets, secrets_in
from playground.providers.catalog import catalog
from playground.providers.kinds import (
    KINDS,
    LOCAL_KINDS,
    Provider,
    ProviderSpec,
    installed_plugins,
    plugin_provider,
)
from playground.providers.local.core_share import CoreShare
from playground.providers.local.names import (
    DEMO_ORDERS,
    STARTER_MODELS,
    split_placement,
    with_placement,
)

IN_MEMORY = "in-memory"
_PLACEABLE = ("transformers", "llama")


class Registry:
    """Finds providers by name, and builds each one's adapter when it is first needed."""

    def __init__(self, config: Section, credentials: Credentials, keep_loaded: float = 0) -> None:
        """Check every table under [providers], and raise `UsageError` for a fault in any."""
        if not 0 <= keep_loaded <= LONGEST_KEPT_S:
            raise UsageError(f"A model can be kept loaded for 0 to {LONGEST_KEPT_S:,} seconds.")
        if keep_loaded and sys.platform == "win32":
            raise UsageError("A model cannot be kept loaded on Windows. Use playground serve.")
        self._keep_loaded = keep_loaded
        self._location = config.location
        self._sections = config.entries()
        self._credentials = credentials
        self._cores, self._lending = CoreShare(), threading.Lock()
        self._providers: dict[str, Provider] = {}
        self._building: dict[str, asyncio.Future[Adapter]] = {}
        self._retired: list[asyncio.Future[Adapter]] = []
        self.keys_found: set[str] = set()
        self.configured = list(self._sections)
        for name, section in self._sections.items():
            if not re.fullmatch(r"[\w.-]+", name):
                raise section.location.error("needs a name of letters, digits, dots and dashes.")
            self.provider(name)

    @property
    def decoding(self) -> bool:
        """Whether a local model is running, and so would be slowed by other use of the CPU."""
        return self._cores.in_use

    def names(self) -> list[str]:
        """Return every provider's name. The first call is slow: it looks for plugins."""
        return list(dict.fromkeys([*self._own_names(), *installed_plugins()]))

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            self.check_name(name)  # history may name one that has since left the config
            section = self.section(name)
            remember_secrets(*secrets_in(section.value))
            kind = _kind_of(name, section)
            make = KINDS.get(kind, plugin_provider)
            self._providers[name] = make(
                ProviderSpec(name, kind, section, self._cores, self._keep_loaded)
            )
        return self._providers[name]

    def section(self, name: str) -> Section:
        """Return a provider's table of the config, which may be empty."""
        return self._sections.get(name) or Section(None, self._location.at(name))

    def check_name(self, provider: str) -> None:
        if provider in (*self._providers, *self._own_names()) or provider in self.names():
            return
        if provider in catalog():
            raise UsageError(
                f"{provider} has no address. Set base_url under [providers.{provider}]."
            )
        raise UsageError(
            f'There is no provider "{provider}". {suggest(provider, self.names())} '
            "Add a server under [providers] in the config."
        )

    def resolve(self, text: str) -> ModelRef:
        """Return the model that `text` names, or raise `UsageError`."""
        bare = split_placement(text)[0]
        if ":" not in bare and ("/" in bare or bare.endswith(".gguf")):
            guess = "llama" if bare.endswith(".gguf") else "transformers"
            raise UsageError(f'"{text}" names no provider. Did you mean "{guess}:{text}"?')
        model = ModelRef.parse(text)
        self.check_name(model.provider)
        return model

    def placed(self, model: ModelRef, **options: str) -> ModelRef:
        """Return a local model on another device or in another precision. "" is the default."""
        if not options:
            return model
        self.placeable_kind(model)
        return ModelRef(model.provider, with_placement(model.name, **options))

    def placeable_kind(self, model: ModelRef) -> str:
        """Return the kind of a model's provider, or raise if it has no device to choose."""
        kind: str = self.provider(model.provider).settings.get("kind", "")
        if kind not in _PLACEABLE:
            raise UsageError(
                f"Only transformers and llama models have a device or a precision, and not {model}."
            )
        return kind

    def lend(self, model: object, tokenizer: object, without_adapter: bool) -> ModelRef:
        """Return a name for a model that the program holds, which sees it as it is now."""
        from playground.providers.local.in_memory import InMemoryAdapter

        with self._lending:
            if IN_MEMORY not in self._providers:
                adapter = InMemoryAdapter(self._cores)
                self._providers[IN_MEMORY] = Provider(
                    lambda _: adapter, settings={"kind": IN_MEMORY}
                )
        lender = self._providers[IN_MEMORY].build(None)
        assert isinstance(lender, InMemoryAdapter)
        return ModelRef(IN_MEMORY, lender.lend(model, tokenizer, without_adapter))

    def starters(self) -> list[ModelRef]:
        """Return the models to open when the user names no model."""
        if is_installed("transformers"):
            return [ModelRef("transformers", name) for name in STARTER_MODELS]
        return [ModelRef("demo", name) for name in DEMO_ORDERS]

    def find_key(self, name: str) -> Key | None:
        """Return the provider's key. This blocks, since it may read files and the keyring."""
        slot = self.provider(name).slot
        if key := self._credentials.find(slot) if slot else None:
            remember_secrets(key.secret)
            self.keys_found.add(key.secret)
        return key

    def key_variables(self) -> set[str]:
        """Return every variable that a built-in or a configured provider signs in with."""
        names = {name for entry in catalog().values() for name in entry.api_key_env or ()}
        for provider in map(self.provider, self.configured):
            names.update(provider.slot.variables if provider.slot else ())
            names.update(provider.header_variables)
        return names

    async def save_key(self, name: str, secret: str) -> str:
        """Save the provider's key, and return a sentence that says where it went."""
        if (slot := self.provider(name).slot) is None:
            raise UsageError(f"{name} runs on this machine and takes no key.")
        remember_secrets(secret.strip())
        place = await asyncio.to_thread(self._credentials.save, slot, secret)
        if building := self._building.pop(name, None):
            self._retired.append(building)  # a pane may still be streaming from it
        found = await asyncio.to_thread(self._credentials.find, slot)
        outcome = f"The key is in {place}." if secret.strip() else "The saved key is forgotten."
        if found and found.source != place:
            outcome += f" The one from {found.source} is used, since it takes priority."
        return outcome

    async def adapter(self, name: str) -> Adapter:
        if name not in self._building:
            self._building[name] = asyncio.get_running_loop().run_in_executor(
                None, lambda: self.provider(name).build(self.find_key(name))
            )
        building = self._building[name]
        try:
            # Shielded: one pane's cancel must not fail the others that wait for the same import.
            return await asyncio.shield(building)
        except Exception as error:
            if self._building.get(name) is building:
                del self._building[name]
            if isinstance(error, UsageError):
                raise ModelError(ErrorKind.INVALID_REQUEST, str(error)) from None
            raise ModelError.wrap(error) from None

    def release(self, model: ModelRef) -> None:
        if holder := self._holders().get(model.provider):
            holder.release(model.name)

    def memory(self) -> dict[ModelRef, int]:
        """Return the bytes of main memory that each loaded model holds."""
        holders = self._holders().items()
        return {
            ModelRef(p, name): size for p, each in holders for name, size in each.memory().items()
        }

    async def make_room(self, model: ModelRef) -> None:
        """Unload every other local model. A server on this machine may want the room too."""
        provider = self.provider(model.provider)
        if provider.on_loopback or not provider.address:
            for name, holder in self._holders().items():
                await holder.make_room(model.name if name == model.provider else None)

    async def aclose(self) -> None:
        built = await asyncio.gather(
            *self._building.values(), *self._retired, return_exceptions=True
        )
        self._building, self._retired = {}, []
        closing = (a.aclose() for a in built if not isinstance(a, BaseException))
        await asyncio.gather(*closing, return_exceptions=True)

    def _holders(self) -> dict[str, HoldsModels]:
        built = {n: b.result() for n, b in self._building.items() if b.done() and not b.exception()}
        return {name: each for name, each in built.items() if isinstance(each, HoldsModels)}

    def _own_names(self) -> list[str]:
        ready = [n for n, t in catalog().items() if n in LOCAL_KINDS or t.base_url]
        return [*self.configured, *ready]


def _kind_of(name: str, section: Section) -> str:
    """Return the kind that a provider's table names, or that its name or its `like` implies."""
    header, location = section.read(ProviderHeader), section.location
    like = name if header.like is None else location.at("like").choose(header.like, catalog())
    kind = header.kind or (catalog()[like].kind if like in catalog() else "")
    if kind in KINDS:  # without the slow search for plugins
        return kind
    kinds = [*KINDS, *installed_plugins()]
    if not kind and name not in installed_plugins():
        raise location.at("kind").error(f"is missing. {suggest('', kinds)}")
    return location.at("kind").choose(kind or name, kinds)
