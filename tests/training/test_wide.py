import tomllib

import pytest

import resnetkit as rk
from tests.training.helpers import Listener, blobs, same_model

WIDE = {"model": "resnet8", "widths": (8, 8, 128), "epochs": 1, "batch_size": 4, "flip": False}
pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(
    ("options", "optimiser"),
    [({}, "adamw"), ({"optimiser": "muon"}, "muon"), ({"widths": (8, 8, 8), "batch_size": 16}, "muon")],
)
def test_muon_gives_way_only_where_it_would_be_most_of_the_work(options, optimiser):
    heard = Listener()
    run = rk.train(blobs(24, side=8), progress=heard, **WIDE | options)
    assert tomllib.loads((run.run / "config.toml").read_text())["recipe"]["optimiser"] == optimiser
    assert any("AdamW" in note for note in heard.notes) == (optimiser == "adamw")
    assert same_model(run, rk.train(blobs(24, side=8), config=run.run / "config.toml", progress=Listener()))
