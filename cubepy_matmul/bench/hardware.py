"""Names what a run was measured on."""

import platform
import sys
from importlib.util import find_spec

import numpy as np

import cubepy
from cubepy import UnavailableError


def hardware() -> dict[str, str]:
    """The processors, and the versions of the peers that are loaded."""
    found = {
        "GPU": describe_device("cuda"),
        "CPU": describe_device("cpu"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": f"{np.__version__} with {_blas()}",
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = f"{torch.__version__}, CUDA {torch.version.cuda or 'none'}"
    return found


def describe_device(name: str) -> str:
    """A device's model and size, or `"none"`."""
    try:
        device = cubepy.client(name).properties
    except UnavailableError:
        return "none"
    if device.is_gpu:
        return f"{device.name} ({device.target}, {device.sm_count} SMs)"
    return f"{device.name} ({device.sm_count} cores, {8 * device.vector_bytes}-bit vectors)"


def _blas() -> str:
    if find_spec("threadpoolctl") is None:
        return "a BLAS whose kernel is unknown (pip install threadpoolctl to see it)"
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    # Others, such as torch, may bring a BLAS of their own.
    pools.sort(key=lambda pool: "numpy" not in pool["filepath"])
    if not pools:
        return "an unknown BLAS"
    pool = pools[0]
    kernel = pool.get("architecture", "unknown")
    return (
        f"{pool['internal_api']} {pool['version']}, kernel {kernel}, {pool['num_threads']} threads"
    )
