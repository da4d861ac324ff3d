from contextlib import ExitStack

import pytest

from tests.support.serving import serving_models


@pytest.fixture
def serve(lab_config):
    """Starts servers that know the scripted one as lab. The default serves lab:m."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(
            serving_models("--config", lab_config, *(arguments or ["-m", "lab:m"]))
        )
