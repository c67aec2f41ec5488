// `ldmatrix` and `stmatrix`. Lane 8 * j + r gives the address of row r of matrix j, which travels
// in register j.
#include "access.h"

namespace cubepy {
namespace {

constexpr int MATRIX_ROWS = 8, ROW_BYTES = 16;

struct MoveOperands {
  unsigned short* row;
  unsigned short* halves;  // of the registers
};

template <bool STORE>
void move_matrices(const Step& step, const void* row, int count, bool transpose,
                   const u32* registers) {
  const char* instruction = STORE ? "store_matrix" : "load_matrix";
  // On sm_75 a lane that gives no row needs a valid address all the same.
  const bool gives_row = step.fiber.lane() < count * MATRIX_ROWS;
  const int offset = gives_row || step.gpu.spec().architecture < 80
                         ? shared_offset(step, row, ROW_BYTES, ROW_BYTES, "a row of a matrix")
                         : 0;
  if (gives_row) {
    touch_shared(step, step.touch(STORE ? Use::store : Use::load_matrix), step.rank(), offset,
                 ROW_BYTES);
  }

  Meeting& plane = *step.fiber.plane;
  MoveOperands own{(unsigned short*)row, (unsigned short*)registers};
  if (!step.converge(plane, PLANE_DIM, instruction, &own)) return;
  MoveOperands lanes[PLANE_DIM];
  for (Fiber* lane : plane.present)
    lanes[lane->lane()] = *static_cast<MoveOperands*>(lane->operands);
  for (int lane = 0; lane < PLANE_DIM; ++lane) {
    for (int half = 0; half < 2 * count; ++half) {
      const int major = lane / 4, minor = lane % 4 * 2 + half % 2;
      unsigned short& in_memory = lanes[half / 2 * MATRIX_ROWS + (transpose ? minor : major)]
                                      .row[transpose ? major : minor];
      unsigned short& in_register = lanes[lane].halves[half];
      (STORE ? in_memory : in_register) = STORE ? in_register : in_memory;
    }
  }
  step.gpu.release(plane, step.fiber);
}

}  // namespace

void load_matrix(Unit* unit, Site site, const void* row, int count, bool transpose,
                 u32* registers) {
  move_matrices<false>(Step(unit, site), row, count, transpose, registers);
}

void store_matrix(Unit* unit, Site site, void* row, int count, bool transpose,
                  const u32* registers) {
  move_matrices<true>(Step(unit, site), row, count, transpose, registers);
}

}  // namespace cubepy
