"""CUDA graphs. A small network's kernels take less time to run than Python takes to launch them."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import torch
from torch import Tensor

from resnetkit.support.progress import without_collecting


@cache
def _stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """The same few streams for all, since cuBLAS keeps a workspace for each for ever."""
    return torch.cuda.Stream(device)


class Replayed:
    """Records a function once for each shape of its arguments, and from then on replays it in one launch.

    Its Python runs only twice for a shape, so it must launch the same kernels every time, and never wait.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = _stream(device, 0)
        self._pool = torch.cuda.graph_pool_handle()  # graphs run one at a time, so they share their memory
        self._calls: dict[tuple, Callable[..., Tensor]] = {}

    def __call__(self, work: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes in self._calls:
            return self._calls[shapes](*arguments)
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = work(*arguments)  # libraries set themselves up now, which cannot be recorded
            self._calls[shapes] = self._record(work, [argument.clone() for argument in arguments])
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def _record(self, work: Callable[..., Tensor], places: list[Tensor]) -> Callable[..., Tensor]:
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()  # the graph needs as much again, and cannot free any while it records
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the GPU. Collecting an older graph would spoil the recording.
        with without_collecting():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work(*places)
            finally:
                graph.capture_end()
        return partial(_replay, graph, places, result)


def _replay(graph: torch.cuda.CUDAGraph, places: list[Tensor], result: Tensor, *arguments: Tensor) -> Tensor:
    for place, argument in zip(places, arguments, strict=True):
        place.copy_(argument)
    graph.replay()
    return result.clone()


def side_by_side(device: torch.device, jobs: Iterable[Callable[[], None]]) -> None:
    """Do jobs that write no tensor in common. In a graph they overlap, since none fills the GPU alone."""
    if device.type != "cuda" or torch.cuda.current_stream(device) != _stream(device, 0):
        for job in jobs:
            job()
        return
    main, streams = torch.cuda.current_stream(device), []
    for number, job in enumerate(jobs):
        streams.append(_stream(device, 1 + number % 8))
        streams[-1].wait_stream(main)
        with torch.cuda.stream(streams[-1]):
            job()
    for stream in streams:
        main.wait_stream(stream)
