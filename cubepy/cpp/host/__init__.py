"""C++ for the CPU runtime and the GPU emulator, which calls the library behind `abi.h`."""
