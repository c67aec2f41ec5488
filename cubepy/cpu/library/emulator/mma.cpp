// `mma.sync`.
#include <algorithm>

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

constexpr int MAX_OPERAND_REGISTERS = 8;  // of one operand in one lane

// One operand's elements: register 0 of each lane, then register 1, and so on.
template <class Number>
void gather(MmaOperands* const* lanes, const void* MmaOperands::* operand, Element type, int count,
            Number* numbers) {
  using Register = std::conditional_t<sizeof(Number) == 8, u64, u32>;
  const int registers = count / PLANE_DIM * element_bytes(type) / sizeof(Register);
  alignas(64) Register raw[MAX_OPERAND_REGISTERS][PLANE_DIM];
  for (int r = 0; r < registers; ++r) {
    for (int lane = 0; lane < PLANE_DIM; ++lane) {
      raw[r][lane] = static_cast<const Register*>(lanes[lane]->*operand)[r];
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
  Number decoded[BLOCK_ROWS * MAX_DEPTH];
  Lhs<Number> a;
  gather(lanes, &MmaOperands::a, form.a, form.m * form.k, decoded);
  place_lhs(decoded, form.a, form.m, form.k, a);

  // Each register of B covers the next stretch of K, and four lanes hold one column of it.
  gather(lanes, &MmaOperands::b, form.b, BLOCK_COLUMNS * form.k, decoded);
  const int stretch = 4 * std::max(1, 4 / element_bytes(form.b));
  Block<Number> product{};
  for (int k = 0; k < form.k; k += stretch) {
    multiply_add(a.at + k, decoded + k * BLOCK_COLUMNS, 1, stretch, stretch, product);
  }
  return product;
}

// D = add(C, product), for each of each lane's accumulator elements.
template <class Stored, class Number, class Add>
void accumulate(const MmaForm& form, MmaOperands* const* lanes, Add add) {
  const Block<Number> product = multiply_registers<Number>(form, lanes);
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    const Stored* c = static_cast<const Stored*>(lanes[lane]->c);
    Stored* d = static_cast<Stored*>(lanes[lane]->d);
    for (int i = 0; i < 2; ++i) d[i] = add(c[i], product.of(lane, i));
    if (form.m < BLOCK_ROWS) continue;
    for (int i = 2; i < 4; ++i) d[i] = add(c[i], product.of(lane, i));
  }
}

void execute(const MmaForm& form, MmaOperands* const* lanes) {
  auto plus = [](auto c, auto product) { return c + product; };
  switch (form.sum) {
    case Element::f64: return accumulate<double, double>(form, lanes, plus);
    // One instruction's sum of 8-bit products is under 2^24, so f32 holds it exactly.
    case Element::i32:
      return accumulate<u32, float>(form, lanes,
                                    [](u32 c, float product) { return c + int(product); });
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
