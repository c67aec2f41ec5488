// What a unit's asynchronous copies need when it exits.
#pragma once

#include "../core/scheduler.h"

namespace cubepy {

void finish_copies(Fiber& fiber);
void finish_tma_stores(Fiber& fiber);

}  // namespace cubepy
