// The threads that help callers with their launches. They start on demand and never end.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "launch.h"

namespace cubepy {

// Starts a detached thread, unless the system has no room for one.
bool start_thread(void* (*run)(void*), void* argument);

class Pool {
 public:
  static Pool& instance();

  // Asks up to `wanted` threads to call `launch.help()`.
  void recruit(Launch& launch, int wanted);

  // Withdraws that request, and waits up to a heartbeat for the helpers. True once all have left.
  bool dismiss(Launch& launch);

 private:
  void serve();
  Launch& await_launch();

  std::mutex lock_;
  std::condition_variable posted_, left_;
  std::vector<Launch*> launches_;
  std::atomic<u32> posts_{0};
  int threads_ = 0;
};

}  // namespace cubepy
