import pytest

from resnetkit.data import open_dataset
from tests.inference.toys import save_photos, trained


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def toy():
    """A calibrated classifier that tells the colour of a square, and its data."""
    classifier, splits = trained()
    return classifier, open_dataset(splits).with_classes(classifier.classes)


@pytest.fixture(scope="session")
def classifier(toy):
    return toy[0]


@pytest.fixture(scope="session")
def dataset(toy):
    return toy[1]


@pytest.fixture
def photos(tmp_path):
    return save_photos(tmp_path / "photos")
