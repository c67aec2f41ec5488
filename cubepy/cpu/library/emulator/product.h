// The 16 x 8 block of a product that one plane holds, for `mma` and `wgmma` alike.
#pragma once

#include <cstring>

#include "../core/scheduler.h"
#include "elements.h"

namespace cubepy {

constexpr int BLOCK_ROWS = 16, BLOCK_COLUMNS = 8, MAX_DEPTH = 32;

#if defined(__AVX512F__)
constexpr int SIMD_BYTES = 64;
#elif defined(__AVX__)
constexpr int SIMD_BYTES = 32;
#else
constexpr int SIMD_BYTES = 16;
#endif

// Both lie column by column, so that SIMD runs down the rows.
template <class Number>
struct alignas(64) Lhs {
  Number at[MAX_DEPTH][BLOCK_ROWS];
};
template <class Number>
struct alignas(64) Block {
  Number at[BLOCK_COLUMNS][BLOCK_ROWS];

  // What a lane's register `i` of the accumulator holds.
  Number of(unsigned lane, unsigned i) const {
    return at[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
  }
};

// Adds to `product`. B's element (k, n) is `b[k * k_stride + n * n_stride]`.
template <class Number>
void multiply_add(const Number (*a)[BLOCK_ROWS], const Number* b, int k_stride, int n_stride,
                  int depth, Block<Number>& product) {
  typedef Number Simd [[gnu::vector_size(SIMD_BYTES)]];
  for (int row = 0; row < BLOCK_ROWS; row += SIMD_BYTES / sizeof(Number)) {
    Simd sums[BLOCK_COLUMNS];
#pragma GCC unroll 8
    for (int n = 0; n < BLOCK_COLUMNS; ++n) sums[n] = *reinterpret_cast<Simd*>(&product.at[n][row]);
    for (int k = 0; k < depth; ++k) {
      const Simd column = *reinterpret_cast<const Simd*>(&a[k][row]);
#pragma GCC unroll 8
      for (int n = 0; n < BLOCK_COLUMNS; ++n) sums[n] += column * b[k * k_stride + n * n_stride];
    }
#pragma GCC unroll 8
    for (int n = 0; n < BLOCK_COLUMNS; ++n) *reinterpret_cast<Simd*>(&product.at[n][row]) = sums[n];
  }
}

// Lays out A from a plane's decoded registers: register 0 of each lane, then register 1, and so on.
// A register holds `PACKED` elements, and with 16 rows the odd registers hold the lower 8.
template <int PACKED, class Number>
void place_lhs(const Number* decoded, int rows, int depth, Lhs<Number>& a) {
  if (rows < BLOCK_ROWS) a = {};
  for (int k = 0; k < depth; k += 4 * PACKED) {
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 16
      for (int i = 0; i < 4 * PACKED; ++i) a.at[k + i][row] = *decoded++;
    }
  }
}

template <class Number>
void place_lhs(const Number* decoded, Element type, int rows, int depth, Lhs<Number>& a) {
  switch (element_bytes(type)) {
    case 1: return place_lhs<4>(decoded, rows, depth, a);
    case 2: return place_lhs<2>(decoded, rows, depth, a);
    default: return place_lhs<1>(decoded, rows, depth, a);
  }
}

}  // namespace cubepy
