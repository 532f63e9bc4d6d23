"""Sends a preloaded topic's batches to another topic, at a steady rate.

Making and compressing the records meanwhile would take one of the two cores from the worker.
"""

import heapq
import struct
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bench.topic import PARTITIONS
from stack.wire import Wire

# A batch's first offset, the length of what follows that, and its last record's distance.
_HEADER = struct.Struct(">qi11xi")
_BEFORE_LENGTH_COUNTS = 12


def number(partition: int, offset: int) -> int:
    """Records are dealt to the partitions in turn, so this is a record's place among them all."""
    return offset * PARTITIONS + partition


def send(logs: Path, source: str, bootstrap_servers: str, topic: str, rate: int) -> float:
    """Each batch goes when its last record is due. Returns the time of the start."""
    partitions = (_batches(logs / f"{source}-{index}", index) for index in range(PARTITIONS))
    start = time.time()
    with closing(Wire(bootstrap_servers)) as wire:
        for last, partition, batch in heapq.merge(*partitions):
            time.sleep(max(start + last / rate - time.time(), 0))
            wire.produce(topic, partition, batch)
    return start


def _batches(log: Path, partition: int) -> Iterator[tuple[int, int, bytes]]:
    for segment in sorted(log.glob("*.log")):
        with segment.open("rb") as file:
            while header := file.read(_HEADER.size):
                first, length, distance = _HEADER.unpack(header)
                rest = file.read(_BEFORE_LENGTH_COUNTS + length - _HEADER.size)
                yield number(partition, first + distance), partition, header + rest
