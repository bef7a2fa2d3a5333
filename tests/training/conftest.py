import numpy as np
import pytest
from typer.testing import CliRunner

from resnetkit.cli.app import app
from tests.training.helpers import blobs


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the report takes longer than a tiny run does."""
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)


@pytest.fixture
def data(tmp_path):
    """Three easy classes of 16-pixel pictures: 96 to train on and 31 to test."""
    (x, y), (x_test, y_test) = blobs(96), blobs(31, seed=1)
    np.savez(tmp_path / "blobs.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    return tmp_path / "blobs.npz"


@pytest.fixture
def resnet():
    return lambda *args: CliRunner().invoke(app, list(map(str, args)))
