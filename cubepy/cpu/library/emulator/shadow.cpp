#include "shadow.h"

#include <algorithm>
#include <tuple>

namespace cubepy {
namespace {

constexpr size_t READS_WORTH_PRUNING = 256;

// The first of `earlier` that `touch` may race with. The offset is the one within the cell.
std::optional<Hazard> find_race(const std::vector<Touch>& earlier, const Touch& touch,
                                const Knowledge& knowledge) {
  for (const Touch& other : earlier) {
    const int common = other.bytes & touch.bytes;
    if (!common) continue;
    const bool both_atomic = touch.use == Use::atomic && other.use == Use::atomic;
    const bool changes = is_write(touch.use) || is_write(other.use) ||
                         touch.use == Use::atomic || other.use == Use::atomic;
    if (both_atomic || !changes) continue;
    const int byte = __builtin_ctz(common);
    if (!knowledge.seen.covers(other.stamp)) return Hazard{Hazard::unordered, byte, other};
    const bool changes_proxy = is_async_proxy(touch.use) && !is_async_proxy(other.use);
    if (changes_proxy && !knowledge.proxied.covers(other.stamp)) {
      return Hazard{Hazard::unfenced, byte, other};
    }
  }
  return std::nullopt;
}

void forget_bytes(std::vector<Touch>& touches, unsigned short bytes) {
  size_t kept = 0;
  for (Touch& touch : touches) {
    if (touch.bytes &= ~bytes) touches[kept++] = touch;
  }
  touches.resize(kept);
}

auto identity(const Touch& touch) { return std::make_tuple(touch.stamp.agent, touch.bytes, touch.use); }

// Whoever comes after an agent's last read comes after its earlier ones.
void keep_latest(std::vector<Touch>& reads) {
  std::sort(reads.begin(), reads.end(), [](const Touch& a, const Touch& b) {
    return identity(a) != identity(b) ? identity(a) < identity(b) : a.stamp.time > b.stamp.time;
  });
  auto same = [](const Touch& a, const Touch& b) { return identity(a) == identity(b); };
  reads.erase(std::unique(reads.begin(), reads.end(), same), reads.end());
  reads.reserve(2 * reads.size());
}

}  // namespace

void Shadow::reset(int bytes) {
  const size_t count = (bytes + CELL_BYTES - 1) / CELL_BYTES;
  if (cells_.size() < count) cells_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    Cell& cell = cells_[i];
    cell.writes.clear();
    cell.reads.clear();
    cell.written = cell.barriers = cell.atomics = 0;
  }
}

std::optional<Hazard> Shadow::touch(Touch touch, int offset, int bytes, const Knowledge& knowledge,
                                    bool stale_allowed) {
  for (const int end = offset + bytes; offset < end;) {
    const int first = offset % CELL_BYTES, count = std::min(CELL_BYTES - first, end - offset);
    Cell& cell = cells_[offset / CELL_BYTES];
    touch.bytes = ((1 << count) - 1) << first;
    if (auto hazard = check(cell, touch, knowledge, stale_allowed)) {
      hazard->offset += offset - first;
      return hazard;
    }
    is_write(touch.use) ? record_write(cell, touch) : record_read(cell, touch);
    offset += count;
  }
  return std::nullopt;
}

void Shadow::retire_barrier(int offset) {
  cells_[offset / CELL_BYTES].barriers &= ~(0xFF << offset % CELL_BYTES);
}

std::optional<Hazard> Shadow::check(const Cell& cell, const Touch& touch,
                                    const Knowledge& knowledge, bool stale_allowed) {
  if (const int taken = cell.barriers & touch.bytes) {
    for (const Touch& init : cell.writes) {
      if (init.bytes & taken) return Hazard{Hazard::live_barrier, __builtin_ctz(taken), init};
    }
  }
  if (auto race = find_race(cell.writes, touch, knowledge)) return race;
  if (is_write(touch.use) || touch.use == Use::atomic || cell.atomics & touch.bytes) {
    if (auto race = find_race(cell.reads, touch, knowledge)) return race;
  }
  const int missing = touch.bytes & ~cell.written;
  if (missing && !is_write(touch.use) && !stale_allowed) {
    return Hazard{Hazard::unwritten, __builtin_ctz(missing), {}};
  }
  return std::nullopt;
}

void Shadow::record_write(Cell& cell, const Touch& touch) {
  forget_bytes(cell.writes, touch.bytes);
  forget_bytes(cell.reads, touch.bytes);
  cell.writes.push_back(touch);
  cell.written |= touch.bytes;
  cell.atomics &= ~touch.bytes;
  if (touch.use == Use::barrier) cell.barriers |= touch.bytes;
}

void Shadow::record_read(Cell& cell, const Touch& touch) {
  std::vector<Touch>& reads = cell.reads;
  if (touch.use == Use::atomic) {
    cell.atomics |= touch.bytes;
    cell.written |= touch.bytes;
  }
  if (!reads.empty()) {
    // A unit that reads a cell piece by piece needs only one record.
    Touch& last = reads.back();
    if (last.stamp.agent == touch.stamp.agent && last.stamp.time == touch.stamp.time &&
        last.site == touch.site && last.use == touch.use) {
      last.bytes |= touch.bytes;
      return;
    }
    if (reads.size() == reads.capacity() && reads.size() >= READS_WORTH_PRUNING) keep_latest(reads);
  }
  reads.push_back(touch);
}

}  // namespace cubepy
