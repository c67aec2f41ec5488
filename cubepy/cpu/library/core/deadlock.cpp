// The report of who waits where, when no unit can go on.
#include "fault.h"
#include "scheduler.h"

namespace cubepy {

std::string Scheduler::describe_deadlock() {
  auto state = [this](const Fiber& fiber) {
    if (fiber.exited) return std::string("exited");
    return format("in %s at %s%s", fiber.instruction, line_of(fiber.site).c_str(),
                  obstacle(fiber).c_str());
  };
  std::string report = "deadlock: no unit can go on, and no copy is in flight";
  for (size_t start = 0, end; start < fibers_.size(); start = end) {
    const Fiber& first = fibers_[start];
    const std::string common = state(first);
    end = start + 1;
    while (end < fibers_.size() && fibers_[end].cube == first.cube &&
           state(fibers_[end]) == common) {
      ++end;
    }
    const int last = fibers_[end - 1].position;
    const std::string units = last == first.position
                                  ? format("unit %d", last)
                                  : format("units %d to %d", first.position, last);
    report += format("\n  %s of %s: %s", units.c_str(), first.cube_name().c_str(), common.c_str());
  }
  return report;
}

}  // namespace cubepy
