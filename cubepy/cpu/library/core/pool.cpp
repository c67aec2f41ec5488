#include "pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "heartbeat.h"

namespace cubepy {
namespace {

// Launches come in bursts, and a thread that sleeps takes tens of microseconds to wake.
constexpr i64 SPIN_NANOSECONDS = 200'000;

template <class Condition>
bool spin_until(Condition holds) {
  for (i64 start = nanoseconds(); !holds(); sched_yield()) {
    if (nanoseconds() - start > SPIN_NANOSECONDS) return false;
  }
  return true;
}

// Never destroyed, since its threads outlive `main`.
Pool* the_pool = new Pool;

[[gnu::constructor]] void replace_pool_on_fork() {
  pthread_atfork(nullptr, nullptr, [] { the_pool = new Pool; });
}

}  // namespace

bool start_thread(void* (*run)(void*), void* argument) {
  pthread_t thread;
  return pthread_create(&thread, nullptr, run, argument) == 0 && pthread_detach(thread) == 0;
}

Pool& Pool::instance() { return *the_pool; }

void Pool::recruit(Launch& launch, int wanted) {
  auto run = [](void* pool) -> void* {
    static_cast<Pool*>(pool)->serve();
    return nullptr;
  };
  {
    std::lock_guard<std::mutex> guard(lock_);
    while (threads_ < wanted && start_thread(run, this)) ++threads_;
    launches_.push_back(&launch);
    ++posts_;
  }
  if (wanted + 1 == launch.spec.threads) return posted_.notify_all();
  for (int i = 0; i < wanted; ++i) posted_.notify_one();
}

bool Pool::dismiss(Launch& launch) {
  std::unique_lock<std::mutex> guard(lock_);
  launches_.erase(std::remove(launches_.begin(), launches_.end(), &launch), launches_.end());
  guard.unlock();
  auto all_left = [&] { return launch.helpers == 0; };
  if (spin_until(all_left)) return true;
  guard.lock();
  return left_.wait_for(guard, std::chrono::milliseconds(BEAT_MILLISECONDS), all_left);
}

void Pool::serve() {
  for (;;) {
    Launch& launch = await_launch();
    launch.help();
    std::lock_guard<std::mutex> guard(lock_);
    if (--launch.helpers == 0) left_.notify_all();
  }
}

Launch& Pool::await_launch() {
  for (;;) {
    const u32 seen = posts_;
    std::unique_lock<std::mutex> guard(lock_);
    for (Launch* launch : launches_) {
      if (launch->has_work() && launch->helpers + 1 < launch->spec.threads) {
        ++launch->helpers;
        return *launch;
      }
    }
    guard.unlock();
    if (spin_until([&] { return posts_ != seen; })) continue;
    guard.lock();
    if (posts_ == seen) posted_.wait(guard);
  }
}

}  // namespace cubepy
