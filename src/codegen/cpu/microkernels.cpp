// The table of GEMM microkernels, and the arithmetic of each.
#include "codegen/cpu/microkernels.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* multiply_floats(FunctionBuilder& f, const Target& target, Value* a, Value* b, Value* sums) {
  return emit_fma(f, target, a, b, sums);
}

template <intrinsic::ID kInstruction>
Value* dot_product(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* b, Value* sums) {
  return f.CreateIntrinsic(kInstruction, {}, {sums, a, b});
}

Value* as_halves(FunctionBuilder& f, Value* words, DType /*elements*/, int /*round*/) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(words->getType())->getNumElements();
  return f.CreateBitCast(words, llvm::FixedVectorType::get(f.getInt16Ty(), 2 * lanes));
}

/// The even bytes and then the odd ones, as 16-bit numbers, whose products cannot saturate.
Value* widen_bytes(FunctionBuilder& f, Value* words, DType elements, int round) {
  Value* halves = as_halves(f, words, elements, round);
  Value* high = round == 0 ? f.CreateShl(halves, 8) : halves;
  return is_signed(elements) ? f.CreateAShr(high, 8) : f.CreateLShr(high, 8);
}

template <intrinsic::ID kInstruction>
Value* multiply_pairs(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* b, Value* sums) {
  return f.CreateAdd(sums, f.CreateIntrinsic(kInstruction, {}, {a, b}));
}

template <intrinsic::ID kInstruction>
Value* multiply_byte_pairs(FunctionBuilder& f, Value* a, Value* b) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(a->getType())->getNumElements();
  llvm::Type* bytes = llvm::FixedVectorType::get(f.getInt8Ty(), schedule::kWordBytes * lanes);
  return f.CreateIntrinsic(kInstruction, {}, {f.CreateBitCast(a, bytes), f.CreateBitCast(b, bytes)});
}

template <intrinsic::ID kMultiplyPairs>
Value* add_pairs(FunctionBuilder& f, Value* halves) {
  return f.CreateIntrinsic(kMultiplyPairs, {}, {halves, llvm::ConstantInt::get(halves->getType(), 1)});
}

/// The product of an unsigned and a signed byte fits in 16 bits.
Value* multiply_byte_pairs_on_arm(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* b, Value* sums) {
  return f.CreateAdd(sums, f.CreateIntrinsic(sums->getType(), intrinsic::aarch64_neon_saddlp, {f.CreateMul(a, b)}));
}

using enum DType;
using enum InstructionSet;

// Of the rows that a target can run, the first for each pair of operand types is taken.
// clang-format off
constexpr auto kMicrokernels = std::to_array<MicrokernelRow>({
    // name              operands            sums     block   cycles
    {{"f32_avx512",      {Float32, Float32}, Float32, {6, 4}, 1},   Avx512,      {}, {multiply_floats}},
    {{"f32_avx2",        {Float32, Float32}, Float32, {6, 2}, 0.5}, Avx2,        {}, {multiply_floats}},
    {{"f32_sse2",        {Float32, Float32}, Float32, {6, 2}, 0.5}, X86Baseline, {}, {multiply_floats}},
    {{"f32_neon",        {Float32, Float32}, Float32, {6, 4}, 0.5}, Neon,        {}, {multiply_floats}},

    {{"u8s8_avx512vnni", {UInt8, Int8},      Int32,   {6, 4}, 1},   Avx512,      {Feature::Avx512Vnni},
     {dot_product<intrinsic::x86_avx512_vpdpbusd_512>}},
    {{"u8s8_avx512",     {UInt8, Int8},      Int32,   {6, 4}, 3},   Avx512,      {},
     {multiply_pairs<intrinsic::x86_avx512_pmaddw_d_512>, widen_bytes, 2}},
    {{"u8s8_avx2",       {UInt8, Int8},      Int32,   {6, 2}, 1.5}, Avx2,        {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, widen_bytes, 2}},
    {{"u8s8_avx2_ordered", {UInt8, Int8},    Int32,   {6, 2}, 0.8, true}, Avx2,  {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, widen_bytes, 2,
      multiply_byte_pairs<intrinsic::x86_avx2_pmadd_ub_sw>, add_pairs<intrinsic::x86_avx2_pmadd_wd>}},
    {{"u8s8_sse2",       {UInt8, Int8},      Int32,   {6, 2}, 1.5}, X86Baseline, {},
     {multiply_pairs<intrinsic::x86_sse2_pmadd_wd>, widen_bytes, 2}},
    {{"u8s8_neon",       {UInt8, Int8},      Int32,   {6, 4}, 1.5}, Neon,        {},
     {multiply_byte_pairs_on_arm, widen_bytes, 2}},

    {{"s16s16_avx2",     {Int16, Int16},     Int32,   {6, 2}, 0.5}, Avx2,        {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, as_halves}},
});
// clang-format on

}  // namespace

const MicrokernelRow& microkernel_named(std::string_view name) {
  const auto* row = std::ranges::find(kMicrokernels, name, [](const auto& each) { return each.microkernel.name; });
  ensure(row != kMicrokernels.end(), "a microkernel comes from the table");
  return *row;
}

schedule::CpuOptions cpu_options(const CompileSettings& settings) {
  schedule::CpuOptions options{.target = settings.target, .winograd = settings.winograd};
  for (const MicrokernelRow& row : kMicrokernels) {
    if (row.instruction_set == options.target.instruction_set && options.target.features.covers(row.features) &&
        options.find_microkernel(row.microkernel.operands, row.microkernel.accumulator, row.microkernel.is_ordered) <
            0) {
      options.microkernels.push_back(row.microkernel);
    }
  }
  return options;
}

}  // namespace symfuse::codegen::cpu
