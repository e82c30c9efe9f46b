"""From labelled audio to a bundle and its reports."""

from typing import TypeVar

from threadpoolctl import threadpool_limits

SEED = 26

Function = TypeVar("Function")


def one_thread(function: Function) -> Function:
    """BLAS rounds differently with each number of threads, and a seed must give one bundle."""
    return threadpool_limits.wrap(1, "blas")(function)
