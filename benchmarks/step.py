"""Time a training step on the kernels, in float32 and int16, beside stock PyTorch's modes.

    python benchmarks/step.py [CASE ...] [--compile] [--rounds N]

Both sides get channels-last inputs, a fused optimiser, the same threads and glibc's allocator told
to keep freed memory. They take turns, and the table gives medians against the peer's best mode.
Where the processor multiplies bfloat16, the peer runs in that too.
"""

import argparse
import copy

import torch
from timing import heading, row, taking_turns
from torch import nn

import resnetkit as rk
from resnetkit.support.allocator import keep_freed_memory
from resnetkit.training.devices import has_bfloat16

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
OURS = "float32", "int16"


def stock(model, memory_format):
    """A copy as a careful user would run it."""
    model = copy.deepcopy(model).to(memory_format=memory_format)
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
    return model


def stepper(model, images, labels, bfloat16=False):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def step():
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()

    return step


def example(case):
    """A model, channels-last images and labels."""
    name, options, side, batch = CASES[case]
    torch.manual_seed(0)
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    return rk.create(name, num_classes=10, **options), images, torch.randint(10, (batch,))


def measure(case, rounds, compiled, bfloat16):
    """Median seconds a step, by mode."""
    model, images, labels = example(case)
    steps = {
        **{p: stepper(rk.accelerate(copy.deepcopy(model), precision=p), images, labels) for p in OURS},
        "channels-last": stepper(stock(model, torch.channels_last), images, labels, bfloat16),
        "contiguous": stepper(stock(model, torch.contiguous_format), images.contiguous(), labels, bfloat16),
    }
    if compiled:
        torch.compiler.reset()  # before any graph of this case is captured
        steps["compiled"] = stepper(
            torch.compile(stock(model, torch.channels_last)), images, labels, bfloat16
        )
    return taking_turns(steps, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--compile", action="store_true", help="also try torch.compile, which needs a C++ compiler"
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()
    columns = "Ours in float32, images/s", "Ours in int16", "PyTorch's best", "Its mode"
    heading("Network", "Side, batch", *columns, "Ratio, float32", "Ratio, int16")
    for bfloat16 in sorted({False, has_bfloat16(torch.device("cpu"))}):
        for case in args.cases or CASES:
            seconds = measure(case, args.rounds, args.compile, bfloat16)
            ours, (_, _, side, batch) = [seconds.pop(precision) for precision in OURS], CASES[case]
            mode = min(seconds, key=seconds.get)
            rates = (f"{batch / each:,.1f}" for each in (*ours, seconds[mode]))
            ratios = (f"{seconds[mode] / each:.2f}x" for each in ours)
            row(case, f"{side}, {batch}", *rates, f"{mode}, {'bfloat16' if bfloat16 else 'float32'}", *ratios)


if __name__ == "__main__":
    main()
