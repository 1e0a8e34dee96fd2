"""The short cuts in Numba's lowering, against Python's own arithmetic."""

import pytest

from tcsim.numerics.routines import routine

EIGHT = 8


@routine
def _quotient_and_remainder(number: int) -> int:
    return (number // EIGHT) * 100 + number % EIGHT


@pytest.mark.parametrize("number", [0, 7, 8, 1 << 40, -1, -8, -9, -(1 << 40) - 3])
def test_division_by_a_power_of_two_rounds_down(number):
    assert _quotient_and_remainder(number) == (number // 8) * 100 + number % 8
