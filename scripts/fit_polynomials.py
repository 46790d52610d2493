"""Fits the polynomials of the inline float32 functions, and prints src/codegen/cpu/coefficients.h.

    python scripts/fit_polynomials.py | clang-format-19 --assume-filename=x.h > src/codegen/cpu/coefficients.h

Every fit minimizes the largest relative error, by Lawson's reweighted least squares.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

erf: Function = np.vectorize(math.erf)
HALF_LN2 = math.log(2) / 2


def single(value: float) -> float:
    return float(np.float32(value))


def nodes(low: float, high: float, count: int = 600) -> Array:
    return np.asarray((low + high) / 2 - (high - low) / 2 * np.cos(np.pi * (np.arange(count) + 0.5) / count))


def minimax(basis: Array, wanted: Array) -> Array:
    weights = np.ones_like(wanted)
    scale = np.abs(basis).max(axis=0)
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / scale * root[:, None], wanted * root, rcond=None)[0] / scale
        weights = weights * (np.abs(basis @ solution - wanted) + 1e-30)
        weights /= weights.sum()
    return np.asarray(solution)


def fit(x: Array, y: Array, known: Array | float, powers: Iterable[int]) -> list[float]:
    """Coefficients with y = known + sum(c * x ** power). Each is rounded in turn, and the later ones make up for it."""
    basis = np.stack([x**power / y for power in powers], axis=1)
    wanted = (y - known) / y
    found: list[float] = []
    for column in range(basis.shape[1]):
        found.append(single(minimax(basis[:, column:], wanted)[0]))
        wanted = wanted - found[-1] * basis[:, column]
    return found


def odd_rational(function: Function, limit: float, above: int, below: int) -> tuple[list[float], list[float]]:
    """P and Q with function(x) = x P(x^2) / Q(x^2) and Q(0) = 1."""
    x = nodes(0, limit)
    y, square = function(x) / x, x * x
    first = single(y[0])
    denominator = np.ones_like(x)
    for _ in range(20):
        columns = [square**k for k in range(1, above + 1)] + [-y * square**k for k in range(1, below + 1)]
        solution = minimax(np.stack(columns, axis=1) / (y * denominator)[:, None], (y - first) / (y * denominator))
        q = [1.0, *map(single, solution[above:])]
        denominator = np.polyval(q[::-1], square)
    return [first, *fit(square, y * denominator, first, range(1, above + 1))], q


def pieces(function: Function, offset: float, shift: int, limit: float) -> list[list[float]]:
    """For each value of (bits(x + offset) >> shift) % 32, a centre and a quartic in x - centre, as six rows."""
    grid = np.linspace(0, limit, 200_001)
    index = ((grid.astype(np.float32) + np.float32(offset)).view(np.int32) >> shift) % 32
    rows = np.zeros((6, 32))
    for piece in np.unique(index):
        low, high = grid[index == piece][[0, -1]]
        if low == 0:
            centre, value = 0.0, 0.0
        elif high == limit:
            centre, value = single(limit), 1.0
        else:
            # Near the middle, a centre at which the function is all but exactly a float32.
            near = ((low + high) / 2 + np.linspace(-1, 1, 4001) * (high - low) / 8).astype(np.float32).astype(float)
            exact = function(near)
            centre = float(near[np.argmin(np.abs(exact - exact.astype(np.float32)))])
            value = single(function(np.array([centre]))[0])
        x = nodes(low, high + grid[1], 100)
        rows[:, piece] = [centre, value, *fit(x - centre, function(x), value, range(1, 5))]
    return [list(row) for row in rows]


def literal(value: float) -> str:
    return str(np.float32(value)) + "F"


def listed(values: Iterable[float]) -> str:
    return "{" + ", ".join(map(literal, values)) + "}"


def print_array(comment: str, name: str, values: Iterable[float]) -> None:
    print(f"/// {comment}\nconstexpr float {name}[] = {listed(values)};")


def main() -> None:
    print("#pragma once\n\n// Written by scripts/fit_polynomials.py. Coefficients go from the lowest power up.\n")
    print("namespace symfuse::codegen::cpu::coefficients {\n")
    x = nodes(-HALF_LN2, HALF_LN2)
    print_array("exp(x) for |x| < ln(2) / 2.", "kExp", [1, *fit(x, np.exp(x), 1, range(1, 6))])
    print_array("(expm1(x) - x) / x^2 likewise.", "kExpm1", fit(x, np.expm1(x), x, range(2, 7)))
    x = x / 32
    print_array("expm1(x) / x for |x| < ln(2) / 64.", "kExpNearZero", fit(x, np.exp(x), 1, range(1, 3)))
    print_array("2^(index / 32).", "kPowersOfTwo", 2 ** (np.arange(32) / 32))
    x = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    print_array("(log1p(x) - x) / x^2 for sqrt(1/2) < 1 + x < sqrt(2).", "kLog", fit(x, np.log1p(x), x, range(2, 10)))
    x = nodes(0, math.pi / 2)
    print_array("sin(x) / x in x^2, for |x| < pi / 2.", "kSin", [1, *fit(x, np.sin(x), x, range(3, 13, 2))])

    print("""
/// An odd function as x P(x^2) / Q(x^2), which has reached 1 at the limit.
struct Rational { float limit; float numerator[6]; float denominator[6]; };

/// An odd function in 32 pieces, of which |x| is in number (bits(|x| + offset) >> shift) % 32. Each is a polynomial in
/// the distance from its centre. It is 1 at the limit.
struct Piecewise { float limit; float offset; int shift; float centres[32]; float terms[5][32]; };
""")
    for name, function, limit, above, below in [("Tanh", np.tanh, 9.0, 4, 4), ("Erf", erf, 3.9, 5, 5)]:
        p, q = odd_rational(function, limit, above, below)
        # The first point past the range at which rounding errors cannot leave the quotient under 1.
        x = np.arange(limit, 2 * limit, 1 / 16)
        past = x[x * np.polyval(p[::-1], x * x) / np.polyval(q[::-1], x * x) > 1 + 5e-7][0]
        print(f"constexpr Rational k{name}Rational = {{{literal(past)}, {listed(p)}, {listed(q)}}};\n")
    for name, function, limit, offset, shift in [("Tanh", np.tanh, 9.5, 1.0625, 20), ("Erf", erf, 3.93, 2.0**20, 0)]:
        centres, *terms = map(listed, pieces(function, offset, shift, limit))
        head = f"{literal(limit)}, {literal(offset)}, {shift}"
        print(f"constexpr Piecewise k{name}Pieces = {{{head}, {centres}, {{{', '.join(terms)}}}}};\n")
    print("}  // namespace symfuse::codegen::cpu::coefficients")


if __name__ == "__main__":
    main()
