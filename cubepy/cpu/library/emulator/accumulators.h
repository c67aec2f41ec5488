// The rules on the registers that `wgmma` sums into, and its fence, commit and wait.
#pragma once

#include "gpu.h"

namespace cubepy {

// Checks that a `wgmma` may sum into these registers now, and holds them until its wait.
void claim_accumulator(const Step& step, const void* start, int bytes);

}  // namespace cubepy
