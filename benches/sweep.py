"""Runs vkseq-bench over many recurrent shapes, and finds any that is slower than a larger one."""

import argparse
import itertools
import json
import os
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


def shapes() -> list[Shape]:
    """Every batch and hidden size at one length, and every length at a few of those."""
    grid = itertools.product(BATCHES, HIDDEN, [40])
    return [*grid, *itertools.product((1, 20), (50, 256), STEPS)]


def row(kind: str, shape: Shape) -> str:
    return "{}.b{}.h{}.t{}".format(kind, *shape)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of vkseq-bench")
    parser.add_argument("kinds", nargs="*", default=KINDS)
    arguments = parser.parse_args()
    rows = [row(kind, shape) for shape in shapes() for kind in arguments.kinds]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "times.json")
        jobs = str(4 * (os.cpu_count() or 1))
        command = [arguments.bench, "--jobs", jobs, "--json", str(report), "--rows", *rows]
        status = subprocess.run(command, check=False).returncode
        times = json.loads(report.read_text(encoding="utf-8"))["us"]

    ratios = []
    for kind, small, large in itertools.product(arguments.kinds, shapes(), shapes()):
        pair = row(kind, small), row(kind, large)
        if all(a <= b for a, b in zip(small, large, strict=True)) and times.keys() >= set(pair):
            ratios.append((times[pair[0]] / times[pair[1]], *pair))
    ratios.sort(reverse=True)
    cliffs = [ratio for ratio in ratios if ratio[0] > MOST_RATIO]
    for ratio, smaller, larger in cliffs or ratios[:1]:
        print(f"{smaller} takes {ratio:.2f} times as long as {larger}")
    print(f"{len(times)} of {len(rows)} rows are right; {len(cliffs)} pairs are over {MOST_RATIO}")
    return status or int(bool(cliffs))


if __name__ == "__main__":
    sys.exit(main())
