"""The training tests' fixtures."""

from tests.training.conftest import data, no_report, own_folders, resnet  # noqa: F401
