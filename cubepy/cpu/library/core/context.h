// Stacks, and switching between them.
#pragma once

#include <cstddef>

#include "../abi.h"

namespace cubepy {

// A suspended stack, whose top holds the registers that a call must preserve.
using Context = void*;

// Suspends the running stack into `from`, and resumes `to`.
extern "C" void cubepy_switch_context(Context* from, Context to);

// A context that calls `start(argument)` on the stack below `top`. `start` must not return.
Context make_context(u8* top, void (*start)(void*), void* argument);

// Page-aligned memory that costs nothing until it is touched.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  ~Pages();

  // At least `bytes` of it. The contents are lost if it has to grow.
  u8* reserve(size_t bytes);

 private:
  u8* start_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace cubepy
