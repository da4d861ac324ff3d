"""The models that are served, under each name that a request may give them."""

from collections.abc import Collection, Sequence

from playground.core.errors import UsageError
from playground.core.request import Api, ModelRef
from playground.core.text import excerpt
from playground.providers.registry import Registry
from playground.wire.served import ApiError, ServedModel

ANY = "*"
"""As a model's name, any model of that provider. As a label, any name for that model."""
_LONGEST_NAME = 300


class ServedModels:
    """A name is only ever looked up here, so no request can load a path or start a download."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        models = list(dict.fromkeys(models))
        labels = [each.label for each in models if each.label]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise UsageError(f'Two models have the label "{twice}". Give each its own.')
        wildcards = [each for each in models if each.model.name == ANY]
        if labelled := next((each for each in wildcards if each.label), None):
            raise UsageError(f"{labelled.model} keeps each model's name. Leave out its --label.")
        if wildcards and ANY in labels:
            raise UsageError(
                f"Both {wildcards[0].model} and --label '*' would answer any name. Keep one."
            )
        self.listed = [
            ServedModel(each.model) if each.label == ANY else each
            for each in models
            if each not in wildcards
        ]
        self.providers: dict[str, Collection[Api]] = {each.model.provider: () for each in wildcards}
        """The providers that are passed any name, with the protocols that they speak."""
        self._for_any_name = next((ServedModel(m.model) for m in models if m.label == ANY), None)

    @property
    def names(self) -> list[str]:
        own = (each.name + " (as any name)" * (each == self._for_any_name) for each in self.listed)
        return [*own, *(f"{provider}:{ANY}" for provider in self.providers)]

    def check(self, registry: Registry) -> None:
        for provider in self.providers:
            if not registry.provider(provider).address:
                raise UsageError(
                    f"With {provider}:{ANY}, any request could load a file or start a download. "
                    "Name the model, and add --label '*' to have it answer to every name."
                )

    def find(self, name: str, api: Api = Api.CHAT) -> ServedModel:
        for matches in (
            [each for each in self.listed if each.name == name],
            [each for each in self.listed if str(each.model) == name],
            [each for each in self.listed if each.model.name == name],
            self._passed_on(name, api),
            [*filter(None, [self._for_any_name])],
        ):
            if len({each.model for each in matches}) > 1:
                both = " and ".join(str(each.model) for each in matches)
                raise ApiError(400, f'"{name}" could be {both}. Give its provider too.', "model")
            if matches:
                return matches[0]
        raise ApiError(
            404,
            f'The model "{excerpt(name, 100)}" is not served. Ask for {" or ".join(self.names)}, '
            "or give one this name with --label.",
            "model",
            "model_not_found",
        )

    def _passed_on(self, name: str, api: Api) -> list[ServedModel]:
        """Return the name at the provider that it begins with, or at those of its protocol."""
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            return []
        provider, _, rest = name.partition(":")
        if provider in self.providers and rest.strip():
            return [ServedModel(ModelRef(provider, rest))]
        is_anthropics = api is Api.ANTHROPIC
        alike = [
            p for p, apis in self.providers.items() if (Api.ANTHROPIC in apis) == is_anthropics
        ]
        return [ServedModel(ModelRef(each, name)) for each in alike or self.providers]
