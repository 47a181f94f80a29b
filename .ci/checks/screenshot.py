"""Checks a screenshot of `vkseq train --window`: a falling curve above a live heat map."""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

Colour = tuple[int, int, int]


@dataclass
class Image:
    width: int
    height: int
    data: bytes

    @staticmethod
    def read(path: Path) -> "Image":
        contents = path.read_bytes()
        header = re.match(rb"P6\s(\d+)\s(\d+)\s255\s", contents)
        if not header:
            sys.exit(f"{path} is not an 8-bit PPM file")
        return Image(int(header[1]), int(header[2]), contents[header.end() :])

    def at(self, x: int, y: int) -> Colour:
        start = 3 * (y * self.width + x)
        red, green, blue = self.data[start : start + 3]
        return red, green, blue

    def curve(self) -> list[float]:
        """The curve's row in every fourth column that it crosses."""
        columns = (
            [y for y in range(self.height // 2) if is_green(self.at(x, y))]
            for x in range(0, self.width, 4)
        )
        return [mean(rows) for rows in columns if rows]

    def heat_map(self) -> list[Colour]:
        """Samples from well inside the lower panel."""
        rows = range(self.height * 6 // 10, self.height * 9 // 10, 4)
        columns = range(self.width // 10, self.width * 9 // 10, 4)
        return [self.at(x, y) for y in rows for x in columns]


def is_green(colour: Colour) -> bool:
    red, green, blue = colour
    return green > max(red, blue) + 50


def fault(image: Image, size: tuple[int, int], earlier: Image | None) -> str | None:
    if (image.width, image.height) != size:
        return f"the window is {image.width} x {image.height}; expected {size}"
    # Just after a resize the window holds the picture of the size before, cut off or padded.
    right = {image.at(image.width - 2, y) for y in range(image.height)}
    bottom = {image.at(x, image.height - 2) for x in range(image.width)}
    if right | bottom != {image.at(0, 0)}:
        return "the picture is not of the window's size"
    curve, cells = image.curve(), image.heat_map()
    if 4 * len(curve) < 0.87 * image.width:
        return f"the curve crosses only {4 * len(curve)} of {image.width} columns"
    if mean(curve[-20:]) - mean(curve[:3]) < image.height / 5:
        return "the loss does not fall"
    warm = sum(red > blue + 40 for red, _, blue in cells)
    cold = sum(blue > red + 40 for red, _, blue in cells)
    if min(warm, cold) < len(cells) / 10 or len(set(cells)) < 100:
        return f"the heat map has {warm} warm and {cold} cold of {len(cells)} samples"
    if earlier and sum(a != b for a, b in zip(cells, earlier.heat_map(), strict=True)) < warm:
        return "the heat map has not changed"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("width", type=int)
    parser.add_argument("height", type=int)
    parser.add_argument("earlier", type=Path, nargs="?", help="a screenshot that must differ")
    arguments = parser.parse_args()
    earlier = Image.read(arguments.earlier) if arguments.earlier else None
    sys.exit(fault(Image.read(arguments.image), (arguments.width, arguments.height), earlier))


if __name__ == "__main__":
    main()
