// Runs the units of one cluster at a time on one thread, as fibers that take turns.
#pragma once

#include <string>
#include <vector>

#include "context.h"
#include "launch.h"

namespace cubepy {

constexpr int PLANE_DIM = 32;

struct Fiber;

// Where a fixed set of units gathers for a collective or a barrier.
struct Meeting {
  int live = 0;  // members that have not exited
  std::vector<Fiber*> present;

  void reset(int members) {
    live = members;
    present.clear();
  }
};

struct Fiber : Unit {
  static Fiber& of(Unit* unit) { return *static_cast<Fiber*>(unit); }

  Context context;
  Scheduler* scheduler;
  int index;     // in the cluster
  int position;  // in the cube
  Meeting* plane;
  Meeting* cube;
  bool exited;
  bool leads;  // whether it is the one to compute for a meeting
  int spins;

  // The instruction that it is blocked in, or was last.
  const char* instruction;
  Site site;
  void* operands;

  std::string line;  // what it is printing

  int lane() const { return position % PLANE_DIM; }
  std::string name() const;
  std::string cube_name() const;
};

class Scheduler {
 public:
  virtual ~Scheduler() = default;

  void join(Launch& launch);
  // Runs clusters until the launch has no more (true), or until a heartbeat (false).
  bool run();

  Launch& launch() const { return *launch_; }
  const LaunchSpec& spec() const { return launch_->spec; }
  u64 cluster_number() const { return share_.next - 1; }
  int units_per_cube() const { return units_per_cube_; }
  std::vector<Fiber>& fibers() { return fibers_; }

  // Suspends the running fiber until it is woken.
  void block(Fiber& fiber, Site site, const char* instruction);
  void wake(Fiber& fiber) { ready_[ready_end_++ & ready_mask_] = &fiber; }
  // Lets every other fiber that is ready take a turn.
  void yield(Fiber& fiber);
  void attend(Fiber& fiber);

  // Blocks until all the live members are present. Then one of them gets true, computes for all
  // from their `operands`, and calls `release`; only then do the others get false.
  bool meet(Meeting& meeting, Fiber& fiber, Site site, const char* instruction,
            void* operands = nullptr);
  void release(Meeting& meeting, const Fiber& leader);
  void leave(Meeting& meeting);

  // What the emulator adds. All units of a meeting have passed a barrier:
  virtual void synchronized(const Meeting&) {}
  virtual void fenced(Fiber&) {}
  // The value that a shuffle takes from a lane that has exited or does not exist.
  virtual u32 absent_value() const { return 0; }
  // A unit exchanges values with such a lane, as a reduction would.
  virtual void partner_absent(const Fiber&, Site, int /* lane */) {}

 protected:
  virtual void cluster_started() {}
  virtual void unit_exited(Fiber&) {}
  virtual void cluster_finished() {}
  // Completes one piece of asynchronous work, if there is any.
  virtual bool deliver() { return false; }
  // More about what a deadlocked fiber waits for.
  virtual std::string obstacle(const Fiber&) { return ""; }

 private:
  static void fiber_main(void* fiber);
  void lay_out();
  bool next_cluster();
  void place(Fiber& fiber) const;
  void start_cluster();
  void run_unit(Fiber& fiber);
  void switch_away(Fiber& fiber);
  std::string describe_deadlock();

  Launch* launch_ = nullptr;
  Share share_;
  int origin_[3] = {};  // the position of the cluster's first cube
  bool laid_out_ = false;
  int units_per_cube_ = 0, live_ = 0;
  u32 seen_heartbeat_ = 0;

  std::vector<Fiber> fibers_;
  std::vector<Meeting> planes_, cubes_;
  std::vector<Fiber*> ready_;  // a ring
  u32 ready_start_ = 0, ready_end_ = 0, ready_mask_ = 0;

  Context home_ = nullptr;
  Pages stacks_, shared_;
  u8* stack_base_ = nullptr;
  size_t stack_pitch_ = 0;
  std::string fault_;
};

}  // namespace cubepy
