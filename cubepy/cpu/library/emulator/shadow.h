// Who last wrote each byte of a cube's shared memory, and who has read it since.
#pragma once

#include "clocks.h"

namespace cubepy {

// The kinds of access. The first five are those of `Access`, and those from `tma_load` on go
// through the asynchronous proxy.
enum class Use : u8 {
  load,
  store,
  atomic,
  atomic_load,
  atomic_store,
  load_matrix,
  copy_async,
  barrier,
  tma_load,
  tma_store,
  wgmma
};

inline bool is_write(Use use) {
  return use == Use::store || use == Use::copy_async || use == Use::barrier || use == Use::tma_load;
}
inline bool is_atomic(Use use) { return use >= Use::atomic && use <= Use::atomic_store; }
inline bool changes(Use use) {
  return is_write(use) || use == Use::atomic || use == Use::atomic_store;
}
inline bool is_async_proxy(Use use) { return use >= Use::tma_load; }

struct Touch {
  Stamp stamp;  // when it is complete
  Site site;
  unsigned short unit;  // its index in the cluster
  Use use;
  unsigned short bytes = 0;  // a bit for each byte of a cell
};

struct Hazard {
  enum Kind { unordered, unfenced, unwritten, live_barrier } kind;
  int offset;
  Touch earlier;
};

class Shadow {
 public:
  void reset(int bytes);

  // Records an access by one who knows `knowledge`, unless it is a hazard. Reading bytes that
  // nothing has written is one unless `stale_allowed`.
  const Hazard* touch(Touch touch, int offset, int bytes, const Knowledge& knowledge,
                      bool stale_allowed);

  // Makes an mbarrier's bytes plain memory again.
  void retire_barrier(int offset);

 private:
  // Masks make the checks exact to the byte, while a vector access still visits one cell.
  static constexpr int CELL_BYTES = 16;

  struct Cell {
    std::vector<Touch> writes;
    std::vector<Touch> reads;  // and atomics
    unsigned short written = 0, barriers = 0, atomics = 0;
  };

  static const Touch* find_conflict(const Cell& cell, const Touch& touch,
                                    const Knowledge& knowledge);
  static void record_write(Cell& cell, const Touch& touch);
  static void record_read(Cell& cell, const Touch& touch);

  std::vector<Cell> cells_;
  Hazard hazard_;
};

}  // namespace cubepy
