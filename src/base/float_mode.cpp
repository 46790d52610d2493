#include "base/float_mode.h"

namespace symfuse {
namespace {

#ifdef __x86_64__
// The register is MXCSR. Its lowest six bits only record what has happened.
constexpr uint32_t kStandard = 0x1f80;
constexpr uint32_t kDenormalsAsZero = 0x8040;  // in results and in operands
uint32_t read_control() { return __builtin_ia32_stmxcsr() & ~0x3fU; }
void write_control(uint32_t control) { __builtin_ia32_ldmxcsr(control); }
#else
constexpr uint32_t kStandard = 0;
constexpr uint32_t kDenormalsAsZero = 1U << 24;
uint32_t read_control() {
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return static_cast<uint32_t>(control);
}
void write_control(uint32_t control) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{control})); }
#endif

}  // namespace

FloatMode::FloatMode() : control_(kStandard) {}

FloatMode FloatMode::of_this_thread(bool add_denormals_as_zero) {
  return FloatMode(read_control() | (add_denormals_as_zero ? kDenormalsAsZero : 0));
}

void FloatMode::adopt() const {
  if (read_control() != control_) write_control(control_);
}

}  // namespace symfuse
