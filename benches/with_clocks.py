"""Runs a benchmark, and adds an NVIDIA GPU's clocks to each line that it prints.

A benchmark prints a row as soon as it has timed it, so these are the clocks that the row ran at.
"""

import argparse
import subprocess
import sys
import threading
from collections import deque

QUERY = ("nvidia-smi", "--query-gpu=clocks.sm,clocks.mem", "--format=csv,noheader", "--loop-ms=50")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="0", help="its index for nvidia-smi")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    latest = deque(["no clocks"], maxlen=1)
    query = [*QUERY, f"--id={arguments.gpu}"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as clocks:
        threading.Thread(target=latest.extend, args=[clocks.stdout], daemon=True).start()
        try:
            with subprocess.Popen(arguments.command, stdout=subprocess.PIPE, text=True) as bench:
                for line in bench.stdout or ():
                    print(f"{line.rstrip():<71} {latest[0].strip()}", flush=True)
        finally:
            clocks.terminate()
    return bench.returncode


if __name__ == "__main__":
    sys.exit(main())
