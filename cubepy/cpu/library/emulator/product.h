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
  Number of(int lane, int i) const { return at[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8]; }
};

// B's element (k, n) is `b[k * k_stride + n * n_stride]`.
template <class Number>
void multiply(const Lhs<Number>& a, const Number* b, int k_stride, int n_stride, int depth,
              Block<Number>& product) {
  typedef Number Simd [[gnu::vector_size(SIMD_BYTES)]];
  for (int row = 0; row < BLOCK_ROWS; row += SIMD_BYTES / sizeof(Number)) {
    Simd sums[BLOCK_COLUMNS] = {};
    for (int k = 0; k < depth; ++k) {
      const Simd column = *reinterpret_cast<const Simd*>(&a.at[k][row]);
#pragma GCC unroll 8
      for (int n = 0; n < BLOCK_COLUMNS; ++n) sums[n] += column * b[k * k_stride + n * n_stride];
    }
#pragma GCC unroll 8
    for (int n = 0; n < BLOCK_COLUMNS; ++n) *reinterpret_cast<Simd*>(&product.at[n][row]) = sums[n];
  }
}

// Lays out A from a plane's decoded registers, which lie lane after lane. A register holds
// `packed` elements, and with `rows` of 16 the odd registers hold the lower 8.
template <class Number>
void place_lhs(const Number* decoded, int rows, int depth, int packed, Lhs<Number>& a) {
  const int halves = rows / 8, registers = rows * depth / PLANE_DIM / packed;
  if (rows < BLOCK_ROWS) a = {};
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    for (int r = 0; r < registers; ++r) {
      const int half = halves == 2 ? r % 2 : 0, step = halves == 2 ? r / 2 : r;
      const int row = lane / 4 + half * 8, k = (lane % 4 + step * 4) * packed;
      for (int i = 0; i < packed; ++i) a.at[k + i][row] = *decoded++;
    }
  }
}

}  // namespace cubepy
