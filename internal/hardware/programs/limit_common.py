"""The course of every limit_ program: work, fill the GPU, wait to be measured, free it, work again."""

import argparse
import json
import pathlib
import time

CHUNK = 32 << 20


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser()
    result.add_argument("--ready", type=pathlib.Path, help="create this once the GPU is full")
    result.add_argument("--until", type=pathlib.Path, help="keep it full until this exists")
    result.add_argument("--give-up", action="store_true", help="die of the out-of-memory error")
    return result


def run(args, total, work, allocate, is_out_of_memory) -> None:
    """work returns a loss, which must fall; allocate takes CHUNK bytes."""
    first = work()
    kept = []
    try:
        while len(kept) * CHUNK < 2 * total:
            kept.append(allocate())
        raise SystemExit("twice the GPU's size was granted")
    except Exception as error:
        if args.give_up or not is_out_of_memory(error):
            raise
    filled = len(kept) * CHUNK
    if args.ready:
        args.ready.touch()
    while args.until and not args.until.exists():
        time.sleep(0.02)
    kept.clear()
    allocate()
    for _ in range(50):
        last = work()
    print(json.dumps({"first_loss": first, "last_loss": last, "total": total, "filled": filled}))
