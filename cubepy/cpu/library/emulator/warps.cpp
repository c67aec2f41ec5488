#include "warps.h"

#include <algorithm>

namespace cubepy {
namespace {

constexpr int REGISTERS_PER_SM = 65536, MIN_REGISTERS = 24, MAX_REGISTERS = 256;
constexpr char GROW_REGISTERS[] = "grow_registers";

int arrived_units(const NamedBarrier& barrier) {
  return PLANE_DIM * __builtin_popcount(barrier.planes);
}

void check_same_site(const Fiber& fiber, const Fiber& other) {
  if (fiber.site == other.site) return;
  fault(fiber, fiber.site,
        "is in %s here while unit %d of the same plane is in the one at %s; all the lanes of a "
        "plane must reach the same barrier",
        fiber.instruction, other.position, line_of(other.site).c_str());
}

void join_named(const Step& step, int number, int units, bool wait) {
  NamedBarrier& barrier = step.cube().named[number];
  Meeting& plane = *step.fiber.plane;
  const u32 bit = 1u << step.fiber.position / PLANE_DIM;
  if (barrier.planes && barrier.units != units) {
    fault(step.fiber, step.site, "counts %d units for named barrier %d, which counts %d since %s",
          units, number, barrier.units, line_of(barrier.site).c_str());
  }
  if (barrier.planes & bit) {
    fault(step.fiber, step.site,
          "uses named barrier %d again before it has completed; its plane is among the %d of %d "
          "units that have arrived since %s",
          number, arrived_units(barrier), units, line_of(barrier.site).c_str());
  }
  if (number == 0 && !step.fiber.cube->present.empty()) {
    fault(step.fiber, step.site, "uses named barrier 0 while the sync_cube at %s does; use 1 to 15",
          line_of(step.fiber.cube->present[0]->site).c_str());
  }
  if (!barrier.planes) barrier.site = step.site;
  barrier.units = units;
  barrier.planes |= bit;
  for (Fiber* lane : plane.present) {
    check_same_site(step.fiber, *lane);
    barrier.handover.release(step.gpu.state(*lane).knowledge);
    if (wait) barrier.waiters.push_back(lane);
    if (wait) step.gpu.state(*lane).awaited_named = &barrier;
  }
  wait ? plane.present.clear() : step.gpu.release(plane, step.fiber);
}

void complete_named(Gpu& gpu, NamedBarrier& barrier) {
  barrier.handover.seal();
  for (Fiber* waiter : barrier.waiters) {
    barrier.handover.acquire(gpu.state(*waiter).knowledge);
    gpu.state(*waiter).awaited_named = nullptr;
    gpu.wake(*waiter);
  }
  barrier = {};
}

// What the compiler gives each unit of a kernel that uses `setmaxnreg`: all that its bounds allow.
int launch_registers(const Gpu& gpu) {
  const int groups = (gpu.units_per_cube() + WARPGROUP_DIM - 1) / WARPGROUP_DIM;
  const int units = groups * WARPGROUP_DIM * std::max(gpu.spec().cubes_per_sm, 1);
  return std::min(MAX_REGISTERS, REGISTERS_PER_SM / units / 8 * 8);
}

void move_registers(const Step& step, int count, bool increase) {
  const int at_launch = launch_registers(step.gpu);
  // With room for the most, the compiler may choose fewer, so the first change is the first fact.
  const bool known = step.state.registers || at_launch < MAX_REGISTERS;
  const int held = step.state.registers ? step.state.registers : at_launch;
  if (known && (increase ? count < held : count > held)) {
    fault(step.fiber, step.site, "%s its registers from %d to %d; use %s",
          increase ? "grows" : "shrinks", held, count,
          increase ? "shrink_registers" : GROW_REGISTERS);
  }
  CubeState& cube = step.cube();
  while (cube.free_registers < count - held) {
    cube.short_of_registers.push_back(&step.fiber);
    step.gpu.block(step.fiber, step.site, GROW_REGISTERS);
  }
  cube.free_registers -= count - held;
  for (Fiber* waiter : cube.short_of_registers) step.gpu.wake(*waiter);
  cube.short_of_registers.clear();
  for (Fiber* member : step.state.warpgroup->present) step.gpu.state(*member).registers = count;
}

}  // namespace

void check_sync_cube(const Meeting& cube) {
  const Fiber* first_of_plane[PLANE_DIM] = {};
  for (const Fiber* unit : cube.present) {
    const Fiber*& first = first_of_plane[unit->position / PLANE_DIM];
    if (first) check_same_site(*unit, *first);
    first = unit;
  }
}

std::string describe_warp_wait(Gpu& gpu, const Fiber& fiber) {
  const CubeState& cube = gpu.cube(fiber.cube_pos_cluster);
  if (const NamedBarrier* barrier = gpu.state(fiber).awaited_named) {
    return format(", number %d, where %d of %d units have arrived", int(barrier - cube.named),
                  arrived_units(*barrier), barrier->units);
  }
  if (fiber.instruction != GROW_REGISTERS || cube.short_of_registers.empty()) return "";
  return format("; units start with %d registers, and other warpgroups have freed only %d more",
                launch_registers(gpu), cube.free_registers);
}

void named_barrier(Unit* unit, Site site, int number, int units, bool wait) {
  const Step step(unit, site);
  if (number < 0 || number >= NAMED_BARRIERS) {
    fault(step.fiber, site, "uses named barrier %d; a cube has 0 to 15", number);
  }
  if (units <= 0 || units % PLANE_DIM) {
    fault(step.fiber, site, "counts %d units for a named barrier; use a multiple of 32", units);
  }
  if (!step.gpu.meet(*step.fiber.plane, step.fiber, site, "a named barrier", &number)) return;
  for (const Fiber* lane : step.fiber.plane->present) {
    const int other = *static_cast<int*>(lane->operands);
    if (other == number) continue;
    fault(step.fiber, site, "uses named barrier %d while unit %d of the same plane uses %d", number,
          lane->position, other);
  }
  join_named(step, number, units, wait);
  NamedBarrier& barrier = step.cube().named[number];
  if (arrived_units(barrier) == units) complete_named(step.gpu, barrier);
  if (wait) step.gpu.block(step.fiber, site, step.fiber.instruction);
}

void sync_cluster(Unit* unit, Site site) {
  const Step step(unit, site);
  Meeting& cluster = step.gpu.whole_cluster();
  if (!step.gpu.meet(cluster, step.fiber, site, "sync_cluster")) return;
  step.gpu.synchronized(cluster);
  step.gpu.release(cluster, step.fiber);
}

void set_max_registers(Unit* unit, Site site, int count, bool increase) {
  const Step step(unit, site);
  if (count < MIN_REGISTERS || count > MAX_REGISTERS || count % 8) {
    fault(step.fiber, site, "asks for %d registers; use a multiple of 8 from 24 to 256", count);
  }
  Meeting& warpgroup = *step.state.warpgroup;
  const char* instruction = increase ? GROW_REGISTERS : "shrink_registers";
  if (!step.converge(warpgroup, WARPGROUP_DIM, instruction, nullptr)) return;
  move_registers(step, count, increase);
  step.gpu.release(warpgroup, step.fiber);
}

}  // namespace cubepy
