"""Chooses how many stages to keep, and turns the pictures into the head's examples.

A pretrained network's last stage is specific to the classes that it was trained on. So the head sees
the stage before it too. For pictures of materials, surfaces or shapes that one is often enough.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from resnetkit.data import Preprocessing, Split
from resnetkit.data.mirror import compare_views, mirror_twins, probe_sample
from resnetkit.inference import Classifier
from resnetkit.training.finetune.features import Extractor, Pooled, Vectors, weights_digest
from resnetkit.training.finetune.probe import cross_validate, folds_of, loss_of
from resnetkit.training.finetune.recipe import Finetune
from resnetkit.training.finetune.start import has_specific_stage, network_from, redesign
from resnetkit.training.job import Job

SAMPLE = 1000
ANY_GAIN, CLEAR_GAIN = 0.999, 0.9  # the loss with the last stage, over that without


@dataclass
class Examples:
    """The first vectors are the training split's, in the order of `train`. Mirror images follow them."""

    train: Split
    vectors: Vectors
    labels: np.ndarray
    mirrors: bool = False  # whether mirror images keep their class
    right_with_twins: np.ndarray | None = None  # cross-validation's verdicts, if they joined a twin class

    def add(self, vectors: Tensor, labels: np.ndarray) -> None:
        self.vectors.append(vectors.numpy())
        self.labels = np.concatenate([self.labels, labels])


class Frozen:
    """The starting model's view of a job's pictures."""

    def __init__(self, job: Job, recipe: Finetune, start: Classifier, preprocessing: Preprocessing) -> None:
        assert start.architecture is not None
        self.job, self.recipe, self.preprocessing = job, recipe, preprocessing
        self.digest = weights_digest(start.network)
        most = recipe.stages or len(start.architecture.layers)
        self.design = redesign(job, start.architecture, most)
        self.network = network_from(start, self.design, job.device)
        is_open = not recipe.stages and not recipe.trains_layers and has_specific_stage(start.architecture)
        self.candidates = [most - 1, most] if is_open else [most]
        self.sample = probe_sample(job.dataset.train, SAMPLE)
        self._extractors: dict[tuple[int, ...], Extractor] = {}

    def choose_stages(self) -> int:
        """The last stage stays if cross-validation is better with it."""
        return self.candidates[-1 if self._loss_with_last_stage <= ANY_GAIN else 0]

    @property
    def suits_last_stage(self) -> bool:
        """Whether it helps clearly, as it does on pictures like those that it was trained on."""
        return self._loss_with_last_stage < CLEAR_GAIN

    def examples(self, stages: int) -> Examples:
        train, extractor = self.job.dataset.train, self._extractor(stages)
        rest = train.subset(~np.isin(train.rows, self.sample.rows))
        vectors = Vectors(self._widths(stages))
        vectors.append(self._sample_vectors[stages].numpy())
        for chunk in extractor.chunks(rest, "Computing features") if len(rest) else ():
            vectors.append(chunk)
        train = Split(train.name, train.dataset, np.concatenate([self.sample.rows, rest.rows]))
        examples = Examples(train, vectors, train.labels)
        if self.recipe.augmentation.flip != "none":
            self._add_mirror_images(examples, stages)
        if self.recipe.check_mirror and not examples.mirrors:
            self._add_twins(examples, stages)
        return examples

    def _add_mirror_images(self, examples: Examples, stages: int) -> None:
        places, views = self._mirror_images(self.sample, stages)
        chosen, plain = self.sample.subset(places), self._sample_vectors[stages][places.tolist()]
        if len(chosen) and self.recipe.check_mirror and (harm := compare_views(plain, views, chosen)).loss:
            self.job.note(f"Mirroring is off after all: to the pretrained layers, {harm.reason}.")
        else:
            examples.add(views, chosen.labels)
            examples.mirrors = True

    def _add_twins(self, examples: Examples, stages: int) -> None:
        """Pretrained layers hardly tell left from right. Pairs that differ in nothing else teach it."""
        sample, classes = self.sample, self.job.dataset.classes
        if not (twins := mirror_twins(sample)):
            return
        pairs = [f"{classes[one]} and {classes[other]}" for one, other in twins.items() if one < other]
        self.job.note(f"Mirror images of each other: {'; '.join(pairs)}. Each gives examples of the other.")
        places, views = self._mirror_images(sample.subset(np.isin(sample.labels, list(twins))), stages)
        swapped = np.array([twins[label] for label in sample.labels[places].tolist()], np.int64)
        examples.add(views, swapped)
        vectors, folds = torch.cat([self._sample_vectors[stages], views]), folds_of(sample)
        labels = torch.tensor(np.concatenate([sample.labels, swapped]))
        folds = np.concatenate([folds, folds[places]])
        scores = cross_validate(vectors, self._widths(stages), labels, folds, len(classes))
        examples.right_with_twins = (scores.argmax(1) == labels)[: len(sample)].numpy()

    def _mirror_images(self, among: Split, stages: int) -> tuple[np.ndarray, Tensor]:
        """The places in the sample of some pictures, and the vectors of their mirror images."""
        chosen = among.sample(self.recipe.mirrored_images)
        views = self._extractor(stages).all(chosen, "Computing features of mirror images", mirrored=True)
        return np.flatnonzero(np.isin(self.sample.rows, chosen.rows)), views

    def vectors_of(self, split: Split, stages: int) -> Tensor:
        return self._extractor(stages).all(split, f"Computing {split.name} features")

    @cached_property
    def _loss_with_last_stage(self) -> float:
        """As a multiple of the loss without it. Where nothing can be compared, it just stays."""
        if len(self.candidates) == 1 or len(self.sample) < 4:
            return ANY_GAIN
        cut, whole = (loss_of(self._sample_vectors[n], self._widths(n), self.sample) for n in self.candidates)
        return whole / cut

    @cached_property
    def _sample_vectors(self) -> dict[int, Tensor]:
        """One pass serves every candidate."""
        together = self._extractor(*self.candidates).all(self.sample, "Computing features of a sample")
        widths = [self._extractor(stages).width for stages in self.candidates]
        return dict(zip(self.candidates, torch.split(together, widths, dim=1), strict=True))

    def _widths(self, stages: int) -> list[int]:
        """Of the parts of a vector: its last stage's, and the one's before if that bypasses it."""
        whole = self._extractor(stages).width
        if not self.design.head_bypass or stages < len(self.design.layers):
            return [whole]
        earlier = self._extractor(stages - 1).width
        return [whole - earlier, earlier]

    def _extractor(self, *stages: int) -> Extractor:
        if stages not in self._extractors:
            module = Pooled(self.network, stages)
            identity = self.digest, self.design.head_bypass
            self._extractors[stages] = Extractor(self.job, module, self.preprocessing, identity)
        return self._extractors[stages]
