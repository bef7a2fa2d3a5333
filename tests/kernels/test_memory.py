import gc
import random
import weakref

import torch

import resnetkit as rk
from resnetkit.kernels import memory
from resnetkit.kernels.constants import constants


def test_live_maps_never_overlap_and_all_memory_comes_back(monkeypatch):
    monkeypatch.setattr(memory, "pool", pool := memory.Pool())
    monkeypatch.setattr(memory, "_SEGMENT", 1 << 21)
    chance, live = random.Random(0), {}
    for number in range(300):  # A view keeps its map's memory too.
        live[number] = memory.new_map(1, 8, 100, chance.randint(41, 900)).fill_(number)[0, ::3]
        if len(live) > 8:
            oldest = chance.choice(list(live))
            assert (live.pop(oldest) == oldest).all()
    assert len(pool.segments) < 30
    pool.trim()
    assert all((values == number).all() for number, values in live.items())
    live.clear()
    pool.trim()
    assert not pool.segments


def test_freed_memory_is_used_again():
    assert len({memory.new_map(2, 8, 100, 100).data_ptr() for _ in range(3)}) == 1


def test_a_frozen_model_frees_its_weights_at_once():
    gc.collect()
    gc.disable()
    try:
        before, frozen = len(constants), rk.freeze(rk.create("resnet8"))
        frozen(torch.randn(1, 3, 8, 8))
        assert len(constants) > before
        dead = weakref.ref(frozen)
        del frozen
        assert dead() is None and len(constants) == before
    finally:
        gc.enable()
