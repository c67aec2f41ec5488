// Barriers that count whole planes, and the registers that warpgroups hand to each other.
#pragma once

#include "gpu.h"

namespace cubepy {

// Checks how the units of a cube came to `sync_cube`.
void check_sync_cube(const Meeting& cube);

// What a unit lacks, if it waits at a named barrier or for registers.
std::string describe_warp_wait(Gpu& gpu, const Fiber& fiber);

}  // namespace cubepy
