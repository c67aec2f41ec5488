// `mma.sync`.
#include "gpu.h"
#include "product.h"

namespace cubepy {
namespace {

struct MmaOperands {
  const void *a, *b, *c;
  void* d;
};

struct MmaForm {
  Element a, b, sum;
  int m, k;
};

// A lane has at most 8 f64 registers of one operand.
constexpr int MAX_LANE_BYTES = 64;

// One operand's elements from all the lanes, lane after lane.
template <class Number>
void gather(MmaOperands* const* lanes, const void* MmaOperands::*operand, Element type, int count,
            Number* numbers) {
  const int words = count / PLANE_DIM * element_bytes(type) / 4;
  alignas(64) u32 raw[PLANE_DIM * MAX_LANE_BYTES / 4];
  for (int word = 0; word < words; ++word) {
    for (int lane = 0; lane < PLANE_DIM; ++lane) {
      raw[lane * words + word] = static_cast<const u32*>(lanes[lane]->*operand)[word];
    }
  }
  if constexpr (sizeof(Number) == 8) {
    memcpy(numbers, raw, count * sizeof(Number));
  } else {
    decode(type, raw, count, numbers);
  }
}

template <class Number>
Block<Number> multiply_registers(const MmaForm& form, MmaOperands* const* lanes) {
  const int packed = element_bytes(form.a) < 4 ? 4 / element_bytes(form.a) : 1;
  Number decoded[BLOCK_ROWS * MAX_DEPTH], b[BLOCK_COLUMNS][MAX_DEPTH];
  Lhs<Number> a;
  gather(lanes, &MmaOperands::a, form.a, form.m * form.k, decoded);
  place_lhs(decoded, form.m, form.k, packed, a);

  gather(lanes, &MmaOperands::b, form.b, BLOCK_COLUMNS * form.k, decoded);
  const Number* next = decoded;
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    for (int k = lane % 4 * packed; k < form.k; k += 4 * packed) {
      for (int i = 0; i < packed; ++i) b[lane / 4][k + i] = *next++;
    }
  }
  Block<Number> product;
  multiply(a, b[0], 1, MAX_DEPTH, form.k, product);
  return product;
}

// D = add(C, product), for each of each lane's accumulator elements.
template <class Stored, class Number, class Add>
void accumulate(const MmaForm& form, MmaOperands* const* lanes, Add add) {
  const Block<Number> product = multiply_registers<Number>(form, lanes);
  const int count = form.m * BLOCK_COLUMNS / PLANE_DIM;
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    const Stored* c = static_cast<const Stored*>(lanes[lane]->c);
    Stored* d = static_cast<Stored*>(lanes[lane]->d);
    for (int i = 0; i < count; ++i) d[i] = add(c[i], product.of(lane, i));
  }
}

void execute(const MmaForm& form, MmaOperands* const* lanes) {
  auto plus = [](auto c, auto product) { return c + product; };
  switch (form.sum) {
    case Element::f64: return accumulate<double, double>(form, lanes, plus);
    // One instruction's sum of 8-bit products is under 2^24, so f32 holds it exactly.
    case Element::i32: return accumulate<u32, float>(form, lanes, [](u32 c, float product) { return c + int(product); });
    case Element::f16:
      return accumulate<unsigned short, float>(form, lanes, [](unsigned short bits, float product) {
        float c;
        decode(Element::f16, &bits, 1, &c);
        return encode_f16(c + product);
      });
    default: return accumulate<float, float>(form, lanes, plus);
  }
}

}  // namespace

void mma(Unit* unit, Site site, Element a_type, Element b_type, Element sum_type, int m, int, int k,
         const void* a, const void* b, const void* c, void* d) {
  const Step step(unit, site);
  Meeting& plane = *step.fiber.plane;
  MmaOperands own{a, b, c, d};
  if (!step.converge(plane, PLANE_DIM, "mma", &own)) return;
  MmaOperands* lanes[PLANE_DIM];
  for (Fiber* lane : plane.present) lanes[lane->lane()] = static_cast<MmaOperands*>(lane->operands);
  execute({a_type, b_type, sum_type, m, k}, lanes);
  step.gpu.release(plane, step.fiber);
}

}  // namespace cubepy
