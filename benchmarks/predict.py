"""Time `resnet predict` over 2,000 photos beside a timm loop with the same weights. Whole processes.

    python benchmarks/predict.py FOLDER [--models resnet18 resnet50]

The peer has timm's own transform, a DataLoader with a worker for each thread, batches of 16,
channels-last, inference mode, and glibc told to keep freed memory. Both compute in float32.
"""

import argparse
import json
import tempfile
from pathlib import Path

from timing import KEEP_MEMORY, compile_kernels, heading, row, timed

PHOTOS = 2000


def timm_loop(folder, name):
    import timm
    import torch
    from torchvision.datasets import ImageFolder

    model = timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos, labels = ImageFolder(folder, transform), []
    with torch.inference_mode():
        for images, _ in torch.utils.data.DataLoader(photos, 16, num_workers=torch.get_num_threads()):
            labels += model(images.contiguous(memory_format=torch.channels_last)).argmax(1).tolist()
    return {Path(path).name: label for (path, _), label in zip(photos.samples, labels, strict=True)}


def compare(folder, model):
    name = f"{model}.a1_in1k"
    ours = timed("-m", "resnetkit", "predict", f"hf:timm/{name}", folder, "--json")
    peer = timed(__file__, folder, "--peer", name, environment=KEEP_MEMORY)
    same = sum(peer.result[Path(answer["path"]).name] == answer["index"] for answer in ours.result)
    figures = f"{ours.seconds:.1f}", f"{peer.seconds:.1f}", f"{same:,} of {len(peer.result):,}"
    row(model, *figures, f"{peer.seconds / ours.seconds:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds JPEG photos, at any depth")
    parser.add_argument("--models", nargs="+", default=["resnet18", "resnet50"])
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(timm_loop(args.folder, args.peer)))
        return
    compile_kernels()
    heading("Network", "Ours, seconds", "timm, seconds", "Equal labels", "Ratio")
    with tempfile.TemporaryDirectory() as links:
        Path(links, "all").mkdir()
        for number, photo in enumerate(sorted(args.folder.resolve().rglob("*.jpg"))[:PHOTOS]):
            Path(links, "all", f"{number}.jpg").symlink_to(photo)
        for model in args.models:
            compare(links, model)


if __name__ == "__main__":
    main()
