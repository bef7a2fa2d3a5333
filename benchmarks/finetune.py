"""`resnet train FOLDER` with no options and an empty cache, beside the usual fine-tune. Whole processes.

    python benchmarks/finetune.py [FOLDER] [--seeds 0 1 2] [--only ours|peer]

FOLDER has train/ and test/, and is TrashNet by default. The peer is timm's resnet18.a1_in1k with all layers
trained: 5 epochs at 224 pixels, batch 32, AdamW with one cycle to 2e-3, channels-last, a fused optimiser,
bfloat16 where the processor has it, and glibc told to keep freed memory.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from timing import KEEP_MEMORY, Finished, compile_kernels, heading, row, summary, timed

from resnetkit.support.files import cache_folder

TRASHNET = Path(__file__).resolve().parents[2] / "shared" / "data" / "trashnet"
EPOCHS = 5


def usual_finetune(folder: Path, seed: int, out: Path, accelerated: bool) -> float:
    import timm
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    torch.manual_seed(seed)
    finish = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    augment = [transforms.RandomResizedCrop(224, scale=(0.6, 1)), transforms.RandomHorizontalFlip()]
    train = datasets.ImageFolder(folder / "train", transforms.Compose(augment + finish))
    test = datasets.ImageFolder(folder / "test", transforms.Compose([transforms.Resize((224, 224)), *finish]))
    batches = DataLoader(
        train, 32, shuffle=True, drop_last=len(train) > 32, num_workers=1, persistent_workers=True
    )

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes))
    model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=EPOCHS * len(batches))
    bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16")) and not accelerated
    if accelerated:
        from resnetkit import accelerate

        model = accelerate(model)

    def logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return model(images.contiguous(memory_format=torch.channels_last)).float()

    for _ in range(EPOCHS):
        for images, labels in batches:
            torch.nn.functional.cross_entropy(logits(images), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    torch.save(model.state_dict(), out)
    with torch.inference_mode():
        right = sum(int((logits(x).argmax(1) == y).sum()) for x, y in DataLoader(test, 32, num_workers=1))
    return right / len(test)


def empty_cache(scratch: Path) -> dict[str, str]:
    """An environment with no cached pictures or features. Kernels are compiled only once, so they stay."""
    if cache_folder().is_dir():
        shutil.copytree(cache_folder(), scratch / "cache", ignore=shutil.ignore_patterns("pictures"))
    return {"RESNETKIT_CACHE": str(scratch / "cache")}


def ours(arguments: argparse.Namespace, seed: int, scratch: Path) -> Finished:
    options = "--json", "--seed", seed, "--out", scratch / "run"
    return timed("-m", "resnetkit", "train", arguments.folder, *options, environment=empty_cache(scratch))


def peer(arguments: argparse.Namespace, seed: int, scratch: Path) -> Finished:
    options = ["--seeds", seed, "--be-peer", scratch / "peer.pt"]
    options += ["--accelerate-peer"] * arguments.accelerate_peer
    return timed(__file__, arguments.folder, *options, environment=KEEP_MEMORY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=TRASHNET)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", choices=["ours", "peer"])
    parser.add_argument("--accelerate-peer", action="store_true", help="where only its accuracy is wanted")
    parser.add_argument("--be-peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_peer:
        accuracy = usual_finetune(
            arguments.folder, arguments.seeds[0], arguments.be_peer, arguments.accelerate_peer
        )
        print(json.dumps({"accuracy": accuracy}))
        return
    compile_kernels()
    results = {side: [] for side in (ours, peer) if arguments.only in (None, side.__name__)}
    for seed in arguments.seeds:
        for side, runs in results.items():
            with tempfile.TemporaryDirectory() as scratch:
                runs.append(side(arguments, seed, Path(scratch)))
    heading("Side", "Test accuracy", "Median seconds", "Peak memory, GB")
    for side, runs in results.items():
        row(side.__name__, *summary(runs))


if __name__ == "__main__":
    main()
