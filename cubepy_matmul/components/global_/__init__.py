"""The global level: how operands travel to shared memory, and results back."""

from cubepy_matmul.components.global_.multi_stage import MultiStage
from cubepy_matmul.components.global_.ports import Ports
from cubepy_matmul.components.global_.protocol import Crew, GlobalMatmul
from cubepy_matmul.components.global_.read.distribution import (
    Cooperative,
    Cyclic,
    Distribution,
    Ordered,
    Strided,
    Tilewise,
    VectorGrid,
)
from cubepy_matmul.components.global_.read.in_place import InPlace
from cubepy_matmul.components.global_.read.packer import Packer
from cubepy_matmul.components.global_.read.protocol import (
    Cursor,
    Route,
    Source,
    StageReader,
    Transfer,
    Window,
)
from cubepy_matmul.components.global_.read.reader import Reader
from cubepy_matmul.components.global_.read.repacked import Repacked
from cubepy_matmul.components.global_.read.tma import TmaReader
from cubepy_matmul.components.global_.specialized import Specialized
from cubepy_matmul.components.global_.write.plane import PlaneWriter
from cubepy_matmul.components.global_.write.protocol import Sink, Writer
from cubepy_matmul.components.global_.write.tma import TmaWriter
from cubepy_matmul.components.global_.write.unit import UnitWriter

__all__ = [
    "Cooperative",
    "Crew",
    "Cursor",
    "Cyclic",
    "Distribution",
    "GlobalMatmul",
    "InPlace",
    "MultiStage",
    "Ordered",
    "Packer",
    "PlaneWriter",
    "Ports",
    "Reader",
    "Repacked",
    "Route",
    "Sink",
    "Source",
    "Specialized",
    "StageReader",
    "Strided",
    "Tilewise",
    "TmaReader",
    "TmaWriter",
    "Transfer",
    "UnitWriter",
    "VectorGrid",
    "Window",
    "Writer",
]
