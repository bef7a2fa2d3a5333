"""Time what stands between a user and a result: `resnet --help`, a progress event, and the report's page.

python benchmarks/reports.py
"""

import statistics
import subprocess
import sys
import time
import timeit

import numpy as np
from PIL import Image

from resnetkit.inference import Evaluation
from resnetkit.support.console import ConsoleProgress
from resnetkit.tasks.single_label import SingleLabel, SingleLabelMetrics


def median_seconds(work, repeat=5):
    return statistics.median(timeit.repeat(work, number=1, repeat=repeat))


def made_up_report(classes, images):
    from resnetkit.reports.run import Example, RunReport

    random = np.random.default_rng(0)
    labels, guesses = random.integers(classes, size=(2, images))
    answers, confidence = np.where(random.random(images) < 0.9, labels, guesses), random.random(images)
    rows, no_curves = np.arange(images), ((), np.empty((images, 0)), {})
    metrics = SingleLabelMetrics(
        tuple(map(str, range(classes))), labels, answers, confidence, confidence, *no_curves
    )
    photo = Image.fromarray(random.integers(256, size=(192, 256, 3), dtype=np.uint8))
    mistakes = [Example("a.jpg", "test", metrics.mistake(0), photo, photo)] * 12
    return RunReport(
        title="benchmark",
        model="resnet50",
        seconds=60,
        evaluation=Evaluation("test", SingleLabel(), True, 0, rows, rows, confidence < 0.1, metrics, 0.9),
        views=1,
        records=[{"epoch": n, "loss": 1 / n, "accuracy": 1 - 1 / n} for n in range(1, 100)],
        mistakes=mistakes,
        suspects=mistakes,
        searched=["test"],
        notes=[],
        settings={},
    )


def main():
    command = [sys.executable, "-m", "resnetkit", "--help"]
    print(f"resnet --help: {median_seconds(lambda: subprocess.run(command, capture_output=True)):.2f} s")
    with ConsoleProgress().task("Counting") as advance:
        print(f"One progress event: {timeit.timeit(lambda: advance(1, 'loss'), number=100_000) * 10:.2f} us")
    start = time.perf_counter()
    from resnetkit.reports.run import run_page

    print(f"Importing the report's libraries: {time.perf_counter() - start:.2f} s")
    for classes, images in (10, 10_000), (1000, 50_000):
        report = made_up_report(classes, images)
        seconds = median_seconds(lambda report=report: run_page(report), repeat=3)
        print(f"The page for {classes:,} classes and {images:,} images: {seconds:.2f} s")


if __name__ == "__main__":
    main()
