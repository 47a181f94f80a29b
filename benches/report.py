"""Prints the table of docs/performance.md and draws its chart, from the two benchmarks' JSON."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot, rc_context

TABLE = Path(__file__).parent / "rows.txt"
FASTER, SLOWER = "#2a7ab0", "#c8553d"


def draw(ratios: dict[str, float], title: str, path: Path) -> None:
    """A bar for each row, from a ratio of 1 on a logarithmic axis."""
    figure, axes = pyplot.subplots(figsize=(8, 0.22 * len(ratios) + 1), layout="constrained")
    values = list(ratios.values())
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in values]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in values], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in values], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.set(xlim=(min(values) / 1.4, max(values) * 1.4), ylim=(len(values) - 0.4, -0.6))
    axes.set_xlabel(title)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.minorticks_off()
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "vkseq"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vkseq", type=Path, help="from vkseq-bench")
    parser.add_argument("pytorch", type=Path, help="from pytorch/rows.py")
    parser.add_argument("portable", type=Path, help="from vkseq-bench --without resident")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    paths = arguments.vkseq, arguments.pytorch, arguments.portable
    ours, peer, portable = (json.loads(path.read_text(encoding="utf-8")) for path in paths)
    rows = TABLE.read_text(encoding="utf-8").split()
    ratios = {row: peer["us"][row] / ours["us"][row] for row in rows}

    print("| Row | vkseq, µs | PyTorch, µs | Its best way | Ratio | Without resident |")
    print("|---|--:|--:|---|--:|--:|")
    for row, ratio in ratios.items():
        without = f"{peer['us'][row] / portable['us'][row]:.2f}" if row in portable["us"] else ""
        times = f"{ours['us'][row]:.0f} | {peer['us'][row]:.0f} | {peer['way'][row]}"
        print(f"| `{row}` | {times} | {ratio:.2f} | {without} |")
    if arguments.chart:
        draw(ratios, f"PyTorch's time over vkseq's, on an {ours['device']}", arguments.chart)


if __name__ == "__main__":
    main()
