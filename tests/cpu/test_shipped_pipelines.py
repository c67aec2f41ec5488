"""Faults planted in the matmul's own pipelines, by changing one kind of operation in their IR."""

import itertools
import re

import attrs
import numpy as np
import pytest

import cubepy
from cubepy.cpu.client import HostClient
from cubepy.ir import instructions as ir
from cubepy.ir.kernel import scopes, walk
from cubepy.ir.operations import Load, Store
from cubepy.ir.values import Constant
from cubepy_matmul import matmul

# A client loads each kernel once, so each planted fault gets its own, by another spelling of 4 SMs.
SM_COUNTS = ("4".zfill(digits) for digits in itertools.count(2))


def drop(operation):
    return None


def wait_less(operation):
    return attrs.evolve(operation, pending=operation.pending + 64)


def count_one_more(operation):
    arrivals = operation.arrivals
    return attrs.evolve(operation, arrivals=Constant(arrivals.value + 1, arrivals.type))


def wrong_phase(operation):
    return attrs.evolve(operation, parity=Constant(1, operation.parity.type))


def changed(scope, kind, change):
    operations = []
    for operation in scope:
        if isinstance(operation, kind):
            operation = change(operation)
        elif scopes(operation):
            fields = attrs.asdict(operation, recurse=False).items()
            inner = {name: changed(x, kind, change) for name, x in fields if isinstance(x, list)}
            operation = attrs.evolve(operation, **inner)
        operations += [operation] if operation else []
    return operations


@pytest.mark.parametrize(
    ("target", "strategy", "kind", "change", "message", "blamed"),
    [
        ("sm_90a", "hopper", ir.BarrierWait, wrong_phase, "once too often", [ir.BarrierExpect]),
        ("sm_90a", "hopper", ir.BarrierInit, count_one_more, "deadlock", [ir.BarrierWait]),
        ("sm_90a", "hopper", ir.WgmmaWait, wait_less, "wgmma may still", [ir.TmaLoad, ir.Wgmma]),
        ("sm_90a", "hopper", ir.WgmmaFence, drop, "wgmma_fence", [ir.Wgmma]),
        ("sm_90a", "hopper", ir.FenceAsyncProxy, drop, "fence_async_proxy", [ir.TmaStore]),
        ("sm_90a", "hopper", ir.TmaStoreWait, drop, "may still be reading", [ir.TmaStore]),
        ("sm_80", "multi_stage", ir.CopyAsyncWait, wait_less, "landed", [ir.CopyAsync]),
        ("sm_80", "multi_stage", ir.SyncCube, drop, "race", [ir.LoadMatrix, ir.CopyAsync]),
        ("sm_80", "simple", Store, drop, "before anything has written it", [Load]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught_at_its_lines(
    monkeypatch, target, strategy, kind, change, message, blamed
):
    load, operations = HostClient.load, []

    def load_with_fault(client, definition):
        operations.extend(walk(definition.body))
        return load(client, attrs.evolve(definition, body=changed(definition.body, kind, change)))

    monkeypatch.setattr(HostClient, "load", load_with_fault)
    a = np.ones((512, 512), np.float16)
    with (
        cubepy.use(f"emulator:{target}:{next(SM_COUNTS)}"),
        pytest.raises(cubepy.ExecutionError, match=message) as caught,
    ):
        matmul(a, a.T, strategy=strategy)
    named = set(re.findall(r"/\S+\.py:\d+", str(caught.value).partition("\n\n")[0]))
    for side in blamed:
        assert named & {str(op.site) for op in operations if isinstance(op, side)}, caught.value
