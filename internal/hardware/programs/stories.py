"""Does one of the things that people find hard to read in nvidia-smi. The argument names one."""

import multiprocessing
import os
import pathlib
import signal
import sys
import time

import torch
from common import GIB, MIB, await_file

# vramrun judges a run at its end only if it has lasted ten seconds.
SECONDS = 11
# A trend takes ten process lists, and on a slow or busy machine vramrun asks for only one in two seconds.
GROWTH_SECONDS = 30


def fill(size: int) -> torch.Tensor:
    tensor = torch.ones(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return tensor


def empty_and_wait() -> None:
    tensor = fill(2 * GIB)
    time.sleep(2)
    del tensor
    torch.cuda.empty_cache()
    time.sleep(SECONDS)


def contexts() -> None:
    workers = [multiprocessing.get_context("spawn").Process(target=empty_and_wait) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def idle() -> None:
    fill(2 * GIB)  # The tensor goes at once, and the cache keeps its memory.
    time.sleep(SECONDS)


def work(growth: int = 0, seconds: int = SECONDS) -> None:
    """Keeps the GPU busy, and keeps this many more bytes a second."""
    kept = [fill(4 * GIB)]
    began = time.monotonic()
    while (age := time.monotonic() - began) < seconds:
        kept[0].add_(1)
        torch.cuda.synchronize()
        if len(kept) * 16 * MIB < age * growth:
            kept.append(fill(16 * MIB))


def growth() -> None:
    work(80 * MIB, GROWTH_SECONDS)
    os._exit(0)  # A sample taken while Python frees it piece by piece would end the trend.


def leak() -> None:
    fill(2 * GIB)
    time.sleep(2)
    loader = os.fork()
    if loader == 0:
        await_file("done")
        os._exit(0)
    pathlib.Path("loader.pid").write_text(str(loader))
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    {"contexts": contexts, "idle": idle, "work": work, "growth": growth, "leak": leak}[sys.argv[1]]()
