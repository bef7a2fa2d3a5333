"""Imported once by the process that `helpers.start` forks from, so that each fork starts at once."""

import importlib

from resnetkit.kernels.startup import prepare
from resnetkit.support.progress import SILENT

for module in ("tests.training.helpers", "resnetkit.api.results", "torch._dynamo"):
    importlib.import_module(module)
prepare(SILENT)
