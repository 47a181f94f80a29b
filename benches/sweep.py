"""Runs vkseq-bench over many recurrent shapes, and finds any that is slower than a larger one.

With --pytorch it times the same shapes there, and finds those on which vkseq loses.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

Shape = tuple[int, int, int]

HIDDEN = (32, 50, 100, 128, 200, 256, 333, 500, 512, 650, 1024, 1100, 2048)
BATCHES = (1, 3, 8, 20, 50, 64, 131, 256)
STEPS = (1, 2, 7, 333, 2000)
KINDS = ("lstm.fwd.f32", "lstm.fwd.f16", "gru.train.f32", "lstm.train.f16")
MOST_RATIO = 1.3
# Of PyTorch's speed.
LEAST_SHARE = {"f32": 0.97, "f16": 0.8}
PEER = Path(__file__).parent / "pytorch" / "rows.py"


def shapes() -> list[Shape]:
    """Every batch and hidden size at one length, and every length at a few of those."""
    grid = itertools.product(BATCHES, HIDDEN, [40])
    return [*grid, *itertools.product((1, 20), (50, 256), STEPS)]


def row(kind: str, shape: Shape) -> str:
    return "{}.b{}.h{}.t{}".format(kind, *shape)


def measure(command: list[str], rows: list[str]) -> dict[str, float]:
    """A row whose results are wrong has no time."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "times.json")
        subprocess.run([*command, "--json", str(report), "--rows", *rows], check=False)
        return dict(json.loads(report.read_text(encoding="utf-8"))["us"])


def count_cliffs(kinds: list[str], times: dict[str, float]) -> int:
    ratios = []
    for kind, small, large in itertools.product(kinds, shapes(), shapes()):
        pair = row(kind, small), row(kind, large)
        if all(a <= b for a, b in zip(small, large, strict=True)) and times.keys() >= set(pair):
            ratios.append((times[pair[0]] / times[pair[1]], *pair))
    ratios.sort(reverse=True)
    cliffs = [ratio for ratio in ratios if ratio[0] > MOST_RATIO]
    for ratio, smaller, larger in cliffs or ratios[:1]:
        print(f"{smaller} takes {ratio:.2f} times as long as {larger}")
    print(f"{len(cliffs)} pairs are over {MOST_RATIO}")
    return len(cliffs)


def count_losses(times: dict[str, float], peer: dict[str, float]) -> int:
    count = 0
    for precision, least in LEAST_SHARE.items():
        ratios = sorted(
            (peer[name] / own, name) for name, own in times.items() if precision in name
        )
        losses = [(ratio, name) for ratio, name in ratios if ratio < least]
        for ratio, name in losses:
            print(f"{name} runs at {ratio:.2f} of PyTorch's speed")
        if ratios:
            median = statistics.median(ratio for ratio, _ in ratios)
            worst = "{:.2f} ({})".format(*ratios[0])
            print(f"{precision}: median {median:.2f}, worst {worst}, {len(losses)} under {least}")
        count += len(losses)
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of vkseq-bench")
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--pytorch", action="store_true", help="also times PyTorch, with CUDA")
    arguments = parser.parse_args()
    rows = [row(kind, shape) for shape in shapes() for kind in arguments.kinds]
    times = measure([arguments.bench, "--jobs", str(4 * (os.cpu_count() or 1))], rows)
    print(f"{len(times)} of {len(rows)} rows are right")
    faults = len(rows) - len(times) + count_cliffs(arguments.kinds, times)
    if arguments.pytorch:
        faults += count_losses(times, measure([sys.executable, str(PEER)], rows))
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
