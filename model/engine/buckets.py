"""The few sizes that arrays are padded to, so that a new length rarely compiles."""

from collections.abc import Sequence

import numpy as np

ROW_COUNTS = (1, 2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 192, 256)
MAX_ROWS = ROW_COUNTS[-1]


def bucket(count: int, sizes: Sequence[int] = ROW_COUNTS) -> int:
    return next(size for size in sizes if size >= count)


def padded(values: Sequence[float], dtype: type = np.int32) -> np.ndarray:
    array: np.ndarray = np.zeros(bucket(len(values)), dtype)
    array[: len(values)] = values
    return array
