#include "shadow.h"

#include <algorithm>
#include <tuple>

namespace cubepy {
namespace {

constexpr size_t READS_WORTH_PRUNING = 256;

// Whether `touch` is sure to come after `other`, or need not.
[[gnu::always_inline]] inline bool ordered(const Touch& other, const Touch& touch,
                                           const Knowledge& knowledge) {
  if (!(other.bytes & touch.bytes)) return true;
  if (!changes(touch.use) && !changes(other.use)) return true;
  if (is_atomic(touch.use) && is_atomic(other.use)) return true;
  const bool changes_proxy = is_async_proxy(touch.use) && !is_async_proxy(other.use);
  return (changes_proxy ? knowledge.proxied : knowledge.seen).covers(other.stamp);
}

void forget_bytes(std::vector<Touch>& touches, unsigned short bytes) {
  size_t kept = 0;
  for (Touch& touch : touches) {
    if (touch.bytes &= ~bytes) touches[kept++] = touch;
  }
  touches.resize(kept);
}

auto identity(const Touch& touch) {
  return std::make_tuple(touch.stamp.agent, touch.bytes, touch.use);
}

// Whoever comes after an agent's last read comes after its earlier ones.
[[gnu::cold]] void keep_latest(std::vector<Touch>& reads) {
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

const Hazard* Shadow::touch(Touch touch, int offset, int bytes, const Knowledge& knowledge,
                            bool stale_allowed) {
  const bool writes = is_write(touch.use);
  const bool needs_value = !writes && touch.use != Use::atomic_store && !stale_allowed;
  for (const int end = offset + bytes; offset < end;) {
    const int first = unsigned(offset) % CELL_BYTES, start = offset - first;
    const int count = std::min(CELL_BYTES - first, end - offset);
    Cell& cell = cells_[unsigned(offset) / CELL_BYTES];
    touch.bytes = ((1 << count) - 1) << first;
    if (const Touch* other = find_conflict(cell, touch, knowledge)) {
      const Hazard::Kind kind = cell.barriers & other->bytes & touch.bytes ? Hazard::live_barrier
                                : knowledge.seen.covers(other->stamp)      ? Hazard::unfenced
                                                                           : Hazard::unordered;
      return &(hazard_ = {kind, start + __builtin_ctz(other->bytes & touch.bytes), *other});
    }
    if (const int missing = touch.bytes & ~cell.written; missing && needs_value) {
      return &(hazard_ = {Hazard::unwritten, start + __builtin_ctz(missing), {}});
    }
    writes ? record_write(cell, touch) : record_read(cell, touch);
    offset += count;
  }
  return nullptr;
}

void Shadow::retire_barrier(int offset) {
  cells_[offset / CELL_BYTES].barriers &= ~(0xFF << offset % CELL_BYTES);
}

inline const Touch* Shadow::find_conflict(const Cell& cell, const Touch& touch,
                                          const Knowledge& knowledge) {
  for (const Touch& write : cell.writes) {
    if (cell.barriers & write.bytes & touch.bytes || !ordered(write, touch, knowledge))
      return &write;
  }
  if (changes(touch.use) || cell.atomics & touch.bytes) {
    for (const Touch& read : cell.reads) {
      if (!ordered(read, touch, knowledge)) return &read;
    }
  }
  return nullptr;
}

inline void Shadow::record_write(Cell& cell, const Touch& touch) {
  forget_bytes(cell.writes, touch.bytes);
  forget_bytes(cell.reads, touch.bytes);
  cell.writes.push_back(touch);
  cell.written |= touch.bytes;
  cell.atomics &= ~touch.bytes;
  if (touch.use == Use::barrier) cell.barriers |= touch.bytes;
}

inline void Shadow::record_read(Cell& cell, const Touch& touch) {
  std::vector<Touch>& reads = cell.reads;
  if (changes(touch.use)) {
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
