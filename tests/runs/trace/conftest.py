import json
import subprocess

import pytest

from tests.support.terminal import COMMAND


@pytest.fixture
def trace(lab_config):
    """Runs `playground trace`, which knows the scripted server as lab."""

    def run(*options, command, **keywords):
        words = [COMMAND, "trace", "--config", lab_config, *map(str, options), "--", *command]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, **keywords)

    return run


def exported(source, form="json"):
    words = [COMMAND, "export", str(source), "--format", form]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if form == "json" else done.stdout
