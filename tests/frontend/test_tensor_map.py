"""TMA on raw bytes, against the hardware model."""

import numpy as np
import pytest

from cubepy import (
    CUBE_POS,
    CUBE_POS_CLUSTER,
    UNIT_POS,
    Barriers,
    InvalidConfigError,
    KernelError,
    SharedMemory,
    TensorMap,
    TensorMapArg,
    UnavailableError,
    f16,
    f32,
    fence_async_proxy,
    fence_barrier_init,
    kernel,
    sync_cluster,
    sync_cube,
    tma_store_commit,
    tma_store_wait,
    u16,
)
from cubepy.ir import values
from tests import hardware_model as model
from tests.devices import on
from tests.frontend.probing import launch, poisoned, tracing

UNTOUCHED = 0xFFFF
TENSOR = np.arange(1, 40 * 160 + 1, dtype=np.uint16).reshape(40, 160)

# Inside; over the far corner; before the start; off the swizzle's period; over a ragged width.
PLACES = [
    (3, 8, 0, 160),
    (30, 152, 1024, 160),
    (-2, -8, 0, 160),
    (0, 0, 384, 160),
    (5, 144, 0, 149),
]
every_box = pytest.mark.parametrize(
    ("swizzle", "width"), [(0, 24), (32, 16), (64, 32), (128, 64), (128, 16)]
)


def cases(swizzle, width):
    names = ("row", "col", "offset", "columns")
    return [
        {"swizzle": swizzle, "box": (16, width), **dict(zip(names, place, strict=True))}
        for place in PLACES
    ]


@kernel
def load_box(tensor, row, col, offset, image):
    shared, landed = SharedMemory(u16, 2048, alignment=1024), Barriers(1)[0]
    for i in range(UNIT_POS, 2048, 32):
        shared[i] = image[i]
    if UNIT_POS == 0:
        tensor.prefetch()
        landed.init(1)
    fence_async_proxy()
    sync_cube()
    if UNIT_POS == 0:
        landed.expect(tensor.box_bytes)
        tensor.load(shared.at(offset // 2), (row, col), landed)
    landed.wait(0)
    for i in range(UNIT_POS, 2048, 32):
        image[i] = shared[i]


@kernel
def store_box(tensor, row, col, offset, image):
    shared = SharedMemory(u16, 2048, alignment=1024)
    for i in range(UNIT_POS, 2048, 32):
        shared[i] = image[i]
    fence_async_proxy()
    sync_cube()
    if UNIT_POS == 0:
        tensor.store(shared.at(offset // 2), (row, col))
        tma_store_commit()
        tma_store_wait(0, read=False)


def copy_box(client, copier, tensor, case, image):
    tensor_map = TensorMapArg(tensor[:, : case["columns"]], case["box"], case["swizzle"])
    launch(client, copier, 1, 32, tensor_map, case["row"], case["col"], case["offset"], image)


@on("emulator:sm_90a")
@every_box
def test_loads_match_the_model(client, swizzle, width):
    for case in cases(swizzle, width):
        image = np.full(2048, UNTOUCHED, np.uint16)
        expected = image.copy()
        copy_box(client, load_box, TENSOR, case, image)
        index, row, col, inside = model.tma_indices(case, 40)
        expected[index] = 0
        expected[index[inside]] = TENSOR[row[inside], col[inside]]
        np.testing.assert_array_equal(image, expected, err_msg=str(case))


@on("emulator:sm_90a")
@every_box
def test_stores_match_the_model(client, swizzle, width):
    image = np.arange(1, 2049, dtype=np.uint16)
    for case in (case for case in cases(swizzle, width) if case["row"] >= 0):
        tensor = np.full_like(TENSOR, UNTOUCHED)
        expected = tensor.copy()
        copy_box(client, store_box, tensor, case, image)
        # A row is clipped only at 16-byte steps.
        clipped = case | {"columns": -(-case["columns"] // 8) * 8}
        index, row, col, inside = model.tma_indices(clipped, 40)
        expected[row[inside], col[inside]] = image[index[inside]]
        # What lands past a NumPy view's own columns is not copied back from a GPU.
        seen = slice(None) if client.name.startswith("emulator") else slice(case["columns"])
        np.testing.assert_array_equal(tensor[:, seen], expected[:, seen], err_msg=str(case))


@kernel
def share_halves(tensor, images):
    shared, landed = SharedMemory(u16, 1024, alignment=1024), Barriers(1)[0]
    if UNIT_POS == 0:
        landed.init(1)
        fence_barrier_init()
    sync_cluster()
    if UNIT_POS == 0:
        landed.expect(2 * tensor.box_bytes)
        corner = (CUBE_POS * 8, 8)
        tensor.load(shared.at(CUBE_POS_CLUSTER * 512), corner, landed, multicast=0b11)
    landed.wait(0)
    for i in range(UNIT_POS, 1024, 32):
        images[CUBE_POS, i] = shared[i]
    sync_cluster()


@on("emulator:sm_90a")
def test_a_multicast_lands_in_every_cube_of_its_cluster(client):
    images = poisoned(u16, (4, 1024))
    tensor_map = TensorMapArg(TENSOR, (8, 64), 128)
    launch(client, share_halves.configure(cluster=2), 4, 32, tensor_map, images)
    for cube, image in enumerate(images):
        case = {"swizzle": 128, "box": (16, 64), "row": cube // 2 * 16, "col": 8, "offset": 0}
        index, row, col, _ = model.tma_indices(case | {"columns": 160}, 40)
        np.testing.assert_array_equal(image[index], TENSOR[row, col])


@kernel
def move_brick(source, target):
    shared, landed = SharedMemory(f32, 2 * 3 * 4, alignment=128), Barriers(1)[0]
    landed.init(1)
    fence_async_proxy()
    landed.expect(source.box_bytes)
    source.load(shared.at(0), (1, 2, 4), landed)
    landed.wait(0)
    target.store(shared.at(0), (0, 0, 0))
    tma_store_commit()
    tma_store_wait(0, read=False)


@on("emulator:sm_90a", "emulator:sm_121")
def test_coordinates_are_outermost_first(client):
    source = np.arange(4 * 6 * 8, dtype=np.float32).reshape(4, 6, 8)
    target = poisoned(f32, (2, 3, 4))
    maps = (TensorMapArg(array, target.shape) for array in (source, target))
    launch(client, move_brick, 1, 1, *maps)
    np.testing.assert_array_equal(target, source[1:3, 2:5, 4:8])


@pytest.mark.parametrize(
    "change",
    [
        {},
        *({"offset": offset} for offset in (8, 16)),
        *({"row_bytes": step} for step in (64, 136, 144)),
        *({"shape": shape} for shape in ((0, 64), (1, 3))),
        *({"box": box} for box in ((256, 64), (257, 64), (8, 72), (8, 32))),
        {"swizzle": 64},
        *({"swizzle": 0, "box": (8, width)} for width in (4, 256, 264)),
    ],
    ids=str,
)
def test_maps_are_accepted_as_in_the_model(change):
    case = {"offset": 0, "itemsize": 2, "shape": (64, 64), "row_bytes": 128}
    case |= {"box": (8, 64), "swizzle": 128} | change
    memory = np.zeros(1 << 14, np.uint8)
    start = -memory.ctypes.data % 16 + case["offset"]
    array = np.ndarray(case["shape"], np.uint16, memory, start, (case["row_bytes"], 2))
    try:
        accepted = TensorMapArg(array, case["box"], case["swizzle"]) is not None
    except InvalidConfigError:
        accepted = False
    assert accepted == model.tensor_map_accepted(case)


def f16_map():
    return TensorMap(values.TensorMap(2), f16, (8, 16), swizzle=128)


def box(dtype=f16, size=512):
    return SharedMemory(dtype, size, alignment=1024).at(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: f16_map().store(box(), (0,)), "rank 2"),
        (lambda: f16_map().store(box(), (-1, 0)), "at least 0, not -1"),
        (lambda: f16_map().store(box(f32), (0, 0)), "does not convert"),
        (lambda: f16_map().store(box(size=128), (0, 0)), "0 to 511 are out of bounds"),
        (lambda: f16_map().load(box(), (0, 0), Barriers(1)), "must be of type Barrier"),
        (lambda: f16_map().load(box(), (0, 0), Barriers(1)[0], 0b111), "from 1 to 3, not 7"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(cluster=2), pytest.raises(KernelError, match=message):
        use()


def test_multicast_needs_a_target_that_has_it():
    with tracing("sm_120", cluster=2), pytest.raises(UnavailableError, match="MULTICAST"):
        f16_map().load(box(), (0, 0), Barriers(1)[0], multicast=0b11)


def test_only_a_store_marks_the_tensor_as_written():
    with tracing():
        tensor = f16_map()
        tensor.load(box(), (0, 0), Barriers(1)[0])
        assert not tensor.parameter.written
        tensor.store(box(), (0, 0))
        assert tensor.parameter.written
