// A thread that changes `heartbeat` while launches run, so that a kernel's poll is one comparison.
#pragma once

#include "../abi.h"

namespace cubepy {

constexpr int BEAT_MILLISECONDS = 50;

// The heart beats from a `begin_heartbeat` until some time after its `end_heartbeat`.
void begin_heartbeat();
void end_heartbeat();

// Makes every running kernel attend now.
void beat();

i64 nanoseconds();

}  // namespace cubepy
