"""Fits a line with CuPy, before and after it fills the GPU."""

import cupy
import limit_common

inputs = cupy.linspace(-1, 1, 4096)
weight = cupy.zeros(())


def work() -> float:
    error = weight * inputs - 3 * inputs
    weight[...] -= 0.2 * (error * inputs).mean()
    return float((error**2).mean())


limit_common.run(
    limit_common.parser().parse_args(),
    cupy.cuda.runtime.memGetInfo()[1],
    work,
    lambda: cupy.empty(limit_common.CHUNK, cupy.uint8),
    lambda error: isinstance(error, cupy.cuda.memory.OutOfMemoryError),
)
