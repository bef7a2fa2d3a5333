import tomllib

import pytest

import resnetkit as rk
from tests.training.helpers import Listener, blobs, same_model

WIDE = {"model": "resnet8", "widths": (8, 8, 128), "epochs": 1, "batch_size": 4, "flip": False}
pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(
    ("options", "optimiser"),
    [({}, "adamw"), ({"optimiser": "muon"}, "muon"), ({"widths": (8, 8, 8)}, "muon")],
)
def test_muon_gives_way_only_where_it_would_be_most_of_the_work(options, optimiser):
    run = rk.train(blobs(24, side=8), progress=Listener(), **WIDE | options)
    recipe = tomllib.loads((run.run / "config.toml").read_text())["recipe"]
    assert (recipe["optimiser"], recipe["lr"]) == (optimiser, {"adamw": 0.002, "muon": 0.12}[optimiser])
    assert same_model(run, rk.train(blobs(24, side=8), config=run.run / "config.toml", progress=Listener()))
