#include "context.h"

#include <sys/mman.h>

#include <cstring>

#include "fault.h"

#ifdef __APPLE__
#define CUBEPY_FUNCTION(name) ".text\n.globl _" #name "\n.p2align 4\n_" #name ":\n"
#else
#define CUBEPY_FUNCTION(name)                                                                  \
  ".text\n.globl " #name "\n.hidden " #name "\n.type " #name ", %function\n.p2align 4\n" #name \
  ":"                                                                                          \
  "\n"
#endif

// Where a new context first returns to. It finds `start` and its argument in saved registers.
extern "C" void cubepy_enter_context();

namespace cubepy {
namespace {

#if defined(__x86_64__)

asm(CUBEPY_FUNCTION(cubepy_switch_context) R"(
  pushq %rbp
  pushq %rbx
  pushq %r12
  pushq %r13
  pushq %r14
  pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15
  popq %r14
  popq %r13
  popq %r12
  popq %rbx
  popq %rbp
  ret
)" CUBEPY_FUNCTION(cubepy_enter_context) R"(
  movq %r15, %rdi
  callq *%r14
)");

constexpr int SAVED_WORDS = 7, RETURN_WORD = 6;

#elif defined(__aarch64__)

asm(CUBEPY_FUNCTION(cubepy_switch_context) R"(
  sub sp, sp, #160
  stp x19, x20, [sp, #0]
  stp x21, x22, [sp, #16]
  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]
  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0]
  ldp x21, x22, [sp, #16]
  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]
  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
)" CUBEPY_FUNCTION(cubepy_enter_context) R"(
  mov x0, x19
  blr x20
)");

constexpr int SAVED_WORDS = 20, RETURN_WORD = 11;

#else
#error "cubepy's CPU runtime needs an x86-64 or aarch64 processor"
#endif

}  // namespace

Context make_context(u8* top, void (*start)(void*), void* argument) {
  void** saved = reinterpret_cast<void**>(top) - SAVED_WORDS;
  memset(saved, 0, SAVED_WORDS * sizeof(void*));
  saved[0] = argument;
  saved[1] = reinterpret_cast<void*>(start);
  saved[RETURN_WORD] = reinterpret_cast<void*>(cubepy_enter_context);
  return saved;
}

Pages::~Pages() {
  if (start_) munmap(start_, bytes_);
}

u8* Pages::reserve(size_t bytes) {
  if (bytes <= bytes_) return start_;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw Fault{
        format("there is no room for the %zu bytes that a cube needs; use fewer units, "
               "or smaller local arrays",
               bytes)};
  }
  if (start_) munmap(start_, bytes_);
  bytes_ = bytes;
  return start_ = static_cast<u8*>(start);
}

}  // namespace cubepy
