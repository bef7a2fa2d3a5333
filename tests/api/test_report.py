import numpy as np
import torch
from PIL import Image
from torch import nn

import resnetkit as rk
from resnetkit.api.report import suspect_labels, worst_mistakes, write_run_report
from resnetkit.data import Preprocessing, open_dataset
from resnetkit.inference import Classifier, evaluate
from resnetkit.support.progress import SILENT
from tests.reports.reading import Page


def colour_test(with_map):
    """A model that tells red from green, and pictures of which the 4th and the 18th have the wrong label."""
    random = np.random.default_rng(0)
    colours = np.arange(30) % 2
    pictures = random.integers(60, size=(30, 8, 8, 3), dtype=np.uint8)
    pictures[np.arange(30), :, :, colours] += 100
    pictures[[3, 17], :, :, 1] += np.array([40, 90], np.uint8)[:, None, None]
    labels = colours.copy()
    labels[[3, 17]] = 0
    head = nn.Linear(3, 2, bias=False)
    head.weight.data = torch.eye(2, 3)
    network = nn.Sequential(*[nn.ReLU()] * with_map, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    classifier = Classifier(network, None, ("0", "1"), Preprocessing((8, 8)))
    split = open_dataset((pictures, labels)).train
    return classifier, split, evaluate(classifier, split), pictures


def test_wrong_labels_are_found_and_shown_with_their_own_pictures():
    classifier, split, evaluation, pictures = colour_test(with_map=True)
    for found in (
        worst_mistakes(classifier, split, evaluation),
        suspect_labels(classifier, [(split, evaluation)]),
    ):
        assert [(one.name, one.mistake.label, one.mistake.predicted) for one in found] == [
            (split.names[i], "0", "1") for i in (17, 3)
        ]
        assert np.array_equal(found[0].picture, pictures[17])
    assert worst_mistakes(classifier, split, evaluation)[0].overlay is not None


def test_a_module_without_a_feature_map_gets_a_report_without_maps(tmp_path):
    classifier, split, evaluation, _ = colour_test(with_map=False)
    path = tmp_path / "report.html"
    write_run_report(
        path, classifier, evaluation, split, title="t", records=[], settings={}, notes=[], seconds=1
    )
    page = Page(path.read_text(encoding="utf-8"))
    assert split.names[17] in page.text
    assert not [image for image in page.images() if image["alt"].startswith("Map")]


def test_a_report_names_no_folder_that_the_data_or_the_model_lies_in(tmp_path):
    home = tmp_path / "my name & co"
    home.mkdir()
    pictures = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(home / f"{number}.png")
    (home / "40.png").touch()
    table = home / "tables/labels.csv"
    table.parent.mkdir()
    table.write_text("path,label\n" + "".join(f"{home / f'{n}.png'},{'ab'[n % 2]}\n" for n in range(41)))
    options = {"epochs": 1, "accelerate": False, "progress": SILENT}
    first = rk.train(table, out=home / "first", model="resnet8", **options)
    second = rk.train(table, out=home / "second", model=home / "first", **options)
    for run in (first, second):
        page = run.report.read_text(encoding="utf-8")
        assert "Left out 40.png: the file is empty." in page and "labels.csv" in page
        assert tmp_path.name not in page
    rk.check(table, tmp_path / "check.html", SILENT)
    for file in tmp_path / "check.html", rk.explain(first, table, tmp_path / "maps", progress=SILENT).page:
        page = file.read_text(encoding="utf-8")
        assert "40.png" in page and tmp_path.name not in page
