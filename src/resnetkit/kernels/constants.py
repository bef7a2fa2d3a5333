"""Tensors that will never change again, so that what is made of them can be kept."""

import itertools
import weakref
from typing import NamedTuple

from torch import Tensor

from resnetkit.kernels.convolution import pack_weights
from resnetkit.kernels.planning import Plan


class Constant(NamedTuple):
    number: int  # unlike an address or an `id`, never used again
    packed: dict[tuple, Tensor]  # a convolution's weights, for each scheme that has been used

    def packed_for(self, plan: Plan, weight: Tensor) -> Tensor:
        """`weight` holds this constant's values, perhaps in another shape."""
        key = plan.filters.winograd, plan.layout.int16, weight.shape, *plan.tables[0].tolist()
        if key not in self.packed:  # Jobs hold its address, so no thread may replace another's.
            self.packed.setdefault(key, pack_weights(plan, weight))
        return self.packed[key]


constants: dict[int, Constant] = {}  # by the tensor's `id`, for as long as it lives
_numbers = itertools.count(1)


def declare_constant(tensor: Tensor) -> None:
    constants[id(tensor)] = Constant(next(_numbers), {})
    weakref.finalize(tensor, constants.pop, id(tensor), None)
