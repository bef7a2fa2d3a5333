"""Time a float32 training step on the kernels beside stock PyTorch's modes.

    python benchmarks/step.py [CASE ...] [--compile] [--rounds N]

Both sides get channels-last inputs, a fused optimiser, the same threads and glibc's allocator told
to keep freed memory. They take turns, and the table gives medians against the peer's best mode.
"""

import argparse
import copy
import statistics
import time

import torch
from torch import nn

import resnetkit as rk
from resnetkit.kernels.memory import keep_freed_memory

# name: (model, options, side, batch)
CASES = {
    "resnet20": ("resnet20", {}, 32, 128),
    "resnet56": ("resnet56", {}, 32, 128),
    "resnet18-small-stem": ("resnet18", {"stem": "small"}, 32, 128),
    "resnet18-32px": ("resnet18", {}, 32, 128),
    "resnet18": ("resnet18", {}, 224, 32),
    "resnet34": ("resnet34", {}, 224, 32),
    "resnet50": ("resnet50", {}, 224, 32),
}


def stock(model, memory_format):
    """A copy as a careful user would run it."""
    model = copy.deepcopy(model).to(memory_format=memory_format)
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
    return model


def stepper(model, images, labels):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def step():
        start = time.perf_counter()
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
        return time.perf_counter() - start

    return step


def measure(case, rounds, compiled):
    """Median seconds a step, by mode."""
    name, options, side, batch = CASES[case]
    torch.manual_seed(0)
    model = rk.create(name, num_classes=10, **options)
    images, labels = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
    last = images.contiguous(memory_format=torch.channels_last)
    steps = {
        "ours": stepper(rk.accelerate(copy.deepcopy(model)), last, labels),
        "channels-last": stepper(stock(model, torch.channels_last), last, labels),
        "contiguous": stepper(stock(model, torch.contiguous_format), images, labels),
    }
    if compiled:
        torch.compiler.reset()
        steps["compiled"] = stepper(torch.compile(stock(model, torch.channels_last)), last, labels)
    times = [{mode: step() for mode, step in steps.items()} for _ in range(rounds + 2)][2:]
    return {mode: statistics.median(row[mode] for row in times) for mode in steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--compile", action="store_true", help="also try torch.compile, which needs a C++ compiler"
    )
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    keep_freed_memory()
    print("| Network | Side, batch | Ours, images/s | PyTorch's best, images/s | Its mode | Ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for case in args.cases or CASES:
        seconds = measure(case, args.rounds, args.compile)
        ours, (_, _, side, batch) = seconds.pop("ours"), CASES[case]
        mode = min(seconds, key=seconds.get)
        rates = f"{batch / ours:,.1f} | {batch / seconds[mode]:,.1f}"
        print(f"| {case} | {side}, {batch} | {rates} | {mode} | {seconds[mode] / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
