"""`resnet train DATA` with no options and an empty cache, beside the plain loop. Whole processes.

    python benchmarks/scoreboard.py [DATA...] [--sample TRAIN TEST] [--seeds 0 1 2] [--only ours|plain]

DATA is a folder with train/ and test/, and the default is TrashNet. It can also be a CSV file whose three
columns are the file, its number or its tags with commas between them, and "train" or "test". The score is
the balanced accuracy, the mean absolute error or the mean average precision.

`--sample` gives both sides the same photos of each folder: TRAIN at random, and TEST as evenly from the
classes as they allow. `--module NAME` gives both that timm model.

The plain loop trains all layers of timm's resnet18.a1_in1k: 5 epochs at 224 pixels, crops of 35% or more,
batch 16, AdamW with one cycle to 2e-3. It is in stock PyTorch's best mode: channels-last, a fused
optimiser, bfloat16 where the processor has it, and glibc told to keep freed memory.
"""

import argparse
import csv
import json
import random
import shutil
import statistics
import tempfile
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from timing import KEEP_MEMORY, Finished, compile_kernels, empty_cache, heading, median_seconds, row, timed

TRASHNET = Path(__file__).resolve().parents[2] / "shared" / "data" / "trashnet"
EPOCHS = 5
SPLITS = "train", "test"


def examples(data: Path) -> tuple[str, dict[str, list[tuple[Path, Any]]]]:
    """The name of the score, and each split's files with their targets."""
    if data.is_dir():
        classes = sorted(folder.name for folder in (data / "train").iterdir())
        files = {split: sorted(data.glob(f"{split}/*/*")) for split in SPLITS}
        return "balanced_accuracy", {s: [(f, classes.index(f.parent.name)) for f in files[s]] for s in SPLITS}
    _, *rows = csv.reader(data.read_text(encoding="utf-8").splitlines())
    try:
        metric, targets = "mean_absolute_error", [[float(row[1])] for row in rows]
    except ValueError:
        tags = sorted({tag for row in rows for tag in row[1].split(",")})
        targets = [[float(tag in row[1].split(",")) for tag in tags] for row in rows]
        metric = "mean_average_precision"
    pairs = list(zip(rows, targets, strict=True))
    return metric, {
        s: [(data.parent / row[0], target) for row, target in pairs if row[2] == s] for s in SPLITS
    }


def pretrained(name: str, data: Path):
    import timm

    last = examples(data)[1]["train"][-1][1]
    return timm.create_model(name, pretrained=True, num_classes=last + 1 if data.is_dir() else len(last))


def plain_loop(data: Path, seed: int, name: str) -> dict[str, float]:
    import torch
    from sklearn import metrics
    from torch.nn import functional as F
    from torch.utils.data import DataLoader, default_collate
    from torchvision import transforms
    from torchvision.datasets.folder import pil_loader

    metric, splits = examples(data)
    loss, score = {
        "balanced_accuracy": (F.cross_entropy, lambda y, z: metrics.balanced_accuracy_score(y, z.argmax(1))),
        "mean_average_precision": (F.binary_cross_entropy_with_logits, metrics.average_precision_score),
        "mean_absolute_error": (F.mse_loss, metrics.mean_absolute_error),
    }[metric]

    def loader(split, resize, training):
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        prepare = transforms.Compose([pil_loader, resize, transforms.ToTensor(), normalise])

        def collate(pairs):
            return default_collate([(prepare(file), torch.tensor(target)) for file, target in pairs])

        return DataLoader(splits[split], 16, shuffle=training, drop_last=training, collate_fn=collate)

    torch.manual_seed(seed)
    train = loader("train", transforms.RandomResizedCrop(224, (0.35, 1)), training=True)
    test = loader("test", transforms.Resize((224, 224)), training=False)
    model = pretrained(name, data).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=EPOCHS * len(train))
    bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def outputs(images):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return model(images.contiguous(memory_format=torch.channels_last)).float()

    for _ in range(EPOCHS):
        for images, targets in train:
            loss(outputs(images), targets).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    with torch.inference_mode():
        answers = torch.cat([outputs(images) for images, _ in test]).numpy()
    return {metric: float(score([target for _, target in splits["test"]], answers))}


def on_our_recipe(data: Path, seed: int, name: str, out: Path) -> dict[str, float]:
    import resnetkit as rk

    metric, module = examples(data)[0], pretrained(name, data)
    return {metric: getattr(rk.train(data, model=module, recipe="finetune", seed=seed, out=out), metric)}


def sampled(folder: Path, train: int, test: int, copy: Path) -> Path:
    draw = random.Random(0)
    for split, count in (("train", train), ("test", test)):
        classes = [sorted(kind.iterdir()) for kind in sorted((folder / split).iterdir())]
        classes = [draw.sample(files, len(files)) for files in classes]
        if split == "train":
            share = count / sum(map(len, classes))
            chosen = chain(*(files[: max(2, round(share * len(files)))] for files in classes))
        else:
            chosen = [file for file in chain(*zip_longest(*classes)) if file][:count]
        for file in chosen:
            (copy / split / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy / split / file.parent.name)
    return copy


def run(side: str, folder: Path, seed: int, module: str | None, out: Path) -> Finished:
    inside = (
        __file__,
        folder,
        "--seeds",
        seed,
        "--be",
        side,
        "--keep",
        out,
        *["--module", module] * bool(module),
    )
    if side == "plain":
        return timed(*inside, environment=KEEP_MEMORY)
    command = "-m", "resnetkit", "train", folder, "--json", "--seed", seed, "--out", out
    with tempfile.TemporaryDirectory() as scratch:
        return timed(*(inside if module else command), environment=empty_cache(Path(scratch)))


def compare(arguments: argparse.Namespace, place: Path) -> None:
    sides = [side for side in ("ours", "plain") if arguments.only in (None, side)]
    heading("Set", *(f"{side}: {what}" for side in sides for what in ("score", "seconds", "GB")))
    gains, ratios = [], []
    for folder in arguments.folders:
        data = sampled(folder, *arguments.sample, place / folder.name) if arguments.sample else folder
        metric = examples(data)[0]
        turns = [
            [run(side, data, seed, arguments.module, place / f"{folder.name}-{seed}") for side in sides]
            for seed in arguments.seeds
        ]
        figures = [
            (
                statistics.mean(one.result[metric] for one in runs),
                median_seconds(runs),
                max(one.gigabytes for one in runs),
            )
            for runs in zip(*turns, strict=True)
        ]
        row(folder.name, *chain(*((f"{a:.3f}", f"{s:,.0f}", f"{gb:.1f}") for a, s, gb in figures)))
        gains.append((figures[0][0] - figures[-1][0]) * (-1 if metric == "mean_absolute_error" else 1))
        ratios.append(figures[0][1] / figures[-1][1])
    if len(sides) == 2:
        gain, ratio = 100 * statistics.mean(gains), statistics.geometric_mean(ratios)
        print(f"\nMean gain: {gain:.1f} points. Geometric mean of the times' ratios: {ratio:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", default=[TRASHNET], metavar="DATA")
    parser.add_argument("--sample", type=int, nargs=2, metavar=("TRAIN", "TEST"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", choices=["ours", "plain"])
    parser.add_argument("--module", metavar="NAME")
    parser.add_argument("--keep", type=Path, metavar="NEW_FOLDER", help="for the samples and the runs")
    parser.add_argument("--be", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be:
        task = arguments.folders[0], arguments.seeds[0], arguments.module or "resnet18.a1_in1k"
        score = plain_loop(*task) if arguments.be == "plain" else on_our_recipe(*task, arguments.keep)
        print(json.dumps(score))
        return
    compile_kernels()
    with tempfile.TemporaryDirectory() as place:
        compare(arguments, arguments.keep or Path(place))


if __name__ == "__main__":
    main()
