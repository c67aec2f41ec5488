#include "fault.h"

#include <cstdarg>
#include <cstdio>

#include "scheduler.h"

namespace cubepy {
namespace {

constexpr char SITE_MARK = '\x1f';

std::string format_list(const char* pattern, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  std::string text(vsnprintf(nullptr, 0, pattern, arguments), '\0');
  vsnprintf(text.data(), text.size() + 1, pattern, again);
  va_end(again);
  return text;
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

std::string line_of(Site site) { return format("%c%d%c", SITE_MARK, site, SITE_MARK); }

void fault(const Fiber& fiber, Site site, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  throw Fault{format("%s: %s %s", line_of(site).c_str(), fiber.name().c_str(), text.c_str())};
}

void fail(Unit* unit, Site site, const char* message) {
  std::string text = message;
  for (char& character : text) {
    if (character == SITE_MARK) character = ' ';
  }
  fault(Fiber::of(unit), site, "stopped: %s", text.c_str());
}

}  // namespace cubepy
