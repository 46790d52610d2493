#include "codegen/cpu/microkernels.h"

#include <gtest/gtest.h>

#include "base/algorithm.h"
#include "codegen/cpu/gemm_block.h"
#include "codegen/cpu/machine_code.h"

namespace symfuse::codegen::cpu {
namespace {

bool takes_row(const CompileSettings& settings, std::string_view name) {
  return any_of(cpu_options(settings).microkernels, [&](const auto& each) { return each.name == name; });
}

TEST(Microkernels, CompileToTheirInstructions) {
  for (const auto& [name, instruction] : {std::pair{"u8s8_avx512vnni", "vpdpbusd"},
                                          {"u8s8_avxvnni", "{vex}\tvpdpbusd"},
                                          {"u8s8_avx512_ordered", "vpmaddubsw"},
                                          {"s16s16_avx512vnni", "vpdpwssd"},
                                          {"s16s16_avx512", "vpmaddwd"},
                                          {"bf16_avx512", "vdpbf16ps"},
                                          {"s8s8_neondot", "sdot"}}) {
    const MicrokernelRow& row = microkernel_named(name);
    const Target target = target_named(to_string(row.instruction_set));
    const auto emit = [&](llvm::Module& module) { emit_gemm_blocks(module, target, row, {}, 1); };
    EXPECT_NE(compile_assembly(target, emit).find(instruction), std::string::npos) << name;
  }
}

TEST(Microkernels, ThatNoProcessorHasRunWaitForTheirOptions) {
  CompileSettings avx2{.target = target_named("avx2").with_features({Feature::AvxVnni})};
  EXPECT_FALSE(takes_row(avx2, "u8s8_avxvnni"));
  EXPECT_TRUE(takes_row(avx2, "u8s8_avx2_ordered"));
  avx2.untested_microkernels = true;
  EXPECT_TRUE(takes_row(avx2, "u8s8_avxvnni"));
  EXPECT_FALSE(takes_row(avx2, "u8s8_avx2_ordered"));

  CompileSettings avx512{.target = target_named("avx512").with_features({Feature::Avx512Bf16})};
  EXPECT_FALSE(takes_row(avx512, "bf16_avx512"));
  avx512.bfloat16 = Bfloat16Use::WhereNative;
  EXPECT_TRUE(takes_row(avx512, "bf16_avx512"));
}

}  // namespace
}  // namespace symfuse::codegen::cpu
