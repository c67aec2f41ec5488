// `print` in a kernel. Numbers look as they do in Python.
#include <cstdlib>
#include <cstring>

#include "fault.h"
#include "scheduler.h"

namespace cubepy {
namespace {

// The fewest digits that give the number back.
template <class Float>
std::string shortest(Float value) {
  if (value != value) return "nan";
  if (__builtin_isinf(value)) return value < 0 ? "-inf" : "inf";
  int decimals = 0;
  std::string scientific;
  while (Float(strtod((scientific = format("%.*e", decimals, value)).c_str(), nullptr)) != value) {
    ++decimals;
  }
  const int exponent = atoi(strchr(scientific.c_str(), 'e') + 1);
  if (exponent < -4 || exponent >= 16) return scientific;
  const int places = decimals > exponent ? decimals - exponent : 1;
  return format("%.*f", places, strtod(scientific.c_str(), nullptr));
}

}  // namespace

void print_text(Unit* unit, const char* text, int bytes) {
  Fiber::of(unit).line.append(text, bytes);
}

void print_bool(Unit* unit, bool value) { Fiber::of(unit).line += value ? "True" : "False"; }
void print_signed(Unit* unit, i64 value) { Fiber::of(unit).line += format("%lld", value); }
void print_unsigned(Unit* unit, u64 value) { Fiber::of(unit).line += format("%llu", value); }
void print_f32(Unit* unit, float value) { Fiber::of(unit).line += shortest(value); }
void print_f64(Unit* unit, double value) { Fiber::of(unit).line += shortest(value); }

void print_end(Unit* unit) {
  Fiber& fiber = Fiber::of(unit);
  Scheduler& scheduler = *fiber.scheduler;
  scheduler.launch().write(Channel::printed, scheduler.cluster_number(), fiber.line += '\n');
  fiber.line.clear();
}

}  // namespace cubepy
