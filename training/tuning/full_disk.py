"""Report a full disk in one line, whichever library was writing."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from needle.errors import TrainingError

_CAUSES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def reporting_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        # safetensors gives the system's error only in its message.
        if not (cause := next((cause for cause in _CAUSES if cause in str(error)), None)):
            raise
        raise TrainingError(
            f"cannot write to {folder}: {cause.lower()}. Make room, and repeat the command to go on from "
            "the last checkpoint"
        ) from None
