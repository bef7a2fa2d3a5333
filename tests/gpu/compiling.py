"""Compiles the fused kernels for an A100, which takes no GPU, and prints their names. None of them is run."""

from functools import partialmethod
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import resnetkit as rk
from resnetkit.gpu.fusing import Fused


def compile_only(kernel, run, *arguments, **options):
    compiled = run(kernel, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    print(compiled.name)


if __name__ == "__main__":
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 80, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    triton.JITFunction.run = partialmethod(compile_only, triton.JITFunction.run)
    network = Fused(rk.create("resnet-quick", widths=(16,), layers=(1,)))
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(torch.randn(2, 3, 8, 8))
    logits.sum().backward()
