"""Choosing the runtime. Each is imported only if it is chosen."""

from bioprof_model.encoders.base import Encoder
from bioprof_model.errors import BioprofError
from bioprof_model.runtimes.base import Device, Precision, Runtime
from bioprof_model.support.arrays import Floats
from bioprof_model.support.machine import cores, has_cuda, reuse_freed_memory


def open_runtime(
    encoder: Encoder,
    device: Device = "auto",
    precision: Precision = "auto",
    ranges: Floats | None = None,
    workers: int | None = None,
) -> Runtime:
    """The fastest runtime that agrees with float32. With activation `ranges`, a CPU may use 8 bits.

    A CPU hears a window on each of its cores at once, or on `workers` of them.
    """
    reuse_freed_memory()
    if device != "cpu" and encoder.runs_on_cuda and has_cuda():
        from bioprof_model.runtimes.cuda import CudaRuntime, Gpu

        return CudaRuntime(encoder, precision, Gpu())
    if device == "cuda":
        reason = (
            "no CUDA device is usable (see `nvidia-smi`)"
            if encoder.runs_on_cuda
            else f"{encoder.title} runs on the CPU"
        )
        raise BioprofError(f"{reason}; leave the device at auto")
    from bioprof_model.runtimes.cpu import CpuRuntime

    return CpuRuntime(encoder, precision, ranges, min(cores(), workers or cores()))
