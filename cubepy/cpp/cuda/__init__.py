"""CUDA C++ for NVRTC, with no header: each instruction is a small helper around PTX."""
