"""The models that are served, under each name that a request may give them."""

from collections.abc import Sequence

from playground.core.errors import UsageError
from playground.core.text import excerpt
from playground.wire.served import ApiError, ServedModel


class ServedModels:
    """A name is only ever looked up here, so no request can load a path or start a download."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.listed = list(dict.fromkeys(models))
        labels = [each.label for each in self.listed if each.label]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise UsageError(f'Two models have the label "{twice}". Give each its own.')

    def find(self, name: str) -> ServedModel:
        for matches in (
            [each for each in self.listed if each.name == name],
            [each for each in self.listed if str(each.model) == name],
            [each for each in self.listed if each.model.name == name],
        ):
            if len({each.model for each in matches}) > 1:
                both = " and ".join(str(each.model) for each in matches)
                raise ApiError(400, f'"{name}" could be {both}. Give its provider too.', "model")
            if matches:
                return matches[0]
        names = " or ".join(each.name for each in self.listed)
        raise ApiError(
            404,
            f'The model "{excerpt(name, 100)}" is not served. Ask for {names}, '
            "or give one this name with --label.",
            "model",
            "model_not_found",
        )
