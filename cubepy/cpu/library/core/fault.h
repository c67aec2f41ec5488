// How the library stops a launch, and words the reason.
#pragma once

#include <string>

#include "../abi.h"

namespace cubepy {

struct Fiber;

// Caught where a fiber starts, and raised in Python as an ExecutionError.
struct Fault {
  std::string message;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// Stands for a site in a message. Python puts `file:line` in its place.
std::string line_of(Site site);

// Throws "file:line: unit 3 of cube (0, 0, 0) " followed by the formatted text.
[[noreturn, gnu::cold, gnu::format(printf, 3, 4)]] void fault(const Fiber& fiber, Site site,
                                                              const char* pattern, ...);

}  // namespace cubepy
