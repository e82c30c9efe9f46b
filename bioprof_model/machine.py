"""What this machine offers."""

import ctypes
import os


def has_cuda() -> bool:
    """Without a driver there is no need to import PyTorch, which takes seconds and half a gigabyte."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def cores() -> int:
    """The cores that this process may use, or as many as OMP_NUM_THREADS allows."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit)) if limit.isdigit() and int(limit) else usable
