import mmap
from typing import Any

import attrs
import numpy as np
import pytest

import cubepy
from cubepy import (
    ABSOLUTE_POS,
    UNIT_POS,
    Barriers,
    Comptime,
    ComputeClient,
    CubeCount,
    CubeDim,
    KernelLauncher,
    SharedMemory,
    Tensor,
    TensorHandle,
    TensorMap,
    TensorMapArg,
    f32,
    i64,
    kernel,
    u8,
)
from tests.devices import on
from tests.runtime.kernels import counting, nans, scale


@kernel
def axpy(x: Tensor[f32], y: Tensor[f32], alpha: float) -> None:
    if ABSOLUTE_POS < len(x):
        y[ABSOLUTE_POS] += alpha * x[ABSOLUTE_POS]


def test_repeated_launches_see_new_arrays_and_numbers(client: ComputeClient) -> None:
    for size, alpha in [(100, 2.0), (100, 2.0), (100, -0.5), (7, 3.0)]:
        x, y = counting(size), np.ones(size, np.float32)
        axpy[CubeCount(4), CubeDim(32)](x, y, alpha=alpha)
        np.testing.assert_array_equal(y, 1 + alpha * x.astype(np.float64))


LAYOUTS: dict[str, Any] = {
    "transposed": counting(6, 4).T,
    "reversed": counting(4, 6)[::-1, ::-1],
    "broadcast": np.broadcast_to(counting(6), (4, 6)),
    "odd stride on a size-1 axis": np.lib.stride_tricks.as_strided(counting(6), (1, 6), (3, 4)),
    "empty": counting(0, 6),
    "no axes": counting(),
    "byte-swapped": counting(4, 6).astype(">f4"),
    "misaligned": np.frombuffer(b"?" + counting(24).tobytes(), np.float32, offset=1).reshape(4, 6),
}


@on("cpu")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(client: ComputeClient, layout: str) -> None:
    x = LAYOUTS[layout]
    out = nans(*x.shape)
    scale[1, 32](x, out, 2.0)
    np.testing.assert_array_equal(out, 2 * x.astype(np.float64))


@on("cpu")
def test_a_field_of_packed_records_is_written_alone(client: ComputeClient) -> None:
    records = np.zeros((4, 6), [("tag", "u1"), ("value", ">f4")])
    records["tag"], records["value"] = 9, np.nan
    scale[1, 32](counting(4, 6), records["value"], 2.0)
    np.testing.assert_array_equal(records["value"], 2 * counting(4, 6))
    assert (records["tag"] == 9).all()


def test_a_tensor_past_two_to_the_31(client: ComputeClient) -> None:
    # Only the pages that are touched take memory.
    pages = mmap.mmap(-1, 2**31 + 16, mmap.MAP_PRIVATE)
    far = np.ndarray((3, 16), np.uint8, pages, strides=(2**30, 1))
    far[...] = counting(3, 16)
    out = nans(3, 16)
    scale[2, 32](far, out, 1.0)
    np.testing.assert_array_equal(out, counting(3, 16))


def test_positions_are_wide_only_in_a_launch_that_needs_it() -> None:
    seen = []

    @kernel
    def note_width() -> None:
        seen_type(ABSOLUTE_POS + 0)

    def seen_type(position: Any) -> None:
        seen.append(position.dtype)

    schedule = cubepy.Schedule.for_target("sm_80")
    for cubes in (2**21 - 1, 2**21 + 1):
        schedule.launch(note_width, cubes, 1024)
        assert schedule.launches[-1].definition.name == "note_width"
    assert seen == [cubepy.i32, i64]


@attrs.frozen
class Ramp:
    out: Tensor[f32]
    start: float
    steps: Comptime[int]


class RampArgs:
    """Neither a record nor hashable, and it hides its array."""

    def __init__(self, start: float) -> None:
        self.start, self.out = start, nans(4)

    def __eq__(self, other: object) -> bool:
        return self is other

    def register(self, launcher: KernelLauncher) -> Ramp:
        return Ramp(launcher.tensor(self.out), launcher.scalar(self.start), len(self.out))


def test_settings_reach_the_kernel_as_their_record(client: ComputeClient) -> None:
    @kernel
    def fill(ramp: Ramp) -> None:
        for step in cubepy.unroll(ramp.steps):
            ramp.out[step] = ramp.start + step

    settings = RampArgs(0.0)
    for settings.start in (10.0, 20.0):
        fill.launch(1, 1, settings)
        np.testing.assert_array_equal(settings.out, settings.start + np.arange(4))


@kernel
def fetch_box(source: TensorMap, out: Tensor[f32]) -> None:
    tile, barrier = SharedMemory(f32, 32, alignment=128), Barriers(1)[0]
    if UNIT_POS == 0:
        barrier.init(1)
        cubepy.fence_barrier_init()
        barrier.expect(source.box_bytes)
        source.load(tile.at(0), (2, 4), barrier)
    cubepy.sync_cube()
    barrier.wait(0)
    out[UNIT_POS] = tile[UNIT_POS]


@on("emulator:sm_90a")
def test_a_tensor_map_follows_the_array_of_each_call(client: ComputeClient) -> None:
    @cubepy.routine
    def box_of(schedule: cubepy.Schedule, source: TensorHandle, out: TensorHandle) -> None:
        schedule.launch(fetch_box, 1, 32, TensorMapArg(source[1], (4, 8)), out)

    sources = [counting(2, 8, 16), -counting(2, 8, 16)]
    for source in sources * 2:
        first, second = nans(32), nans(32)
        box_of(source, first)
        fetch_box.launch(1, 32, TensorMapArg(source[1], (4, 8)), second)
        np.testing.assert_array_equal([first, second], [source[1, 2:6, 4:12].ravel()] * 2)


@on("emulator:sm_80")
def test_only_a_tensor_that_is_written_must_be_writable(client: ComputeClient) -> None:
    locked, free = counting(4), nans(4)
    locked.flags.writeable = False
    scale[1, 32](locked, free, 1.0)
    with pytest.raises(cubepy.ShapeError, match=r"out, of shape \(4,\), is read-only"):
        scale[1, 32](free, locked, 2.0)
    np.testing.assert_array_equal([locked, free], [counting(4)] * 2)


@on("emulator:sm_80", gpu=False)
@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        (((1, 65536), 32), cubepy.UnavailableError, "limit of 65535 along y"),
        ((1, (1, 1, 65)), cubepy.UnavailableError, "limit of 64 along z"),
        ((1, (64, 32)), cubepy.UnavailableError, "has 2048 units"),
        ((-1, 32), cubepy.InvalidConfigError, "at least 0"),
        ((1, 0), cubepy.InvalidConfigError, "at least 1"),
        (((1, 1, 1, 1), 32), cubepy.InvalidConfigError, "one to three sizes"),
        ((2.5, 32), cubepy.DTypeError, "whole number, not 2.5"),
        ((CubeDim(32), CubeCount(1)), cubepy.DTypeError, "expected a CubeCount"),
        (32, cubepy.InvalidConfigError, r"scale\[cube_count, cube_dim\]"),
    ],
)
def test_a_bad_grid_is_refused(
    client: ComputeClient, grid: Any, error: type[Exception], message: str
) -> None:
    out = nans(4)
    with pytest.raises(error, match=message):
        scale[grid](counting(4), out, 2.0)
    assert np.isnan(out).all()


@on("emulator:sm_80", gpu=False)
def test_what_the_device_lacks_is_refused(client: ComputeClient) -> None:
    @kernel
    def greedy() -> None:
        SharedMemory(u8, 200_000)[0] = u8(0)

    with pytest.raises(cubepy.UnavailableError, match=r"200,?000"):
        greedy[1, 32]()
    with pytest.raises(cubepy.UnavailableError, match="a cluster of 2 cubes needs CLUSTER"):
        greedy.configure(cluster=2)[2, 32]()
    with pytest.raises(cubepy.InvalidConfigError, match="clusters of 2 cubes along x; launch 4"):
        greedy.configure(cluster=2)[3, 32]()


def test_a_grid_of_no_cubes_does_nothing(client: ComputeClient) -> None:
    out = nans(4)
    scale[(3, 0), 32](counting(4), out, 2.0)
    assert np.isnan(out).all()


def test_a_kernel_says_how_to_call_it() -> None:
    with pytest.raises(cubepy.DTypeError, match=r"scale\(x, out, factor\): missing .* 'factor'"):
        scale.launch(1, 32, counting(4), nans(4))
    with pytest.raises(cubepy.KernelError, match=r"launch it with scale\[cube_count"):
        scale(counting(4), nans(4), 2.0)


def test_compiling_needs_no_gpu() -> None:
    line = TensorHandle.like((100,), f32)
    compiled = axpy.compile(counting(100), line, 2.0, cube_dim=64, target="sm_80")
    assert ".target sm_80" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert "alpha" in compiled.ir
    assert compiled.resources.spill_bytes == 0


def test_a_source_is_restricted_only_if_it_overlaps_no_target() -> None:
    line = counting(200)
    apart = axpy.compile(line[:100], line[100:], 2.0, cube_dim=64, target="sm_80")
    shifted = axpy.compile(line[:100], line[4:104], 2.0, cube_dim=64, target="sm_80")
    assert "__restrict__ x" in apart.source
    assert "__restrict__" not in shifted.source


@on("cpu")
def test_numbers_arrive_exactly_on_every_launch(client: ComputeClient) -> None:
    @kernel
    def store(count: int, counts: Tensor[i64], gain: float, gains: Tensor) -> None:
        counts[0] = i64(count // 2)
        gains[0] = gain

    cases = [(7, 0.1), (2**31 - 1, -0.0), (-7, 1e300), (2**31, 0.0), (0, 2**24 + 1), (9, 3)]
    for dtype in (np.float32, np.float64):
        for count, gain in cases:
            counts, gains = np.full(1, -1), np.full(1, np.nan, dtype)
            store.launch(1, 1, count, counts, gain, gains)
            with np.errstate(over="ignore"):
                assert (counts[0], gains.tobytes()) == (count // 2, dtype(gain).tobytes())
