"""Decides when glibc's allocator gives freed memory back to the system. Elsewhere this does nothing.

Arrays of many sizes leave holes in the heap, which glibc keeps resident, so memory would grow with use. But
each page that is given back has to be faulted in again, so this is done only between pieces of work.
"""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -2, -3, -4, -8  # mallopt's parameters
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _TOP_PAD: 2**27, _MMAP_MAX: 0}
# The values that glibc's dynamic thresholds reach by themselves in a process that uses large arrays.
_USUAL = {_TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Let the threads that start from now on reuse each other's freed memory, unless the user has chosen.

    Otherwise each of XLA's threads keeps its own largest buffers. Only this heap keeps blocks of over 64 MB.
    """
    if (libc := _glibc()) and "MALLOC_ARENA_MAX" not in os.environ:
        libc.mallopt(_ARENA_MAX, 1)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep all freed memory, however large, until a `MemoryTrimmer` releases it or the end of the block."""
    if not (libc := _glibc()):
        yield
        return
    share_one_heap()
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


class MemoryTrimmer:
    """Called after each piece of work, it releases freed memory once the process grows by `slack` bytes."""

    def __init__(self, slack: int):
        self._slack = slack
        self._working_set: int | None = None  # resident bytes after the first piece of work since a release

    def __call__(self) -> None:
        if not (libc := _glibc()) or not (status := Path("/proc/self/statm")).exists():
            return
        resident = int(status.read_text().split()[1]) * mmap.PAGESIZE
        if self._working_set is None:
            self._working_set = resident
        elif resident > self._working_set + self._slack:
            libc.malloc_trim(0)
            self._working_set = None
