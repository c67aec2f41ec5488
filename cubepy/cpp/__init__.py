"""Prints a kernel's IR as C++: one shared printer, and a dialect for each kind of compiler."""

from cubepy.cpp.cuda.dialect import CudaDialect
from cubepy.cpp.dialect import Dialect
from cubepy.cpp.host.dialect import HostDialect
from cubepy.cpp.names import entry_name
from cubepy.cpp.printer import print_kernel
from cubepy.ir.instructions import ManualMma, MmaShape

__all__ = [
    "CudaDialect",
    "Dialect",
    "HostDialect",
    "ManualMma",
    "MmaShape",
    "entry_name",
    "print_kernel",
]
