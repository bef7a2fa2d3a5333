"""A simulated device. It computes on the CPU but, like a GPU, refuses NumPy and tensors from the host.

Importing this registers the device with PyTorch for good, so only a process of its own may do that.
"""

import sys
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.simulated.manual_seed = lambda seed: None
torch.simulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("simulated", 0)
aten = torch.ops.aten
TAKE_HOST_TENSORS = aten.copy_.default, aten.index.Tensor, aten.index_put_.default


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.on_host = values
        return tensor

    def untyped_storage(self):
        return self.on_host.untyped_storage()

    def tolist(self):
        return self.on_host.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


def run(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there, target = any(isinstance(tensor, OnDevice) for tensor in tensors), kwargs.get("device")
    arrives = there if target is None else target.type == DEVICE.type
    if not there and not arrives:
        return operator(*args, **kwargs)
    if there and operator not in TAKE_HOST_TENSORS and any(t.is_cpu and t.ndim for t in tensors):
        raise AssertionError(f"{operator} was given tensors on two devices")
    if kwargs.get("non_blocking"):
        raise AssertionError("A copy that does not wait may read freed memory")
    plain, options = tree_map_only(OnDevice, lambda tensor: tensor.on_host, (args, kwargs))
    result = operator(*plain, **options | ({"device": torch.device("cpu")} if target else {}))
    if operator is aten.copy_.default:
        return args[0]
    if not arrives or result is None:
        return result
    return return_and_correct_aliasing(operator, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """`torch.tensor` goes past the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def as_the_gpu():
    """A block in which every device but "cpu" is the simulated one."""

    def choose(name="auto", *rest):
        return torch.device("cpu") if name == "cpu" else DEVICE

    assert "resnetkit.api.loading" not in sys.modules
    torch.__future__.set_swap_module_params_on_conversion(True)
    with mock.patch("resnetkit.training.devices.choose_device", choose), Constructors(), Operators():
        yield
