"""The CPU runtime and the GPU emulator, which both compile kernels with the host's C++ compiler."""

from cubepy.cpu.client import CpuRuntime, EmulatorRuntime
from cubepy.cpu.compiler import find_compiler
from cubepy.cpu.settings import ignore_races, profile_memory
from cubepy.cpu.traffic import LineTraffic, MemoryProfile

__all__ = [
    "CpuRuntime",
    "EmulatorRuntime",
    "LineTraffic",
    "MemoryProfile",
    "find_compiler",
    "ignore_races",
    "profile_memory",
]
