"""All that the GPU runtime asks of CUDA. Tests without a GPU put the CPU in its place."""

from collections.abc import Callable, Sequence

import torch

from bioprof_model.audio import WINDOW_SAMPLES

Forward = Callable[[torch.Tensor], Sequence[torch.Tensor]]


class Gpu:
    device = "cuda"

    def __init__(self) -> None:
        self._copies = torch.cuda.Stream()

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Host memory that can be uploaded without waiting."""
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def upload(self, buffer: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._copies):  # beside the batch before, which is still being computed
            uploaded = buffer.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded

    def capture(self, function: Forward, size: int) -> Forward:
        """`function`, for up to `size` windows, launched with a single call. Its results come to the host."""
        given = torch.zeros(size, WINDOW_SAMPLES, device="cuda")
        function(given)  # plans and constants are made outside the capture
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = function(given)

        def replay(audio: torch.Tensor) -> list[torch.Tensor]:
            given[: len(audio)] = audio  # rows are independent, so those left from an earlier batch do no harm
            graph.replay()
            return [output[: len(audio)].to("cpu", non_blocking=True) for output in outputs]

        return replay

    def mark(self) -> Callable[[], None]:
        """A function that waits for all that has been launched so far."""
        finished = torch.cuda.Event(blocking=True)
        finished.record()
        return finished.synchronize

    def release(self, captured: dict[int, Forward]) -> None:
        """Forget these, once they have finished, and give their memory back."""
        torch.cuda.synchronize()
        captured.clear()
        torch.cuda.empty_cache()
