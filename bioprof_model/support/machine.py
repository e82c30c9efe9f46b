"""What this machine offers."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def has_cuda() -> bool:
    """Without a driver there is no need to import PyTorch, which takes seconds and half a gigabyte."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


GPU_PROBLEMS = {
    "uvm_not_loaded": "the module nvidia-uvm isn't loaded; run `nvidia-modprobe -u -c0` as root, and restart",
    "no_permission": "this user may not open /dev/nvidia*; add it to the group that owns them",
    "cuda_fails": "CUDA can't start; see `nvidia-smi`, and that the driver is new enough for this PyTorch",
}


def why_no_gpu(root: Path = Path("/")) -> str | None:
    """Ask when CUDA is wanted and not there. One of `GPU_PROBLEMS`, or None on a machine without NVIDIA's driver."""
    if not (root / "proc/driver/nvidia").exists() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not (root / "dev/nvidia-uvm").exists():
        return "uvm_not_loaded"
    is_allowed = all(os.access(root / "dev" / name, os.R_OK | os.W_OK) for name in ("nvidia-uvm", "nvidiactl"))
    return "cuda_fails" if is_allowed else "no_permission"


def reuse_freed_memory() -> None:
    """By default glibc hands each window's arrays back to the kernel, and mapping them anew is slow."""
    with suppress(AttributeError):  # other C libraries have no such setting
        for setting, size in ((_M_MMAP_THRESHOLD, 16 << 20), (_M_TRIM_THRESHOLD, 64 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


def all_cores() -> int:
    """Those that the system lets this process use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """As many of `all_cores` as OMP_NUM_THREADS allows."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(all_cores(), int(limit)) if limit.isdigit() and int(limit) else all_cores()
