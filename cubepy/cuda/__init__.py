"""The CUDA runtime: NVRTC and the driver, through cuda-python. Importing it loads neither."""

from cubepy.cuda.client import CudaRuntime
from cubepy.cuda.compiled import CompiledKernel, compile_kernel
from cubepy.cuda.nvrtc import nvrtc_version
from cubepy.cuda.resources import Resources

__all__ = ["CompiledKernel", "CudaRuntime", "Resources", "compile_kernel", "nvrtc_version"]
