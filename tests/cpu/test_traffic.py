"""The report of bank conflicts and uncoalesced accesses."""

import numpy as np
import pytest

import cubepy
from cubepy import UNIT_POS, SharedMemory, f16, f32, kernel, load_matrix, sync_cube
from tests.cpu.faults import marked_line, nans
from tests.devices import on

emulated = on("emulator:sm_80", gpu=False)


def ratios(lines):
    return {f"{line.file}:{line.line}": line.ratio for line in lines}


def at(mark):
    return marked_line(__file__, mark)


@kernel
def transpose(x, out, pitch: int, by_column: bool):
    tile = SharedMemory(f32, 32 * 33)
    for row in range(32):
        tile[row * pitch + UNIT_POS] = x[row, UNIT_POS]
    sync_cube()
    for row in range(32):
        if by_column:
            out[UNIT_POS, row] = tile[row * pitch + UNIT_POS]  # @scatter
        else:
            out[row, UNIT_POS] = tile[UNIT_POS * pitch + row]  # @column


def profile_transpose(pitch, by_column):
    buffer = np.arange(2048 + 8, dtype=np.float32)
    # Half a sector off, as NumPy's own arrays may be. Their copies on a GPU would not.
    x, out = buffer[(16 - buffer.ctypes.data) % 32 // 4 :][:2048].reshape(2, 32, 32)
    with cubepy.profile_memory() as profile:
        transpose[1, 32](x, out, pitch, by_column)
    np.testing.assert_array_equal(out, x.T)
    return profile


@emulated
def test_a_column_meets_in_one_bank_until_rows_are_padded(client):
    profile = profile_transpose(32, False)
    assert ratios(profile.bank_conflicts) == {at("column"): 32}
    assert str(profile) == f"{at('column')}: bank conflicts, 32.0x (1024 passes where 32 would do)"
    assert str(profile_transpose(33, False)) == "no bank conflicts and no uncoalesced accesses"


@emulated
def test_a_strided_store_is_uncoalesced(client):
    profile = profile_transpose(32, True)
    assert ratios(profile.uncoalesced) == {at("scatter"): 8}
    assert profile.lines[0].requests == 32
    assert not profile.bank_conflicts


@kernel
def read_rows(out, pitch: int):
    tile = SharedMemory(f16, 32 * 72)
    for i in range(UNIT_POS, 32 * 72, 32):
        tile[i] = 1.0
    sync_cube()
    total = tile[0]
    total += tile.at(UNIT_POS * pitch).load(8)[7]  # @vector
    total += load_matrix(tile.at(UNIT_POS * pitch), 4)[3][0]  # @matrix
    out[UNIT_POS] = total


@emulated
@pytest.mark.parametrize(("pitch", "ways"), [(8, 1), (16, 2), (64, 8), (72, 1)])
def test_wide_reads_go_eight_lanes_at_a_time_and_a_broadcast_is_free(client, pitch, ways):
    with cubepy.profile_memory() as profile:
        read_rows[2, 32](nans(32), pitch)
    expected = {at("vector"): ways, at("matrix"): ways} if ways > 1 else {}
    assert ratios(profile.bank_conflicts) == expected


@on("cpu")
def test_a_profile_says_when_nothing_was_emulated(client):
    assert "only kernels on the emulator" in str(profile_transpose(32, False))
