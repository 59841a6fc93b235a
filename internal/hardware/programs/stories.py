"""Does one of the things that people find hard to read in nvidia-smi."""

import multiprocessing
import os
import pathlib
import signal
import sys
import time

import torch

GIB = 1 << 30


def fill(gib: int, device: str = "cuda") -> torch.Tensor:
    tensor = torch.ones(gib * GIB, dtype=torch.uint8, device=device)
    torch.cuda.synchronize(device)
    return tensor


def empty_and_wait() -> None:
    time.sleep(1)
    tensor = fill(2)
    time.sleep(2)
    del tensor
    torch.cuda.empty_cache()
    time.sleep(20)


def contexts() -> None:
    workers = [multiprocessing.get_context("spawn").Process(target=empty_and_wait) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def idle() -> None:
    model = torch.nn.Linear(16384, 32768).cuda()
    model.cpu()
    del model
    time.sleep(120)


def unused() -> None:
    kept = fill(8, "cuda:0")
    while True:
        kept.add_(1)
        torch.cuda.synchronize()


def leak() -> None:
    kept = fill(2)
    time.sleep(2)
    loader = os.fork()
    if loader == 0:
        time.sleep(120)
        os._exit(0)
    pathlib.Path("loader.pid").write_text(str(loader))
    print(kept.numel(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    {"contexts": contexts, "idle": idle, "unused": unused, "leak": leak}[sys.argv[1]]()
