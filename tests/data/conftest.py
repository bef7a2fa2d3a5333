import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty picture cache for each test, away from its data."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("RESNETKIT_CACHE", str(folder))
    return folder / "pictures"
