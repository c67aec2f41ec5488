"""The swizzles, against the rule that TMA and `wgmma` follow."""

import pytest

from cubepy_std import SwizzleMode

SWIZZLES = [SwizzleMode.B32, SwizzleMode.B64, SwizzleMode.B128]


def hardware_swizzle(address: int, span: int) -> int:
    """Bits 7 and up of a byte address flip bits 4 and up."""
    return address ^ (address >> 7 & span // 16 - 1) << 4 if span else address


@pytest.mark.parametrize("mode", SwizzleMode)
@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
def test_matches_the_hardware(mode: SwizzleMode, itemsize: int) -> None:
    for address in range(0, 2048, itemsize):
        place = mode.apply(address // itemsize, itemsize)
        assert place * itemsize == hardware_swizzle(address, mode.span)


@pytest.mark.parametrize("mode", SWIZZLES)
def test_eight_rows_of_one_column_cover_all_the_banks(mode: SwizzleMode) -> None:
    assert {mode.apply(line * mode.span, 1) % 128 for line in range(8)} == set(range(0, 128, 16))
