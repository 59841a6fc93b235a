"""Trains on the CPU with loader workers while it holds GPU memory, and saves a checkpoint after TERM.

It runs alone, under torchrun, or with --spawn as two ranks of torch.multiprocessing.
"""

import ctypes
import itertools
import os
import pathlib
import signal
import sys
import threading
import time

import torch

# The loader must outlive TERM by this many batches, which is more than it has fetched ahead.
LAST_STEPS = 10


def take_gpu_memory() -> None:
    cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    if (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(1 << 30))
    ):
        raise SystemExit("no GPU memory")


def train(rank: int, ranks: int, rendezvous: str) -> None:
    asked = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked.set())
    take_gpu_memory()
    torch.distributed.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.randn(4096, 8)), num_workers=2, multiprocessing_context="fork"
    )

    steps_left = LAST_STEPS
    for step, (batch,) in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if rank == 0:
            print("step", step)
        pathlib.Path(f"training{rank}").touch()
        time.sleep(0.05)
        all_asked = torch.tensor(int(asked.is_set()))
        torch.distributed.all_reduce(all_asked, torch.distributed.ReduceOp.MIN)
        if not (steps_left := steps_left - int(all_asked)):
            break

    if rank == 0:
        torch.save({"model": model.state_dict(), "step": step}, "checkpoint.pt")
        pathlib.Path("saved").write_text(f"step {torch.load('checkpoint.pt')['step']}")
    torch.distributed.barrier()
    os._exit(0)  # Without a flush, so that the log has only what was written as it was printed.


if __name__ == "__main__":
    by_file = pathlib.Path("rendezvous").absolute().as_uri()
    if "--spawn" in sys.argv:
        torch.multiprocessing.spawn(train, (2, by_file), nprocs=2)
    elif "RANK" in os.environ:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), "env://")
    else:
        train(0, 1, by_file)
