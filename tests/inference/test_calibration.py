from dataclasses import replace

import numpy as np
import pytest
import torch

from resnetkit import UserError
from resnetkit.data import Preprocessing, open_dataset
from resnetkit.inference import Calibration, Thresholds, Views, calibrate, evaluate
from resnetkit.inference.prediction.scoring import Scorer
from resnetkit.models import architecture, build
from resnetkit.support.progress import Progress
from tests.inference.toys import SIDE, squares


@pytest.mark.parametrize("count", [5, 19, 60, 400])
def test_no_more_familiar_pictures_are_flagged_than_asked(count):
    draws = torch.randn(500, count + 20, generator=torch.Generator().manual_seed(0))
    limits = [Calibration(draws, row[:count]).least_likeness(Thresholds()) for row in draws]
    assert 0.01 < (draws[:, count:] < torch.tensor(limits)[:, None]).float().mean() < 0.065


def test_unsure_of_strange_pictures_and_not_of_its_own(classifier):
    own = classifier.predict(squares(200, 11)[0])
    noise = np.random.default_rng(0).integers(0, 256, (20, SIDE, SIDE, 3), np.uint8)
    assert np.mean([answer.unsure for answer in own]) < 0.15
    assert {answer.reason for answer in classifier.predict(noise)} == {"unfamiliar"}


def test_thresholds_can_be_set(classifier):
    grey = np.full((SIDE, SIDE, 3), 110, np.uint8)
    assert not classifier.predict(grey, threshold=0, familiarity=0)[0].unsure
    assert classifier.predict(grey, threshold=1, familiarity=0)[0].reason == "ambiguous"
    with pytest.raises(UserError, match="between 0 and 1"):
        classifier.predict(grey, threshold=60)


@pytest.mark.parametrize("count", [1, 2, 90])
def test_calibration_changes_confidence_and_no_label(classifier, dataset, count):
    raw, validation = replace(classifier, calibration=None), dataset.splits["validation"].subset(slice(count))
    calibrated, found = calibrate(raw, validation, dataset.train)
    assert found.calibrated and found.total == count
    assert (found.metrics.predicted == evaluate(raw, validation).metrics.predicted).all()
    assert found.metrics.confidence == pytest.approx(evaluate(calibrated, validation).metrics.confidence)
    assert len(calibrated.calibration.references) == len(calibrated.calibration.likenesses) > 90


def test_few_validation_pictures_still_give_a_tight_limit_in_one_pass(classifier, dataset):
    tasks, progress = [], Progress()
    progress.task = lambda name, *_: tasks.append(name) or Progress().task(name)
    few = dataset.splits["validation"].subset(slice(6))
    calibrated, _ = calibrate(replace(classifier, calibration=None), few, dataset.train, progress)
    flagged = [answer.reason == "unfamiliar" for answer in calibrated.predict(squares(300, 11)[0])]
    assert 0.005 < np.mean(flagged) < 0.12 and tasks == ["Calibrating"]


def test_copies_do_not_vouch_for_each_other(classifier):
    pictures, labels, _ = squares(30, 5)

    def likenesses(times):
        data = open_dataset((pictures.repeat(times, 0), labels.repeat(times)))
        return calibrate(replace(classifier, calibration=None), data.train)[0].calibration.likenesses

    assert likenesses(4).max() < 0.99999 and likenesses(4).min() < likenesses(1).median()


def test_likeness_does_not_depend_on_the_head():
    network = build(architecture("resnet8", num_classes=3, head_width=4))
    scorer, pictures = Scorer(network, Preprocessing((SIDE, SIDE)), Views()), squares(2, 0)[0]
    before = scorer.score(pictures).descriptors
    torch.nn.init.normal_(network.hidden.weight)
    assert torch.equal(scorer.score(pictures).descriptors, before)


def test_training_pictures_never_calibrate(classifier, dataset):
    calibrated, _ = calibrate(replace(classifier, calibration=None), dataset.train)
    assert calibrated.calibration is None
