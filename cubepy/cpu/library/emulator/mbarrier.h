// mbarriers, as the instructions that count on them see them.
#pragma once

#include "gpu.h"

namespace cubepy {

// The barrier at `address` in the cluster's cube `rank`, once it is seen that the unit may use it.
Mbarrier& find_barrier(const Step& step, const void* address, int rank);

// Checks that the unit's arrival cannot be counted in the phase before, and hands over what it
// knows.
void announce_arrival(const Step& step, Mbarrier& barrier);

// Holds the barrier to account for asynchronous work, until `settle` for the same work.
void expect_work(Mbarrier& barrier, const Touch& work);
void settle(Gpu& gpu, Mbarrier& barrier, const Touch& work, int arrivals, i64 bytes);

std::string describe_wait(Gpu& gpu, const Mbarrier& barrier);

}  // namespace cubepy
