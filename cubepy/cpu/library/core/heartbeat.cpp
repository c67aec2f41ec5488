#include "heartbeat.h"

#include <pthread.h>
#include <time.h>

#include <atomic>

#include "pool.h"

namespace cubepy {

volatile u32 heartbeat = 0;

namespace {

constexpr int IDLE_BEATS = 40;

std::atomic<int> running_launches{0};
std::atomic<bool> beating{false};

void* keep_beating(void*) {
  do {
    for (int idle = 0; idle < IDLE_BEATS; idle = running_launches ? 0 : idle + 1) {
      timespec interval{0, BEAT_MILLISECONDS * 1'000'000};
      nanosleep(&interval, nullptr);
      beat();
    }
    beating = false;
    // A launch that began just now may have seen the flag still set.
  } while (running_launches && !beating.exchange(true));
  return nullptr;
}

[[gnu::constructor]] void forget_heartbeat_on_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    running_launches = 0;
    beating = false;
  });
}

}  // namespace

void begin_heartbeat() {
  ++running_launches;
  if (!beating && !beating.exchange(true) && !start_thread(keep_beating, nullptr)) beating = false;
}

void end_heartbeat() { --running_launches; }

void beat() { __atomic_fetch_add(&heartbeat, 1, __ATOMIC_SEQ_CST); }

i64 nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000ll + now.tv_nsec;
}

}  // namespace cubepy
