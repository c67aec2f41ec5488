#include "mbarrier.h"

#include <algorithm>

#include "access.h"

namespace cubepy {
namespace {

constexpr int BARRIER_BYTES = 8;
constexpr int MAX_COUNT = (1 << 20) - 1;

std::string barrier_name(Gpu& gpu, const Mbarrier& barrier) {
  return format("the barrier at %s", describe_offset(gpu, barrier.offset).c_str());
}

// A wait knows only the current phase and the last, so the next may end only after it. The lanes of
// a plane wait together, so one of them vouches for all.
void check_watchers(Gpu& gpu, const Mbarrier& barrier) {
  auto plane_bit = [&](const Touch& wait) {
    return 1u << gpu.fibers()[wait.unit].position / PLANE_DIM;
  };
  u32 in_time = 0;
  for (const Touch& wait : barrier.watchers) {
    if (barrier.handover.covers(wait.stamp)) in_time |= plane_bit(wait);
  }
  for (const Touch& wait : barrier.watchers) {
    if (in_time & plane_bit(wait)) continue;
    fault(gpu.fibers()[wait.unit], wait.site,
          "may come to this wait two phases late, and read the wrong parity: phase %u of %s ends "
          "with the arrival by %s, and no arrival of that phase comes after this wait",
          barrier.phase, barrier_name(gpu, barrier).c_str(),
          who_and_where(gpu, barrier.last_arrival).c_str());
  }
}

void see_phase_end(const Step& step, Mbarrier& barrier) {
  barrier.handover.acquire(step.state.knowledge);
  barrier.watchers.push_back(step.touch(Use::barrier));
}

void end_phase(Gpu& gpu, Mbarrier& barrier) {
  if (!barrier.in_flight.empty() && gpu.spec().check_races) {
    const Touch& work = barrier.in_flight.front();
    fault(gpu.fibers()[work.unit], work.site,
          "starts a copy that counts on %s, whose phase %u ends before the copy lands. The last "
          "arrival was by %s; expect all of a phase's bytes no later than that, and count each "
          "arrive_after_copies among its %d arrivals",
          barrier_name(gpu, barrier).c_str(), barrier.phase,
          who_and_where(gpu, barrier.last_arrival).c_str(), barrier.arrivals);
  }
  if (gpu.spec().check_races) check_watchers(gpu, barrier);
  barrier.watchers.clear();
  ++barrier.phase;
  barrier.pending = barrier.arrivals;
  barrier.ended = barrier.next_end();
  barrier.handover.release(barrier.ended);
  barrier.handover.seal();
  for (Fiber* waiter : barrier.waiters) {
    see_phase_end(Step(waiter, waiter->site), barrier);
    gpu.state(*waiter).awaited = nullptr;
    gpu.wake(*waiter);
  }
  barrier.waiters.clear();
}

void count(Gpu& gpu, Mbarrier& barrier, const Touch& by, int arrivals, i64 bytes) {
  const Fiber& fiber = gpu.fibers()[by.unit];
  if (arrivals > barrier.pending) {
    fault(fiber, by.site,
          "arrives on %s once too often: phase %u has had all its %d arrivals, the last by %s",
          barrier_name(gpu, barrier).c_str(), barrier.phase, barrier.arrivals,
          who_and_where(gpu, barrier.last_arrival).c_str());
  }
  if (arrivals) barrier.last_arrival = by;
  barrier.pending -= arrivals;
  barrier.pending_bytes -= bytes;
  if (std::abs(barrier.pending_bytes) > MAX_COUNT) {
    fault(fiber, by.site, "leaves %lld bytes pending on %s; the limit is %d either way",
          barrier.pending_bytes, barrier_name(gpu, barrier).c_str(), MAX_COUNT);
  }
  if (barrier.pending == 0 && barrier.pending_bytes == 0) end_phase(gpu, barrier);
}

void arrive(const Step& step, const void* address, int rank, i64 expected_bytes) {
  Mbarrier& barrier = find_barrier(step, address, rank);
  const Touch arrival = step.touch(Use::barrier);
  if (rank != step.rank())
    step.gpu.cube(rank).visits[arrival.stamp.agent] = {arrival, "an arrival"};
  announce_arrival(step, barrier);
  count(step.gpu, barrier, arrival, 1, -expected_bytes);
}

void check_peer(const Step& step, int rank) {
  if (rank < 0 || rank >= step.gpu.spec().cluster) {
    fault(step.fiber, step.site, "names cube %d of a cluster of %d", rank, step.gpu.spec().cluster);
  }
  const Fiber& peer = step.gpu.first_unit(rank);
  if (peer.cube->live == 0) {
    fault(step.fiber, step.site,
          "reaches into the shared memory of %s, which has exited; end the kernel with "
          "sync_cluster()",
          peer.cube_name().c_str());
  }
}

}  // namespace

Mbarrier& find_barrier(const Step& step, const void* address, int rank) {
  const int offset = shared_offset(step, address, BARRIER_BYTES, BARRIER_BYTES, "a barrier");
  const bool remote = rank != step.rank();
  if (remote) check_peer(step, rank);
  Mbarrier& barrier = step.gpu.cube(rank).mbarriers[offset];
  const bool published = barrier.published.time && step.follows(barrier.published);
  if (barrier.valid && step.follows(barrier.init.stamp) && (published || !remote)) return barrier;

  const char* remedy =
      remote ? "each cube must call init, fence_barrier_init() and sync_cluster() first"
             : "call init and then sync_cube() first";
  const std::string place = format("%s in %s", describe_offset(step.gpu, offset).c_str(),
                                   step.gpu.first_unit(rank).cube_name().c_str());
  if (!barrier.valid) {
    fault(step.fiber, step.site, "uses the barrier at %s, which is not initialised; %s",
          place.c_str(), remedy);
  }
  fault(step.fiber, step.site,
        "uses the barrier at %s, in a race with its initialisation by %s; %s", place.c_str(),
        who_and_where(step.gpu, barrier.init).c_str(), remedy);
}

void announce_arrival(const Step& step, Mbarrier& barrier) {
  if (barrier.phase > 0 && !step.follows(barrier.ended)) {
    fault(step.fiber, step.site,
          "arrives for phase %u of %s, but no wait before this has seen phase %u end, after the "
          "arrival by %s. Either the barrier's count of %d is too small, or a wait is missing or "
          "has the wrong parity",
          barrier.phase, barrier_name(step.gpu, barrier).c_str(), barrier.phase - 1,
          who_and_where(step.gpu, barrier.last_arrival).c_str(), barrier.arrivals);
  }
  barrier.handover.release(step.state.knowledge);
}

void expect_work(Mbarrier& barrier, const Touch& work) { barrier.in_flight.push_back(work); }

void settle(Gpu& gpu, Mbarrier& barrier, const Touch& work, int arrivals, i64 bytes) {
  // Work is delivered in the order of its issue.
  barrier.in_flight.erase(barrier.in_flight.begin());
  count(gpu, barrier, work, arrivals, bytes);
}

std::string describe_wait(Gpu& gpu, const Mbarrier& barrier) {
  std::string text = format(", on %s, whose phase %u (parity %u) lacks %d of %d arrivals",
                            barrier_name(gpu, barrier).c_str(), barrier.phase, barrier.phase % 2,
                            barrier.pending, barrier.arrivals);
  if (barrier.pending_bytes > 0) text += format(" and %lld bytes", barrier.pending_bytes);
  if (barrier.pending_bytes < 0)
    text += format(" and has %lld bytes that it did not expect", -barrier.pending_bytes);
  return text + format("; it was initialised at %s", line_of(barrier.init.site).c_str());
}

void barrier_init(Unit* unit, Site site, void* address, int arrivals) {
  const Step step(unit, site);
  const int offset = shared_offset(step, address, BARRIER_BYTES, BARRIER_BYTES, "a barrier");
  if (arrivals < 1 || arrivals > MAX_COUNT) {
    fault(step.fiber, site, "gives a barrier a count of %d; use 1 to %d", arrivals, MAX_COUNT);
  }
  touch_shared(step, step.touch(Use::barrier), step.rank(), offset, BARRIER_BYTES);
  Mbarrier& barrier = step.cube().mbarriers[offset];
  if (barrier.ended.agent == 0) barrier.ended.agent = step.gpu.new_agent();
  barrier.valid = true;
  barrier.offset = offset;
  barrier.arrivals = barrier.pending = arrivals;
  barrier.pending_bytes = barrier.phase = 0;
  barrier.init = barrier.last_arrival = step.touch(Use::barrier);
  barrier.published = {};
  barrier.watchers.clear();
}

void barrier_invalidate(Unit* unit, Site site, void* address) {
  const Step step(unit, site);
  Mbarrier& barrier = find_barrier(step, address, step.rank());
  if (!barrier.waiters.empty() || !barrier.in_flight.empty()) {
    fault(step.fiber, site, "invalidates %s while a unit or a copy still uses it",
          barrier_name(step.gpu, barrier).c_str());
  }
  barrier.valid = false;
  step.gpu.shadow(step.rank()).retire_barrier(barrier.offset);
}

void fence_barrier_init(Unit* unit, Site site) {
  const Step step(unit, site);
  for (auto& [offset, barrier] : step.cube().mbarriers) {
    if (barrier.valid && !barrier.published.time && step.follows(barrier.init.stamp)) {
      barrier.published = step.state.knowledge.now();
    }
  }
}

void barrier_arrive(Unit* unit, Site site, void* address) {
  arrive(Step(unit, site), address, unit->cube_pos_cluster, 0);
}

void barrier_arrive_remote(Unit* unit, Site site, void* address, int rank) {
  arrive(Step(unit, site), address, rank, 0);
}

void barrier_expect(Unit* unit, Site site, void* address, int size) {
  if (size < 0) fault(Fiber::of(unit), site, "expects %d bytes; use 0 to %d", size, MAX_COUNT);
  arrive(Step(unit, site), address, unit->cube_pos_cluster, size);
}

void barrier_wait(Unit* unit, Site site, void* address, int parity) {
  const Step step(unit, site);
  Mbarrier& barrier = find_barrier(step, address, step.rank());
  if (parity != 0 && parity != 1)
    fault(step.fiber, site, "waits for parity %d; use 0 or 1", parity);
  if (int(barrier.phase % 2) != parity) return see_phase_end(step, barrier);
  barrier.waiters.push_back(&step.fiber);
  step.state.awaited = &barrier;
  step.gpu.block(step.fiber, site, "a wait");
}

}  // namespace cubepy
