// `wgmma`. The product is made at once: the race checker holds its operands and its accumulator
// until the wait, so no kernel that passes can tell.
#include "access.h"
#include "accumulators.h"
#include "product.h"

namespace cubepy {
namespace {

constexpr int WGMMA_ROWS = 64, MAX_COLUMNS = 256, PLANES = WARPGROUP_DIM / PLANE_DIM;
constexpr int DEPTH_BYTES = 32;
constexpr int CHUNKS_PER_ROW = DEPTH_BYTES / CHUNK_BYTES;

// Hopper keeps about 14 significant bits of a sum of FP8 products.
constexpr u32 FP8_SUM_MASK = ~0u << 10;

struct WgmmaOperands {
  const u32* a_registers;
  u64 a_descriptor, b_descriptor;
  void* d;
  bool accumulate;
};

// Rows of A, or columns of B, as a descriptor names them, in chunks of 16 bytes.
class SharedOperand {
 public:
  SharedOperand(const Step& step, u64 descriptor, Element type, bool transposed, int first,
                int lines)
      : type_(type), transposed_(transposed), lines_(lines), size_(element_bytes(type)) {
    auto field = [&](int shift) { return int(descriptor >> shift & 0x3FFF) << 4; };
    const int start = field(0), leading = field(16), stride = field(32);
    const int span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0;
    if (descriptor >> 49 & 7) {
      fault(step.fiber, step.site,
            "gives wgmma a descriptor with a base offset, which the emulator does not model; start "
            "the tile on a multiple of 1024 bytes");
    }
    // Chunks run along K, or if transposed along M or N, and are listed as `decode` lays them out.
    const int per_k = lines * size_ / CHUNK_BYTES;
    for (int chunk = 0; chunk < lines * CHUNKS_PER_ROW; ++chunk) {
      int offset;
      if (transposed) {
        const int k = chunk / per_k, byte = first * size_ + chunk % per_k * CHUNK_BYTES;
        offset = span ? byte / span * leading + byte % span + k / 8 * stride + k % 8 * span
                      : byte / CHUNK_BYTES * stride + k / 8 * leading + k % 8 * CHUNK_BYTES;
      } else {
        const int line = first + chunk / CHUNKS_PER_ROW, part = chunk % CHUNKS_PER_ROW;
        offset = line / 8 * stride + (span ? line % 8 * span + part * CHUNK_BYTES
                                           : line % 8 * CHUNK_BYTES + part * leading);
      }
      const u8* address = step.fiber.shared + swizzled(start + offset, span) - SHARED_BASE;
      offsets_[chunk] =
          shared_offset(step, address, CHUNK_BYTES, CHUNK_BYTES, "an operand of wgmma");
    }
  }

  int k_stride() const { return transposed_ ? lines_ : 1; }
  int line_stride() const { return transposed_ ? 1 : DEPTH_BYTES / size_; }

  void decode(const u8* shared, float* numbers) const {
    alignas(64) u8 raw[MAX_COLUMNS * DEPTH_BYTES];
    for (int chunk = 0; chunk < lines_ * CHUNKS_PER_ROW; ++chunk) {
      memcpy(raw + chunk * CHUNK_BYTES, shared + offsets_[chunk], CHUNK_BYTES);
    }
    cubepy::decode(type_, raw, lines_ * DEPTH_BYTES / size_, numbers);
  }

  // Records that the plane of `step` reads it until its open group is complete.
  void touch(const Step& step) const {
    const Touch read = step.touch(Use::wgmma, {step.agent(WGMMAS), step.state.wgmma_groups.open()});
    for (int chunk = 0; chunk < lines_ * CHUNKS_PER_ROW; ++chunk) {
      touch_shared(step, read, step.rank(), offsets_[chunk], CHUNK_BYTES);
    }
  }

 private:
  Element type_;
  bool transposed_;
  int lines_, size_;
  int offsets_[MAX_COLUMNS * CHUNKS_PER_ROW];
};

// The 16 rows of A that one plane multiplies. `step` is that of its first lane.
void load_lhs(const Step& step, WgmmaOperands* const* lanes, Element type, bool transposed,
              Lhs<float>& a) {
  const int depth = DEPTH_BYTES / element_bytes(type);
  float decoded[BLOCK_ROWS * MAX_DEPTH];
  if (lanes[0]->a_registers) {
    u32 raw[4][PLANE_DIM];
    for (int lane = 0; lane < PLANE_DIM; ++lane) {
      for (int r = 0; r < 4; ++r) raw[r][lane] = lanes[lane]->a_registers[r];
    }
    decode(type, raw, BLOCK_ROWS * depth, decoded);
    return place_lhs(decoded, type, BLOCK_ROWS, depth, a);
  }
  const int first_row = step.fiber.position / PLANE_DIM % PLANES * BLOCK_ROWS;
  const SharedOperand operand(step, lanes[0]->a_descriptor, type, transposed, first_row,
                              BLOCK_ROWS);
  operand.touch(step);
  operand.decode(step.fiber.shared, decoded);
  const int k_stride = operand.k_stride(), row_stride = operand.line_stride();
  for (int k = 0; k < depth; ++k) {
    for (int row = 0; row < BLOCK_ROWS; ++row)
      a.at[k][row] = decoded[k * k_stride + row * row_stride];
  }
}

// Adds a block to each lane's four registers from `first` on.
void add_block(const Block<float>& product, WgmmaOperands* const* lanes, int first, Element type) {
  using Floats [[gnu::vector_size(16), gnu::aligned(4)]] = float;
  using Ints [[gnu::vector_size(16)]] = int;
  using Words [[gnu::vector_size(16), gnu::aligned(4)]] = u32;
  const bool integer = type == Element::i8 || type == Element::u8;
  const u32 kept = type == Element::e4m3 || type == Element::e5m2 ? FP8_SUM_MASK : ~0u;
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    const Floats terms = {product.of(lane, 0), product.of(lane, 1), product.of(lane, 2),
                          product.of(lane, 3)};
    Words* d = reinterpret_cast<Words*>(static_cast<u32*>(lanes[lane]->d) + first);
    const Words before = lanes[lane]->accumulate ? *d : Words{};
    *d = integer ? before + Words(__builtin_convertvector(terms, Ints))
                 : Words(Floats(before) + terms) & kept;
  }
}

void check_descriptors(const Step& step, WgmmaOperands* const* units) {
  for (int unit = 1; unit < WARPGROUP_DIM; ++unit) {
    const WgmmaOperands &first = *units[0], &other = *units[unit];
    const bool same_a = first.a_registers || first.a_descriptor == other.a_descriptor;
    if (same_a && first.b_descriptor == other.b_descriptor) continue;
    const auto descriptor = same_a ? &WgmmaOperands::b_descriptor : &WgmmaOperands::a_descriptor;
    fault(step.fiber, step.site,
          "runs a wgmma in which units 0 and %d of the warpgroup pass the descriptors %#llx and "
          "%#llx for %s; they must be equal",
          unit, first.*descriptor, other.*descriptor, same_a ? "B" : "A");
  }
}

}  // namespace

void wgmma(Unit* unit, Site site, Element a_type, Element b_type, int n, const u32* a_registers,
           u64 a_descriptor, u64 b_descriptor, void* d, bool accumulate, bool transpose_a,
           bool transpose_b) {
  const Step step(unit, site);
  claim_accumulator(step, d, WGMMA_ROWS * n / WARPGROUP_DIM * sizeof(float));
  Meeting& warpgroup = *step.state.warpgroup;
  WgmmaOperands own{a_registers, a_descriptor, b_descriptor, d, accumulate};
  if (!step.converge(warpgroup, WARPGROUP_DIM, "wgmma", &own)) return;

  WgmmaOperands* units[WARPGROUP_DIM];
  for (Fiber* member : warpgroup.present) {
    units[member->position % WARPGROUP_DIM] = static_cast<WgmmaOperands*>(member->operands);
  }
  check_descriptors(step, units);
  const SharedOperand rhs(step, b_descriptor, b_type, transpose_b, 0, n);
  alignas(64) float b[MAX_COLUMNS * MAX_DEPTH];
  rhs.decode(unit->shared, b);

  Fiber* first = &step.fiber - step.fiber.position % WARPGROUP_DIM;
  for (int plane = 0; plane < PLANES; ++plane) {
    const Step first_lane(first + plane * PLANE_DIM, site);
    WgmmaOperands* const* lanes = units + plane * PLANE_DIM;
    Lhs<float> a;
    load_lhs(first_lane, lanes, a_type, transpose_a, a);
    rhs.touch(first_lane);
    for (int column = 0; column < n; column += BLOCK_COLUMNS) {
      Block<float> product{};
      multiply_add(a.at, b + column * rhs.line_stride(), rhs.k_stride(), rhs.line_stride(),
                   DEPTH_BYTES / element_bytes(a_type), product);
      add_block(product, lanes, column / 2, a_type);
    }
  }
  step.gpu.release(warpgroup, step.fiber);
}

}  // namespace cubepy
