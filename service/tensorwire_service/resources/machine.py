"""What this process may use of the machine, inside a container too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

_ROOT = Path("/")


def default_data_dir() -> Path:
    return platformdirs.user_data_path("tensorwire", appauthor=False)


def usable_cpus(root: Path = _ROOT) -> int:
    """The CPUs that affinity allows, or fewer if a cgroup sets a quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for folder in _cgroup_folders(root, "cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory(root: Path = _ROOT) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroup_folders(root, "memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and each one above it, in version 1 or 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            inside = Path(group.lstrip("/"))
            yield from (mount / each for each in (inside, *inside.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The positive numbers in these files; `max` and -1 mean no limit."""
    words = [word for name in names for word in _text(folder / name).split()]
    return [int(word) for word in words if word.isdigit() and int(word)]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
