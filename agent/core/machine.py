"""What this process may use of the machine, and its tie to the process that started it."""

import ctypes
import os
import platform
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from agent.core.errors import UserError

_CGROUPS = Path("/sys/fs/cgroup")
_ALWAYS_FREE = 2**28  # bytes. Less is never refused, since the free RAM is only an estimate


def usable_cores() -> int:
    from joblib import cpu_count  # knows affinity masks and container quotas

    return int(cpu_count(only_physical_cores=True))


def usable_ram() -> int:
    """Bytes that this process can still take: the machine's free RAM or a limit, if lower."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        room += [limit - used.rss for limit in cgroup_limits(Path("/proc/self/cgroup"), _CGROUPS)]
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
    return max(min(room), 0)


def require_ram(need: int, what: str, to_lower: str) -> None:
    """Refuse `what` if it needs more bytes than are free, and name the keys to lower."""
    if need > _ALWAYS_FREE and need > (room := usable_ram()):
        raise UserError(
            f"{what} needs about {format_bytes(need)} of RAM, and {format_bytes(room)} is free. "
            f"Lower {to_lower}."
        )


def cgroup_limits(membership: Path, root: Path) -> list[int]:
    """The memory limits of a container or cluster job, on its own group and those above."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int((root / file).read_text()))
    return limits


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. Otherwise every update faults its activations in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def when_orphaned(action: Callable[[], None]) -> None:
    """Call `action` from a background thread once this process's parent is gone."""
    parent = psutil.Process().parent()
    if parent and sys.platform == "win32" and sys.prefix != sys.base_prefix:
        parent = parent.parent()  # a venv's python.exe only relays to the real one

    def watch() -> None:
        # Elsewhere an orphan gets a new parent, but on Windows it keeps the dead one's id.
        while parent and (parent.is_running() if os.name == "nt" else os.getppid() == parent.pid):
            time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
