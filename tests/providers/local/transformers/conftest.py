import pytest


@pytest.fixture(autouse=True)
def _offline_here(monkeypatch):
    """Keep models that are built in this process from the Hub. It read the variable on import."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
