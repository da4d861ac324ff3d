import pytest

from tests.support.sets import answering, numbers, parity, write_rows


@pytest.fixture
def flags(home, server, lab_config):
    server.script("m", answering(parity))
    rows = write_rows(home / "rows.jsonl", numbers(30))
    return ["eval", "-m", "lab:m", "--config", lab_config, rows, "--expect", "{{ expected }}"]
