import platform
from pathlib import Path

import pytest

from needle.model.engine.allocator import MemoryTrimmer, keeping_freed_memory


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is managed")
def test_freed_memory_is_kept_until_the_process_outgrows_its_slack():
    with keeping_freed_memory():
        pass  # leaving the block releases what earlier tests have freed
    with keeping_freed_memory():
        patient, strict = MemoryTrimmer(slack=2**40), MemoryTrimmer(slack=2**20)
        patient(), strict()
        blocks = [b"x" * 2**20 for _ in range(256)]
        full = resident_pages()
        del blocks
        patient()
        kept = resident_pages()
        strict()
        assert kept - resident_pages() > 10 * abs(full - kept)
