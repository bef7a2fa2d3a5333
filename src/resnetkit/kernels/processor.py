"""The processor's vector width and registers, which set every block size."""

import os

from llvmlite import binding
from numba import config


def _lanes() -> int:
    """Floats in a vector. Arm's 32 registers of 4 floats work in pairs, like AVX2's 16 of 8."""
    features = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features.split(",") else 8


# LLVM maps any width onto any processor, so `RESNETKIT_LANES` tests both widths on one machine.
LANES = int(os.environ.get("RESNETKIT_LANES") or _lanes())

# The matrix kernel keeps ROWS x PANEL sums in registers, beside two vectors of B and one of A:
# 15 of AVX2's 16 registers. With AVX-512 the limit is the integer registers that address A's rows.
PANEL = 2 * LANES
ROWS = 8 if LANES == 16 else 6

# Floats that fit a core's second-level cache: 512 KiB, and 1 MiB on processors with AVX-512.
CACHE = LANES * 16 * 1024

# Floats in a run along one row of a map. Six rows of them fit the first-level cache.
RUN = 1024

# Floats in a cache line. A stride with an odd number of lines spreads rows over all cache sets.
LINE = 16


def round_up(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple
