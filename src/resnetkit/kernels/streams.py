"""Prefetching: the memory that a thread will need next, fetched piece by piece while it multiplies.

A thread's streams are a table in its scratch memory. Each matrix product takes the next piece of one.
"""

from resnetkit.kernels.launch import helper
from resnetkit.kernels.matmul import Span
from resnetkit.kernels.simd import integers

MOST_STREAMS = 8
# The table is int64: the number of streams, whose turn it is, and then each one's address and floats.
TABLE_FLOATS = 2 * (2 + 2 * MOST_STREAMS)


@helper
def clear_streams(table: int) -> None:
    integers(table)[0] = integers(table)[1] = 0


@helper
def add_stream(table: int, start: int, floats: int) -> None:
    streams = integers(table)
    streams[0] += 1
    streams[2 * streams[0]], streams[2 * streams[0] + 1] = start, floats


@helper
def cut_streams(table: int, products: int) -> None:
    """Size the pieces so that the streams end with the last of these products."""
    streams = integers(table)
    for n in range(streams[0]):
        turns = max((products - n + streams[0] - 1) // streams[0], 1)
        streams[2 * n + 3] = (streams[2 * n + 3] + turns - 1) // turns


@helper
def next_piece(table: int) -> Span:
    streams = integers(table)
    if streams[0] == 0:
        return Span(0, 0)
    turn = streams[1] = streams[1] + 1 if streams[1] < streams[0] else 1
    start, floats = streams[2 * turn], streams[2 * turn + 1]
    streams[2 * turn] = start + floats
    return Span(start, floats)
