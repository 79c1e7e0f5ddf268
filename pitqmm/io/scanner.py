"""A compiled parser for large blocks of decimal numbers, several times as fast as `numpy.loadtxt`."""

import numba
import numpy as np

_POWERS = np.array([float(10**exponent) for exponent in range(23)])  # those that float64 holds exactly
_FULL = 9 * 10**17  # one more digit could overflow int64
_LF, _CR, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r +-.09e"


@numba.njit(cache=True, nogil=True)
def scan(text: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Parse uint8 text that ends with a line break.

    Returns the values, how many each non-blank line has, and (index, start, stop) for each word that is left to the
    caller: `nan`, extreme exponents, and whatever is not a number.
    """
    most = len(text) // 2 + 1
    values, sizes, unusual = np.empty(most), np.empty(most, np.int64), np.empty((most, 3), np.int64)
    count = lines = others = line_start = at = 0
    while at < len(text):
        byte = _byte(text, at)
        if _is_space(byte):
            if (byte == _LF or byte == _CR) and count > line_start:  # noqa: SIM109
                sizes[lines], line_start = count - line_start, count
                lines += 1
            at += 1
            continue
        start, sign = at, -1.0 if byte == _MINUS else 1.0
        at += (byte == _MINUS) | (byte == _PLUS)
        mantissa, digits, exponent = _digits(text, at, 0)
        at += digits
        if _byte(text, at) == _POINT:
            mantissa, decimals, skipped = _digits(text, at + 1, mantissa)
            at, digits, exponent = at + 1 + decimals, digits + decimals, exponent + skipped - decimals
        if _byte(text, at) | 32 == _E:
            byte = _byte(text, at + 1)
            at += 1 + ((byte == _MINUS) | (byte == _PLUS))
            power, length, _ = _digits(text, at, 0)
            at, digits = at + length, digits if 0 < length < 4 else 0
            exponent += -power if byte == _MINUS else power
        exact = mantissa < 2**53
        if digits and _is_space(_byte(text, at)) and -22 <= exponent <= (22 if exact else 0):
            if exponent > 0:
                values[count] = sign * mantissa * _POWERS[exponent]
            else:
                divisor = _POWERS[-exponent]
                values[count] = sign * (mantissa / divisor if exact else _divide(mantissa, divisor))
        else:
            while not _is_space(_byte(text, at)):
                at += 1
            unusual[others, 0], unusual[others, 1], unusual[others, 2] = count, start, at
            others += 1
        count += 1
    return values[:count], sizes[:lines], unusual[:others]


@numba.njit(inline="always")
def _byte(text: np.ndarray, at: int) -> np.int64:
    return np.int64(text[np.uint64(at)])  # an unsigned index spares the test for negative ones


@numba.njit(inline="always")
def _is_space(byte: np.int64) -> np.bool:
    return (byte == _SPACE) | ((byte >= 9) & (byte <= _CR))


@numba.njit(inline="always")
def _digits(text: np.ndarray, start: int, number: int) -> tuple[int, int, int]:
    """`number` with the digits at `start` appended, how many there are, and how many of them did not fit."""
    at, skipped = start, 0
    while _ZERO <= _byte(text, at) <= _NINE:
        if number < _FULL:
            number = number * 10 + int(_byte(text, at)) - _ZERO
        else:
            skipped += 1
        at += 1
    return number, at - start, skipped


@numba.njit
def _divide(mantissa: int, divisor: float) -> float:
    """The quotient of a mantissa too long for float64, corrected by its remainder, from Dekker's exact product."""
    high = float(mantissa)
    quotient = high / divisor
    (a, b), (c, d) = _halves(quotient), _halves(divisor)
    product = quotient * divisor
    error = ((a * c - product) + a * d + b * c) + b * d
    return quotient + ((high - product) - error + (mantissa - int(high))) / divisor


@numba.njit
def _halves(value: float) -> tuple[float, float]:
    scaled = value * (2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
