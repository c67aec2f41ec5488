#include "elements.h"

#include <array>
#include <cstring>

namespace cubepy {
namespace {

using u16 = unsigned short;

float from_bits(u32 bits) {
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

u32 to_bits(float number) {
  u32 bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

[[gnu::always_inline]] inline float decode_f16(u32 bits) {
  const u32 magnitude = bits & 0x7FFF, sign = (bits & 0x8000) << 16;
  const u32 bias = magnitude >= 0x7C00 ? 224 : 112;  // infinity and NaN keep the top exponent
  const u32 subnormal = to_bits(float(int(magnitude)) * 0x1p-24f);
  const u32 normal = -u32(magnitude >= 0x400);  // a mask, so that loops of this become SIMD
  return from_bits(sign | (subnormal & ~normal) | (((magnitude << 13) + (bias << 23)) & normal));
}

const std::array<float, 256> E4M3 = [] {
  std::array<float, 256> table;
  for (u32 bits = 0; bits < 256; ++bits) {
    // As f16 with the same bits, it is too small by the difference of the biases.
    const float number = decode_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
    table[bits] = (bits & 0x7F) == 0x7F ? __builtin_nanf("") : number;
  }
  return table;
}();

template <class Raw, class Decode>
[[gnu::always_inline]] inline void decode_each(const void* raw, int count,
                                               float* __restrict numbers, Decode decode_one) {
  for (int i = 0; i < count; ++i) numbers[i] = decode_one(static_cast<const Raw*>(raw)[i]);
}

}  // namespace

int element_bytes(Element type) {
  switch (type) {
    case Element::f64: return 8;
    case Element::tf32:
    case Element::f32:
    case Element::i32: return 4;
    case Element::f16:
    case Element::bf16: return 2;
    default: return 1;
  }
}

void decode(Element type, const void* raw, int count, float* numbers) {
  auto same = [](auto value) { return float(value); };
  switch (type) {
    case Element::f16:
      return decode_each<u16>(raw, count, numbers, [](u32 x) { return decode_f16(x); });
    case Element::bf16:
      return decode_each<u16>(raw, count, numbers, [](u32 x) { return from_bits(x << 16); });
    // Matrix instructions cut off a tf32's low 13 bits, and do not round.
    case Element::tf32:
      return decode_each<u32>(raw, count, numbers, [](u32 x) { return from_bits(x & ~0x1FFFu); });
    case Element::e4m3: return decode_each<u8>(raw, count, numbers, [](u8 x) { return E4M3[x]; });
    case Element::e5m2:
      return decode_each<u8>(raw, count, numbers, [](u32 x) { return decode_f16(x << 8); });
    case Element::i8: return decode_each<signed char>(raw, count, numbers, same);
    case Element::u8: return decode_each<u8>(raw, count, numbers, same);
    default: return decode_each<float>(raw, count, numbers, same);
  }
}

u16 encode_f16(float number) {
  const u32 magnitude = to_bits(number) & 0x7FFFFFFF, sign = to_bits(number) >> 16 & 0x8000;
  if (magnitude > 0x7F800000) return 0x7FFF;
  if (magnitude >= 0x47800000) return sign | 0x7C00;
  // Adding 0.5 leaves a subnormal's rounded bits at the bottom of the sum.
  if (magnitude < 0x38800000) return sign | (to_bits(from_bits(magnitude) + 0.5f) - to_bits(0.5f));
  return sign | (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

}  // namespace cubepy
