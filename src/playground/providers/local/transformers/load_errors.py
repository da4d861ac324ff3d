"""Saying why transformers could not load a model, and what to install."""

import importlib.metadata
import re

from playground.core.errors import ErrorKind, ModelError
from playground.providers.extras import package_command

_PIP_ADVICE = re.compile(r"pip install (?:-\S+ )*['\"]?([A-Za-z][\w.-]*\w)")
_MISSING_LIBRARY = re.compile(r"requires the (\w+) library")


def explain_load_failure(error: Exception) -> ModelError:
    text = str(error).strip()
    if "trust_remote_code" in text:
        message = (
            "This model needs to run Python code of its own. If you trust its author, set "
            "trust_remote_code = true for its provider in the config."
        )
    elif unknown := re.search(r"model type `(\S+)` but Transformers does not recognize", text):
        version = importlib.metadata.version("transformers")
        message = (
            f'transformers {version} does not know the architecture "{unknown[1]}". '
            f"A later one may:\n{package_command([f'transformers>{version}'])}"
        )
    else:
        reason = text.partition("\n")[0].rstrip(".") or type(error).__name__
        message = f"transformers could not load this model: {reason}."
        if package := _wanted_package(error):
            message += f" Install {package}, then run again:\n{package_command([package])}"
    return ModelError(ErrorKind.LOCAL_MODEL, message)


def _wanted_package(error: Exception) -> str | None:
    if advice := _PIP_ADVICE.search(str(error)) or _MISSING_LIBRARY.search(str(error)):
        return advice[1]
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return error.name
    return None
