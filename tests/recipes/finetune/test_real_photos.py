"""The default recipe with published weights. These fail if its accuracy falls."""

import numpy as np
import pytest
from PIL import Image

import resnetkit as rk
from resnetkit.data.sources.hub import HubError
from resnetkit.inference import activation_maps, load_network
from tests.data.making import Notes, arrows

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def weights():
    try:
        load_network("resnet50")
    except HubError:
        pytest.skip("needs the pretrained resnet50")


def trashnet(folder, each):
    files = [file for kind in sorted(folder.iterdir()) for file in sorted(kind.iterdir())[:each]]
    pictures = [np.asarray(Image.open(file).resize((256, 192))) for file in files]
    return np.stack(pictures), np.array([file.parent.name for file in files])


def test_a_few_hundred_photos_of_rubbish(shared):
    root = shared / "data/trashnet"
    data = {"train": trashnet(root / "train", 35), "test": trashnet(root / "val", 17)}
    run = rk.train(data, unfreeze="none", holdout=0, progress=Notes())
    assert run.accuracy > 0.87  # 90.2% when this was written

    # The objects lie near the middle, on a plain sheet. An even map would have 25% there.
    classifier, (pictures, _) = rk.load(run), trashnet(root / "val", 2)
    pictures = np.stack([classifier.preprocessing.load(picture) for picture in pictures])
    maps = activation_maps(classifier, pictures, np.arange(12) // 2)
    rows, columns = (slice(side // 4, side - side // 4) for side in maps.shape[1:])
    assert maps[:, rows, columns].sum() > 0.35 * maps.sum()


def test_left_and_right_arrows():
    data = {"train": arrows(60, 96, [1, -1]), "test": arrows(40, 96, [1, -1], seed=1)}
    assert rk.train(data, size=96, progress=Notes()).accuracy >= 0.95
