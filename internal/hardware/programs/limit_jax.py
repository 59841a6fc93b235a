"""Fits a line with JAX, before and after it fills the GPU."""

import ctypes

import jax
import jax.numpy as jnp
import limit_common

inputs = jax.device_put(jnp.linspace(-1, 1, 4096), jax.devices("gpu")[0])
loss_and_slope = jax.jit(jax.value_and_grad(lambda weight: jnp.mean((weight * inputs - 3 * inputs) ** 2)))
weight = 0.0


def work() -> float:
    global weight
    loss, slope = loss_and_slope(weight)
    weight -= 0.1 * float(slope)
    return float(loss)


# JAX tells only of its own share.
total = ctypes.c_size_t()
ctypes.CDLL("libcuda.so.1").cuDeviceTotalMem_v2(ctypes.byref(total), 0)

limit_common.run(
    limit_common.parser().parse_args(),
    total.value,
    work,
    lambda: jnp.zeros(limit_common.CHUNK, jnp.uint8).block_until_ready(),
    lambda error: "RESOURCE_EXHAUSTED" in str(error),
)
