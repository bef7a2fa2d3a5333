"""The processor's vector width and registers, which set every block size."""

import os

from llvmlite import binding
from numba import config

FEATURES = {
    feature[1:]
    for feature in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten()).split(",")
    if feature.startswith("+")
}

# Floats in a vector. Arm's 32 registers of 4 floats work in pairs, like AVX2's 16 of 8.
# LLVM maps any width onto any processor, so `RESNETKIT_LANES` tests both widths on one machine.
LANES = int(os.environ.get("RESNETKIT_LANES") or (16 if "avx512f" in FEATURES else 8))

# The matrix kernel keeps ROWS x PANEL sums in registers, beside two vectors of B and one of A:
# 15 of AVX2's 16 registers. With AVX-512 the limit is the integer registers that address A's rows.
PANEL = 2 * LANES
ROWS = 8 if LANES == 16 else 6

# A depthwise layer keeps this many sums in registers: enough that none waits for its last multiplication.
ABREAST = 8

# x86-64 multiplies pairs of int16 and adds both products in one instruction. VNNI adds to the sum too.
HAS_INT16 = "avx2" in FEATURES
_VNNI = bool({"avx512vnni", "avxvnni"} & FEATURES)
# Its rate over float32's. AMD's cores before Zen 3, which brought VAES, have half the integer multipliers.
_EARLY_AMD = "sse4a" in FEATURES and "vaes" not in FEATURES
INT16_GAIN = 1.0 if not HAS_INT16 or _EARLY_AMD else 2.0 if _VNNI else 1.6

# Floats that fit a core's second-level cache: 512 KiB, and 1 MiB on processors with AVX-512.
CACHE = LANES * 16 * 1024

# Floats in a run along one row of a map. Six rows of them fit the first-level cache.
RUN = 1024

# Floats in a cache line. A stride with an odd number of lines spreads rows over all cache sets.
LINE = 16


def round_up(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple
