"""How much memory there is, and how much of it this process holds."""

import os
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path


def memory_bytes() -> int:
    """The memory of this machine, or of the container if that has less."""
    memory = os.sysconf("SC_PHYS_PAGES") * PAGESIZE
    with suppress(OSError, ValueError):  # No such file, or "max".
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def held_bytes() -> int:
    """This process's resident memory that no file backs. Only Linux tells; elsewhere it is 0."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = file.read(256).split()
        return (int(resident) - int(shared)) * PAGESIZE
    return 0
