"""The formats of `torch.save`. The reference is `torch.load`, on files that these tests made."""

import argparse
import io
import os
import pickle
import struct
import tarfile
from collections import OrderedDict
from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.utils.serialization
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import resnetkit as rk
from resnetkit.inference.importing import pickles
from resnetkit.inference.importing.checkpoints import read_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
HEADER = (torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {})


class Call:
    """Pickles as a call of `function`, whose result is then given `state`."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


class Reference:
    def __init__(self, *parts):
        self.parts = parts


def pickled(*values, persistent_id=lambda value: value.parts if isinstance(value, Reference) else None):
    file = io.BytesIO()
    for value in values:
        pickler = pickle.Pickler(file, 2)
        pickler.persistent_id = persistent_id
        pickler.dump(value)
    return file.getvalue()


def as_stream(content):
    file = io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=False)
    return file.getvalue()


def as_zip(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def as_tar(content, **replaced):
    """PyTorch 0.1's format, for float32. Each tensor lies in a view that starts one number in."""
    found = []

    def number(value):
        if isinstance(value, torch.Tensor):
            found.append(value.contiguous())
            return str(len(found) - 1)

    main, count = pickled(content, persistent_id=number), len(found)
    storages = tensors = pickled(count)
    for key, tensor in enumerate(found):
        storages += pickled((count + key, "cuda:0", torch.FloatStorage))
        storages += struct.pack("<qf", tensor.numel() + 1, 7.0) + tensor.numpy().tobytes()
        tensors += pickled((key, 2 * count + key, torch.FloatTensor))
        tensors += struct.pack(f"<{2 * tensor.ndim + 2}q", tensor.ndim, *tensor.shape, *tensor.stride(), 0)
    storages += pickled([(2 * count + key, count + key, 1, one.numel()) for key, one in enumerate(found)])
    parts = {"sys_info": pickled({}), "pickle": main, "tensors": tensors, "storages": storages} | replaced
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in parts.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def one_tensor(size, keys=("0",), maker=None):
    """A stream whose storage holds 1 and 2."""
    parts = Reference("storage", torch.FloatStorage, "0", "cuda:3", 2, None), 0, (size,), (1,)
    tensor = maker(parts) if maker else Call(torch._utils._rebuild_tensor, *parts)
    return pickled(*HEADER, {"w": tensor}, list(keys)) + struct.pack("<qff", 2, 1, 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("legacy") / "old.pth"


def read(path, data):
    path.write_bytes(data)
    return read_checkpoint(path).tensors


@given(
    st.sampled_from(list(pickles._DTYPES.values())),
    st.lists(st.integers(0, 4), max_size=4),
    st.randoms(use_true_random=False),
)
def test_tensors_of_any_type_and_layout_come_back(path, dtype, shape, random):
    whole = torch.tensor(random.choices(range(100), k=2 * int(np.prod(shape)))).to(dtype).view(2, *shape)
    order = random.sample(range(len(shape)), len(shape))
    tensors = {"all": whole, "part": whole[1].permute(order), "p": torch.nn.Parameter(whole[0].float())}
    for save in (as_stream, as_zip):
        assert_close(read(path, save(tensors)), tensors, rtol=0, atol=0)


def test_a_training_scripts_checkpoint_imports(path, tmp_path):
    network = rk.create("resnet8")
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.9)
    content = {
        "state_dict": torch.nn.DataParallel(network).state_dict(),
        "optimizer": optimiser.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimiser, [3]).state_dict(),
        "args": argparse.Namespace(device=torch.device("cpu"), dtype=torch.float16, skip={1}),
        "best": np.float64(0.9),
    }
    path.write_bytes(as_stream(content))
    imported = rk.import_checkpoint(path, tmp_path / "out").classifier.network
    assert_close(imported.state_dict(), network.cpu().state_dict())


def test_the_tar_format_is_read_as_pytorch_reads_it(path):
    weight, bias = torch.randn(4, 3, 2, 2), torch.randn(4)
    parameter = Call(torch.nn.Parameter, state=(weight, None, None, True, False))
    ours = read(path, as_tar(OrderedDict(weight=parameter, bias=bias)))
    assert_close(ours, {"weight": weight, "bias": bias})
    assert_close(ours, dict(torch.load(path, "cpu", weights_only=False)))


@pytest.mark.parametrize("maker", [None, lambda parts: Call(torch.FloatTensor, state=parts)])
def test_the_oldest_tensors_from_a_gpu_are_read(path, maker):
    assert read(path, one_tensor(2, maker=maker))["w"].tolist() == [1, 2]


@pytest.mark.parametrize("place", [*range(5), "pickle", "tensors", "storages"])
def test_no_code_runs_from_any_of_a_files_pickles(path, tmp_path, place):
    call = Call(os.mkdir, str(tmp_path / "ran"))
    if isinstance(place, int):
        data = pickled(*[*HEADER, {}][:place], call)
    else:
        data = as_tar({}, **{place: pickled(call)})
    with suppress(rk.UserError):
        read(path, data)
    assert not (tmp_path / "ran").exists()
    with suppress(Exception):
        torch.load(path, weights_only=False)
    assert (tmp_path / "ran").exists(), "The file was harmless, so this test shows nothing."


def test_nothing_is_imported_or_called_in_a_zip_file(path, tmp_path):
    inner = pickled(Call(os.mkdir, str(tmp_path / "ran")))
    calls = [
        Call(pickle.loads, inner),
        Call(__import__, "no_such_module"),
        Call(os.mkdir, str(tmp_path / "ran")),
    ]
    assert list(read(path, as_zip({"w": torch.ones(2), "calls": calls}))) == ["w"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [as_stream, as_zip])
def test_a_whole_module_gives_its_state_dict(path, save):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Sequential(torch.nn.BatchNorm2d(2)))
    assert_close(read(path, save(module)), dict(module.state_dict()))


def test_a_flipped_bit_is_noticed_unless_the_file_has_no_checksums(path):
    weights = {"w": torch.full((64,), 1.5)}
    number = struct.pack("<f", 1.5)
    with pytest.raises(rk.UserError, match="damaged"):
        read(path, as_zip(weights).replace(number, bytes(4), 1))
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert_close(read(path, as_zip(weights)), weights)


def test_a_small_file_cannot_claim_a_huge_tensor(path):
    with pytest.raises(rk.UserError, match="damaged"):
        read(path, as_zip({"w": torch.ones(1).expand(2**20, 2**20)}))


@pytest.mark.parametrize("name", ["argparse\nNamespace", "torch\nFloatTensor", "collections\nOrderedDict"])
def test_a_file_cannot_alter_a_class(path, name):
    state = pickled((None, {"altered": True}))[2:-1]
    with pytest.raises(rk.UserError, match="damaged"):
        read(path, pickled(*HEADER) + f"c{name}\n".encode() + state + b"b." + pickled([]))
    assert not any(hasattr(kind, "altered") for kind in [argparse.Namespace, *vars(pickles).values()])


@pytest.mark.parametrize("data", [one_tensor(3), one_tensor(2, keys=())], ids=["beyond", "unfilled"])
def test_numbers_that_the_file_lacks_are_not_made_up(path, data):
    with pytest.raises(rk.UserError, match="damaged"):
        read(path, data)


def test_a_file_that_is_cut_anywhere_is_refused(path):
    data = as_stream({"w": torch.ones(3)})
    for length in range(len(data)):
        with pytest.raises(rk.UserError):
            read(path, data[:length])
