"""How the time and memory of `vkseq train` grow with the text, the sequence and the vocabulary.

Trains for one epoch on random words, then again with each of the three made ten times as large,
and prints a Markdown table. Options that it does not know replace the model's. Unix only.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

WORDS_A_LINE = 19


@dataclass(frozen=True)
class Size:
    tokens: int
    seq_len: int
    vocabulary: int


def write_text(path: Path, size: Size) -> None:
    """Every word comes up, so that the vocabulary has just the size asked for."""
    words = [f"w{index}" for index in range(size.vocabulary - 1)]
    draw = random.Random(0).choices
    with path.open("w") as file:
        for line in range(size.tokens // (WORDS_A_LINE + 1)):
            first = words[line * WORDS_A_LINE : (line + 1) * WORDS_A_LINE]
            print(*first, *draw(words, k=WORDS_A_LINE - len(first)), file=file)


def measure(command: list[str], size: Size, folder: Path) -> list[float]:
    """Seconds of training and in all, and MiB on the device and at the host's peak."""
    text, log = folder / "text.txt", folder / "log.txt"
    write_text(text, size)
    started = time.perf_counter()
    with log.open("w") as errors:
        arguments = [*command, str(text), f"--seq-len={size.seq_len}"]
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    device = re.search(r"([\d.]+) MiB on the device", log.read_text())
    if status != 0 or device is None:
        sys.exit(log.read_text())
    speed = json.loads(process.communicate()[0])["tokens_per_second"]
    return [0.95 * size.tokens / speed, seconds, float(device[1]), usage.ru_maxrss / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--vkseq", default="target/release/vkseq")
    parser.add_argument("--text-tokens", type=int, default=1_000_000)
    parser.add_argument("--seq-len", type=int, default=35)
    parser.add_argument("--vocabulary", type=int, default=10_000)
    options, others = parser.parse_known_args()
    model = others or ["--hidden=200", "--embedding=200", "--batch=20"]
    command = [options.vkseq, "train", "--tokens=word", "--epochs=1", "--json", *model]

    usual = Size(options.text_tokens, options.seq_len, options.vocabulary)
    sizes = [
        usual,
        replace(usual, tokens=10 * usual.tokens),
        replace(usual, seq_len=10 * usual.seq_len),
        replace(usual, vocabulary=10 * usual.vocabulary),
    ]
    print("| Tokens | Sequence | Vocabulary | Training, s | In all, s | Device, MiB | Host, MiB |")
    print("|---:" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            figures = [f"{figure:.1f}" for figure in measure(command, size, Path(folder))]
            cells = [f"{size.tokens:,}", f"{size.seq_len}", f"{size.vocabulary:,}", *figures]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
