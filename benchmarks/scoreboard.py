"""`resnet train FOLDER` with no options and an empty cache, beside the plain loop. Whole processes.

    python benchmarks/scoreboard.py [FOLDER...] [--sample TRAIN TEST] [--seeds 0 1 2] [--only ours|plain]

Each FOLDER has train/ and test/; the default is TrashNet. `--sample` gives both sides the same photos of
each: TRAIN at random, and TEST as evenly from the classes as they allow. `--module NAME` gives both that
timm model.

The plain loop trains all layers of timm's resnet18.a1_in1k: 5 epochs at 224 pixels, crops of 35% or more,
batch 16, AdamW with one cycle to 2e-3. It is in stock PyTorch's best mode: channels-last, a fused
optimiser, bfloat16 where the processor has it, and glibc told to keep freed memory.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
from itertools import chain, zip_longest
from pathlib import Path

from timing import KEEP_MEMORY, Finished, compile_kernels, empty_cache, heading, median_seconds, row, timed

TRASHNET = Path(__file__).resolve().parents[2] / "shared" / "data" / "trashnet"
EPOCHS = 5


def pretrained(name: str, folder: Path):
    import timm

    return timm.create_model(name, pretrained=True, num_classes=len(list((folder / "train").iterdir())))


def plain_loop(folder: Path, seed: int, name: str) -> float:
    import torch
    from torch.utils.data import DataLoader
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    def loader(split, resize, training):
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        pictures = ImageFolder(folder / split, transforms.Compose([resize, transforms.ToTensor(), normalise]))
        return DataLoader(pictures, 16, shuffle=training, drop_last=training)

    torch.manual_seed(seed)
    train = loader("train", transforms.RandomResizedCrop(224, (0.35, 1)), training=True)
    test = loader("test", transforms.Resize((224, 224)), training=False)
    model = pretrained(name, folder).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=EPOCHS * len(train))
    bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def logits(images):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return model(images.contiguous(memory_format=torch.channels_last)).float()

    for _ in range(EPOCHS):
        for images, labels in train:
            torch.nn.functional.cross_entropy(logits(images), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    with torch.inference_mode():
        right = torch.cat([logits(images).argmax(1) == labels for images, labels in test]).float()
    labels = torch.tensor(test.dataset.targets)
    return statistics.mean(right[labels == label].mean().item() for label in labels.unique())


def on_our_recipe(folder: Path, seed: int, name: str, out: Path) -> float:
    import resnetkit as rk

    return rk.train(
        folder, model=pretrained(name, folder), recipe="finetune", seed=seed, out=out
    ).balanced_accuracy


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
    heading("Set", *(f"{side}: {what}" for side in sides for what in ("balanced accuracy", "seconds", "GB")))
    gains, ratios = [], []
    for folder in arguments.folders:
        data = sampled(folder, *arguments.sample, place / folder.name) if arguments.sample else folder
        turns = [
            [run(side, data, seed, arguments.module, place / f"{folder.name}-{seed}") for side in sides]
            for seed in arguments.seeds
        ]
        figures = [
            (
                statistics.mean(one.result["balanced_accuracy"] for one in runs),
                median_seconds(runs),
                max(one.gigabytes for one in runs),
            )
            for runs in zip(*turns, strict=True)
        ]
        row(folder.name, *chain(*((f"{a:.1%}", f"{s:,.0f}", f"{gb:.1f}") for a, s, gb in figures)))
        gains.append(figures[0][0] - figures[-1][0])
        ratios.append(figures[0][1] / figures[-1][1])
    if len(sides) == 2:
        gain, ratio = 100 * statistics.mean(gains), statistics.geometric_mean(ratios)
        print(f"\nMean gain: {gain:.1f} points. Geometric mean of the times' ratios: {ratio:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", default=[TRASHNET], metavar="FOLDER")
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
        print(json.dumps({"balanced_accuracy": score}))
        return
    compile_kernels()
    with tempfile.TemporaryDirectory() as place:
        compare(arguments, arguments.keep or Path(place))


if __name__ == "__main__":
    main()
