#pragma once

namespace cubepy {

// The bytes that a swizzle keeps together.
constexpr int CHUNK_BYTES = 16;

// A swizzle acts on the shared address itself, not on an offset within a tile. A span of 0 is none.
inline int swizzled(int address, int span) {
  return span ? address ^ (address >> 7 & (span / CHUNK_BYTES - 1)) << 4 : address;
}

}  // namespace cubepy
