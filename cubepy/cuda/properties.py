"""A GPU's properties, as its driver reports them."""

from attrs import evolve

from cubepy.cuda.context import Context
from cubepy.cuda.kernels import allow_shared_bytes, launch_config
from cubepy.errors import ExecutionError, UnavailableError
from cubepy.ir.device import GPU_TARGETS, MAX_CLUSTER, DeviceProperties, gpu_properties
from cubepy.ir.instructions import Feature

# The driver counts clusters only for a given kernel. It assembles this one without NVRTC.
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\0"


def read_properties(context: Context) -> DeviceProperties:
    """Ask the driver for a GPU's limits, and take its features from its architecture."""
    read = context.attribute
    architecture = 10 * read("COMPUTE_CAPABILITY_MAJOR") + read("COMPUTE_CAPABILITY_MINOR")
    text = context.check(context.driver.api.cuDeviceGetName(256, context.device), "reading a name")
    name = text.partition(b"\0")[0].decode(errors="replace")
    kin = _nearest_known(name, architecture)
    properties = DeviceProperties(
        name=name,
        target=kin.target if kin.architecture == architecture else f"sm_{architecture}",
        features=kin.features,
        sm_count=read("MULTIPROCESSOR_COUNT"),
        max_cube_count=(read("MAX_GRID_DIM_X"), read("MAX_GRID_DIM_Y"), read("MAX_GRID_DIM_Z")),
        max_cube_dim=(read("MAX_BLOCK_DIM_X"), read("MAX_BLOCK_DIM_Y"), read("MAX_BLOCK_DIM_Z")),
        max_units=read("MAX_THREADS_PER_BLOCK"),
        max_shared_bytes=read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_bytes_per_sm=read("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        l2_bytes=read("L2_CACHE_SIZE"),
    )
    if not properties.has(Feature.CLUSTER):
        return properties
    if not read("CLUSTER_LAUNCH"):
        return evolve(properties, features=kin.features - {Feature.CLUSTER, Feature.MULTICAST})
    return evolve(properties, cluster_capacity=_count_clusters(context, properties))


def _nearest_known(name: str, architecture: int) -> DeviceProperties:
    """The known target whose instructions a GPU is sure to have."""
    known = [gpu_properties(target) for target in GPU_TARGETS]
    if architecture < known[0].architecture:
        raise UnavailableError(
            f"{name} is sm_{architecture}, and the oldest GPU that cubepy runs on is "
            f'{known[0].target}; use the device "cpu"'
        )
    family = [
        card for card in known if architecture // 10 * 10 <= card.architecture <= architecture
    ]
    # The last target uses nothing that is peculiar to a family, so it stands in for new ones.
    return (family or known)[-1]


def _count_clusters(context: Context, device: DeviceProperties) -> tuple[tuple[int, int], ...]:
    """How many clusters of each size run at once when a cube fills an SM's shared memory."""
    shared_bytes = device.max_shared_bytes
    doing = "counting clusters"
    capacity = []
    with context.beside_capture() as api:
        try:
            module = context.check(api.cuModuleLoadData(_EMPTY_KERNEL), doing)
            function = context.check(api.cuModuleGetFunction(module, b"empty"), doing)
            allow_shared_bytes(context, function, shared_bytes)
            for size in range(2, MAX_CLUSTER + 1):
                config = launch_config(api, (size, 1, 1), (128, 1, 1), shared_bytes, cluster=size)
                count = context.check(api.cuOccupancyMaxActiveClusters(function, config), doing)
                capacity.append((size, min(count, device.sm_count // size)))
        except ExecutionError:
            # As under CUDA_DISABLE_JIT. The count only sizes grids, and SMs / size also bounds it.
            pass
    return tuple(capacity)
