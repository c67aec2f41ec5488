#include "scheduler.h"

#include "fault.h"

namespace cubepy {
namespace {

constexpr int SPINS_PER_TURN = 64;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace

std::string Fiber::cube_name() const {
  return format("cube (%d, %d, %d)", cube_pos[0], cube_pos[1], cube_pos[2]);
}

std::string Fiber::name() const {
  if (!scheduler->spec().fibers) return format("a unit of %s", cube_name().c_str());
  return format("unit %d of %s", position, cube_name().c_str());
}

void Scheduler::join(Launch& launch) {
  launch_ = &launch;
  share_ = {};
  live_ = 0;
  laid_out_ = false;
  seen_heartbeat_ = heartbeat;
}

bool Scheduler::run() {
  while (heartbeat == seen_heartbeat_) {
    if (live_ == 0) {
      if (!next_cluster()) return true;
      start_cluster();
    }
    while (ready_start_ == ready_end_) {
      if (!deliver()) throw Fault{describe_deadlock()};
    }
    cubepy_switch_context(&home_, ready_[ready_start_++ & ready_mask_]->context);
    if (!fault_.empty()) throw Fault{std::move(fault_)};
    if (live_ == 0) cluster_finished();
  }
  seen_heartbeat_ = heartbeat;
  return false;
}

// Sets what stays the same for all the clusters of a launch.
void Scheduler::lay_out() {
  const LaunchSpec& spec = launch_->spec;
  const int* dim = spec.cube_dim;
  // A kernel without fibers has one, which loops over the units itself.
  units_per_cube_ = spec.fibers ? dim[0] * dim[1] * dim[2] : 1;
  const int planes_per_cube = (units_per_cube_ + PLANE_DIM - 1) / PLANE_DIM;
  fibers_.resize(units_per_cube_ * spec.cluster);
  planes_.resize(planes_per_cube * spec.cluster);
  cubes_.resize(spec.cluster);
  while (ready_.size() < fibers_.size()) ready_.resize(ready_.empty() ? 1 : 2 * ready_.size());
  ready_mask_ = ready_.size() - 1;

  // An odd count of cache lines keeps the tops of the stacks in different sets of the cache.
  stack_pitch_ = round_up(spec.stack_bytes, 4096) + 11 * 64;
  stack_base_ = stacks_.reserve(stack_pitch_ * fibers_.size());
  const size_t shared_pitch = round_up(spec.shared_bytes + 1, 1024);
  u8* shared = shared_.reserve(shared_pitch * spec.cluster);

  for (int index = 0; index < int(fibers_.size()); ++index) {
    Fiber& fiber = fibers_[index];
    const int rank = index / units_per_cube_, position = index % units_per_cube_;
    fiber.unit_pos[0] = position % dim[0];
    fiber.unit_pos[1] = position / dim[0] % dim[1];
    fiber.unit_pos[2] = position / dim[0] / dim[1];
    for (int axis = 0; axis < 3; ++axis) fiber.cube_count[axis] = spec.cube_count[axis];
    fiber.cube_pos_cluster = rank;
    fiber.shared = shared + rank * shared_pitch;
    fiber.scheduler = this;
    fiber.index = index;
    fiber.position = position;
    fiber.plane = &planes_[rank * planes_per_cube + position / PLANE_DIM];
    fiber.cube = &cubes_[rank];
    fiber.line.clear();
  }
  fault_.clear();
  laid_out_ = true;
}

bool Scheduler::next_cluster() {
  const LaunchSpec& spec = launch_->spec;
  if (share_.next < share_.end) {
    ++share_.next;
    if ((origin_[0] += spec.cluster) < spec.cube_count[0]) return true;
  } else {
    const Share share = launch_->take_share();
    if (share.next == share.end) return false;
    share_ = {share.next + 1, share.end};
  }
  const u64 cube = cluster_number() * spec.cluster, row = cube / spec.cube_count[0];
  origin_[0] = cube % spec.cube_count[0];
  origin_[1] = row % spec.cube_count[1];
  origin_[2] = row / spec.cube_count[1];
  return true;
}

void Scheduler::place(Fiber& fiber) const {
  fiber.cube_pos[0] = origin_[0] + fiber.cube_pos_cluster;
  fiber.cube_pos[1] = origin_[1];
  fiber.cube_pos[2] = origin_[2];
}

void Scheduler::start_cluster() {
  if (!laid_out_) lay_out();
  for (Meeting& plane : planes_) plane.reset(0);
  for (Meeting& cube : cubes_) cube.reset(units_per_cube_);
  ready_start_ = ready_end_ = 0;
  for (Fiber& fiber : fibers_) {
    place(fiber);
    fiber.heartbeat = seen_heartbeat_;
    fiber.exited = false;
    fiber.spins = 0;
    fiber.context =
        make_context(stack_base_ + (fiber.index + 1) * stack_pitch_, fiber_main, &fiber);
    ++fiber.plane->live;
    wake(fiber);
  }
  live_ = fibers_.size();
  cluster_started();
}

void Scheduler::fiber_main(void* argument) {
  Fiber& fiber = *static_cast<Fiber*>(argument);
  Scheduler& self = *fiber.scheduler;
  try {
    self.run_unit(fiber);
  } catch (Fault& fault) {
    self.fault_ = std::move(fault.message);
  } catch (const std::exception& error) {
    self.fault_ = error.what();
  }
  if (self.fault_.empty()) self.switch_away(fiber);
  cubepy_switch_context(&fiber.context, self.home_);
}

void Scheduler::run_unit(Fiber& fiber) {
  const LaunchSpec& spec = launch_->spec;
  spec.kernel(&fiber, spec.parameters);
  while (!spec.fibers && next_cluster()) {
    place(fiber);
    poll(&fiber);
    spec.kernel(&fiber, spec.parameters);
  }
  fiber.exited = true;
  leave(*fiber.plane);
  leave(*fiber.cube);
  unit_exited(fiber);
  --live_;
}

void Scheduler::switch_away(Fiber& fiber) {
  if (ready_start_ == ready_end_ || heartbeat != seen_heartbeat_) {
    return cubepy_switch_context(&fiber.context, home_);
  }
  Fiber* next = ready_[ready_start_++ & ready_mask_];
  if (next != &fiber) cubepy_switch_context(&fiber.context, next->context);
}

void Scheduler::block(Fiber& fiber, Site site, const char* instruction) {
  fiber.site = site;
  fiber.instruction = instruction;
  switch_away(fiber);
}

void Scheduler::yield(Fiber& fiber) {
  deliver();
  wake(fiber);
  switch_away(fiber);
}

// The fiber keeps its turn, so that what an emulated kernel does never depends on the clock.
void Scheduler::attend(Fiber& fiber) {
  fiber.heartbeat = heartbeat;
  if (fiber.heartbeat == seen_heartbeat_) return;
  ready_[--ready_start_ & ready_mask_] = &fiber;
  cubepy_switch_context(&fiber.context, home_);
}

bool Scheduler::meet(Meeting& meeting, Fiber& fiber, Site site, const char* instruction,
                     void* operands) {
  fiber.site = site;
  fiber.instruction = instruction;
  fiber.operands = operands;
  if (!meeting.present.empty() && meeting.present[0]->instruction != instruction) {
    const Fiber& other = *meeting.present[0];
    fault(fiber, site,
          "reaches %s while unit %d waits for it in %s at %s; both must take the same path",
          instruction, other.position, other.instruction, line_of(other.site).c_str());
  }
  meeting.present.push_back(&fiber);
  if (int(meeting.present.size()) == meeting.live) return true;
  fiber.leads = false;
  switch_away(fiber);
  return fiber.leads;
}

void Scheduler::release(Meeting& meeting, const Fiber& leader) {
  for (Fiber* member : meeting.present) {
    if (member != &leader) wake(*member);
  }
  meeting.present.clear();
}

// As on a GPU, no barrier waits for a unit that has exited.
void Scheduler::leave(Meeting& meeting) {
  if (--meeting.live > 0 && int(meeting.present.size()) == meeting.live) {
    meeting.present.back()->leads = true;
    wake(*meeting.present.back());
  }
}

void attend(Unit* unit) { Fiber::of(unit).scheduler->attend(Fiber::of(unit)); }

void spin(Unit* unit, Site) {
  Fiber& fiber = Fiber::of(unit);
  if (++fiber.spins < SPINS_PER_TURN) return;
  fiber.spins = 0;
  fiber.scheduler->yield(fiber);
}

}  // namespace cubepy
