"""Trains a small MLP on the GPU, and prints its result as JSON."""

import argparse
import json
import pathlib
import time

import torch

MIB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200, help="train at least this many steps")
    parser.add_argument("--ballast", type=int, default=0, help="MiB to hold throughout")
    parser.add_argument("--grow", type=int, default=0, help="MiB to add at each step, and keep")
    parser.add_argument("--ready", type=pathlib.Path, help="create this once warmed up")
    parser.add_argument("--until", type=pathlib.Path, help="go on until this exists")
    parser.add_argument("--begin", type=pathlib.Path, help="once warmed up, wait until this exists")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(1000, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs = torch.randn(2560, 1000).cuda()
    labels = inputs[:, :10].argmax(dim=1)
    kept = [torch.empty(args.ballast * MIB, dtype=torch.uint8, device="cuda")]

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    first = step()
    if args.ready:
        args.ready.touch()
    while args.begin and not args.begin.exists():
        time.sleep(0.005)
    steps, last, began = 0, first, time.monotonic()
    while steps < args.steps or (args.until and not args.until.exists()):
        loss = step()
        steps += 1
        if steps == args.steps:
            last = loss
        if args.grow:
            kept.append(torch.empty(args.grow * MIB, dtype=torch.uint8, device="cuda"))
            time.sleep(0.05)
    rate = steps / (time.monotonic() - began)
    print(json.dumps({"first_loss": first, "last_loss": last, "steps_per_second": rate}))


main()
