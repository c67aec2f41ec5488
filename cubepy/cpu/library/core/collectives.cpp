// The barriers and plane operations that both runtimes have.
#include "scheduler.h"

namespace cubepy {
namespace {

struct ShuffleOperands {
  u32 value;
  int source;
  u32 result;
};

void synchronize(Meeting& meeting, Fiber& fiber, Site site, const char* instruction) {
  Scheduler& scheduler = *fiber.scheduler;
  if (!scheduler.meet(meeting, fiber, site, instruction)) return;
  scheduler.synchronized(meeting);
  scheduler.release(meeting, fiber);
}

// Hardware reads five bits of the operand. Past an end of the plane, a lane keeps its own value.
int source_lane(Shuffle mode, int own, int operand) {
  operand &= PLANE_DIM - 1;
  switch (mode) {
    case Shuffle::xor_: return own ^ operand;
    case Shuffle::up: return own >= operand ? own - operand : own;
    case Shuffle::down: return own + operand < PLANE_DIM ? own + operand : own;
    default: return operand;
  }
}

}  // namespace

void sync_cube(Unit* unit, Site site) {
  synchronize(*Fiber::of(unit).cube, Fiber::of(unit), site, "sync_cube");
}

void sync_plane(Unit* unit, Site site) {
  synchronize(*Fiber::of(unit).plane, Fiber::of(unit), site, "sync_plane");
}

void memory_fence(Unit* unit, Site) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  Fiber::of(unit).scheduler->fenced(Fiber::of(unit));
}

u32 shuffle(Unit* unit, Site site, Shuffle mode, u32 value, int lane) {
  Fiber& fiber = Fiber::of(unit);
  Scheduler& scheduler = *fiber.scheduler;
  ShuffleOperands own{value, source_lane(mode, fiber.lane(), lane), 0};
  if (scheduler.meet(*fiber.plane, fiber, site, "a shuffle", &own)) {
    u32 values[PLANE_DIM];
    u32 lanes = 0;
    const u32 absent = scheduler.absent_value();
    for (u32& each : values) each = absent;
    for (Fiber* member : fiber.plane->present) {
      values[member->lane()] = static_cast<ShuffleOperands*>(member->operands)->value;
      lanes |= 1u << member->lane();
    }
    for (Fiber* member : fiber.plane->present) {
      auto& operands = *static_cast<ShuffleOperands*>(member->operands);
      if (mode == Shuffle::xor_ && !(lanes >> operands.source & 1))
        scheduler.partner_absent(*member, site, operands.source);
      operands.result = values[operands.source];
    }
    scheduler.release(*fiber.plane, fiber);
  }
  return own.result;
}

u32 ballot(Unit* unit, Site site, bool condition) {
  Fiber& fiber = Fiber::of(unit);
  u32 own = u32(condition) << fiber.lane();
  if (fiber.scheduler->meet(*fiber.plane, fiber, site, "a ballot", &own)) {
    u32 bits = 0;
    for (Fiber* member : fiber.plane->present) bits |= *static_cast<u32*>(member->operands);
    for (Fiber* member : fiber.plane->present) *static_cast<u32*>(member->operands) = bits;
    fiber.scheduler->release(*fiber.plane, fiber);
  }
  return own;
}

}  // namespace cubepy
