"""Fits the polynomial of `normal_cdf` in wgsl/common/curves.wgsl, and prints its lines.

The tail of the normal distribution is exp(-x^2 / 2) t P(t), with t = 1 / (1 + x / STRETCH). P is
smooth in t, so the polynomial through its values at Chebyshev's nodes is nearly the best one.
"""

import math
from fractions import Fraction

STRETCH = 3.0
# Past this the tail is zero in f32.
LARGEST_X = 15.0
COEFFICIENTS = 10
SMALLEST_T = 1 / (1 + LARGEST_X / STRETCH)


def wanted(t: float) -> float:
    x = STRETCH * (1 / t - 1)
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


def through(nodes: list[float]) -> list[float]:
    """Lagrange's polynomial, lowest power first. Fractions keep its large terms from cancelling."""
    total = [Fraction(0)] * len(nodes)
    for node in nodes:
        term = [Fraction(wanted(node))]
        for other in (Fraction(other) for other in nodes if other != node):
            pairs = zip([Fraction(0), *term], [*term, Fraction(0)], strict=True)
            term = [(lower - other * same) / (Fraction(node) - other) for lower, same in pairs]
        total = [a + b for a, b in zip(total, term, strict=True)]
    return [float(coefficient) for coefficient in total]


def main() -> None:
    span = 1 - SMALLEST_T
    angles = [math.pi * (index + 0.5) / COEFFICIENTS for index in range(COEFFICIENTS)]
    fit = through([SMALLEST_T + span * (1 + math.cos(angle)) / 2 for angle in angles])
    grid = [SMALLEST_T + span * index / 10_000 for index in range(10_001)]
    error = max(abs(sum(c * t**n for n, c in enumerate(fit)) / wanted(t) - 1) for t in grid)
    print(f"// From fit_normal_cdf.py. The fit's relative error is under {error * 1.05:.1e}.")
    print(f"const TAIL_STRETCH = {STRETCH};")
    print("const TAIL_FIT = array(")
    for half in (fit[: COEFFICIENTS // 2], fit[COEFFICIENTS // 2 :]):
        print("    " + " ".join(f"{coefficient:.9f}," for coefficient in half))
    print(");")


if __name__ == "__main__":
    main()
