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

Value* as_bytes(FunctionBuilder& f, Value* words) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(words->getType())->getNumElements();
  return f.CreateBitCast(words, llvm::FixedVectorType::get(f.getInt8Ty(), 4 * lanes));
}

template <intrinsic::ID kInstruction>
Value* multiply_byte_pairs(FunctionBuilder& f, Value* a, Value* b) {
  return f.CreateIntrinsic(kInstruction, {}, {as_bytes(f, a), as_bytes(f, b)});
}

template <intrinsic::ID kMultiplyPairs>
Value* add_pairs(FunctionBuilder& f, Value* sums) {
  const unsigned bits = sums->getType()->getPrimitiveSizeInBits();
  Value* halves = f.CreateBitCast(sums, llvm::FixedVectorType::get(f.getInt16Ty(), bits / 16));
  return f.CreateIntrinsic(kMultiplyPairs, {}, {halves, llvm::ConstantInt::get(halves->getType(), 1)});
}

/// The product of an unsigned and a signed byte fits in 16 bits.
Value* multiply_byte_pairs_on_arm(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* b, Value* sums) {
  return f.CreateAdd(sums, f.CreateIntrinsic(sums->getType(), intrinsic::aarch64_neon_saddlp, {f.CreateMul(a, b)}));
}

/// Each lane holds two 16-bit sums, which have room for sixteen products each of a 4-bit code and an activation.
template <intrinsic::ID kInstruction>
Value* multiply_nibbles(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* codes, Value* sums) {
  Value* pairs = multiply_byte_pairs<kInstruction>(f, codes, a);
  return f.CreateBitCast(f.CreateAdd(f.CreateBitCast(sums, pairs->getType()), pairs), sums->getType());
}

template <intrinsic::ID kInstruction>
Value* dot_product_of_codes(FunctionBuilder& f, const Target& target, Value* a, Value* codes, Value* sums) {
  return dot_product<kInstruction>(f, target, codes, a, sums);
}

/// Both operands count as signed, which 4-bit codes do not mind.
Value* signed_dot_product_on_arm(FunctionBuilder& f, const Target& /*target*/, Value* a, Value* b, Value* sums) {
  Value* bytes = as_bytes(f, b);
  return f.CreateIntrinsic(intrinsic::aarch64_neon_sdot, {sums->getType(), bytes->getType()},
                           {sums, bytes, as_bytes(f, a)});
}

Value* dot_product_of_bfloat16(FunctionBuilder& f, const Target& target, Value* a, Value* b, Value* sums) {
  llvm::Type* halves = llvm::FixedVectorType::get(f.getBFloatTy(), 2 * target.float_lanes());
  return dot_product<intrinsic::x86_avx512bf16_dpbf16ps_512>(f, target, f.CreateBitCast(a, halves),
                                                             f.CreateBitCast(b, halves), sums);
}

Value* widen_bfloat16_pairs(FunctionBuilder& f, Value* words, DType /*elements*/, int round) {
  Value* high = round == 0 ? f.CreateShl(words, 16) : f.CreateAnd(words, 0xffff0000);
  return f.CreateBitCast(high, words->getType()->getWithNewType(f.getFloatTy()));
}

bool permits(const CompileSettings& settings, Permission permission) {
  switch (permission) {
    case Permission::Untested: return settings.untested_microkernels;
    case Permission::Bfloat16: return settings.bfloat16 != Bfloat16Use::Never;
    case Permission::EmulatedBfloat16: return settings.bfloat16 == Bfloat16Use::Always;
    default: return true;
  }
}

using schedule::kRecords;
using enum DType;
using enum InstructionSet;

// Of the rows that a target can run, the first for each pair of operand types is taken, and a later, ordered one if
// it is faster.
// clang-format off
constexpr auto kMicrokernels = std::to_array<MicrokernelRow>({
    // name              operands            sums     block   cycles
    {{"f32_avx512",      {Float32, Float32}, Float32, {6, 4}, 1},   Avx512,      {}, {multiply_floats}},
    {{"f32_avx2",        {Float32, Float32}, Float32, {6, 2}, 0.5}, Avx2,        {}, {multiply_floats}},
    {{"f32_sse2",        {Float32, Float32}, Float32, {6, 2}, 0.5}, X86Baseline, {}, {multiply_floats}},
    {{"f32_neon",        {Float32, Float32}, Float32, {6, 4}, 0.5}, Neon,        {}, {multiply_floats}},

    {{"f64_avx512",      {Float64, Float64}, Float64, {6, 2}, 2},   Avx512,      {}, {multiply_floats}},
    {{"f64_avx2",        {Float64, Float64}, Float64, {6, 1}, 1},   Avx2,        {}, {multiply_floats}},
    {{"f64_sse2",        {Float64, Float64}, Float64, {6, 1}, 1},   X86Baseline, {}, {multiply_floats}},
    {{"f64_neon",        {Float64, Float64}, Float64, {6, 2}, 1},   Neon,        {}, {multiply_floats},
     Permission::Untested},

    {{"f32f16_avx512",   {Float32, Float16},  Float32, {6, 4}, 1.2},  Avx512,     {}, {multiply_floats}},
    {{"f32f16_avx2",     {Float32, Float16},  Float32, {6, 2}, 0.5}, Avx2,       {}, {multiply_floats}},
    {{"f32f16_neon",     {Float32, Float16},  Float32, {6, 4}, 0.6},  Neon,       {}, {multiply_floats}},
    {{"f32bf16_avx512",  {Float32, BFloat16}, Float32, {6, 4}, 1.3},  Avx512,     {}, {multiply_floats}},
    {{"f32bf16_avx2",    {Float32, BFloat16}, Float32, {6, 2}, 0.5}, Avx2,       {}, {multiply_floats}},
    {{"f32bf16_neon",    {Float32, BFloat16}, Float32, {6, 4}, 0.6},  Neon,       {}, {multiply_floats}},

    {{"u8s8_avx512vnni", {UInt8, Int8},      Int32,   {6, 4}, 1},   Avx512,      {Feature::Avx512Vnni},
     {dot_product<intrinsic::x86_avx512_vpdpbusd_512>}},
    {{"u8s8_avx512",     {UInt8, Int8},      Int32,   {6, 4}, 3},   Avx512,      {},
     {multiply_pairs<intrinsic::x86_avx512_pmaddw_d_512>, widen_bytes, 2}},
    {{"u8s8_avx512_ordered", {UInt8, Int8},  Int32,   {6, 4}, 1.5, true}, Avx512, {},
     {multiply_pairs<intrinsic::x86_avx512_pmaddw_d_512>, widen_bytes, 2,
      multiply_byte_pairs<intrinsic::x86_avx512_pmaddubs_w_512>, add_pairs<intrinsic::x86_avx512_pmaddw_d_512>},
     Permission::Untested},
    {{"u8s8_avxvnni",    {UInt8, Int8},      Int32,   {6, 2}, 0.5}, Avx2,        {Feature::AvxVnni},
     {dot_product<intrinsic::x86_avx512_vpdpbusd_256>}, Permission::Untested},
    {{"u8s8_avx2",       {UInt8, Int8},      Int32,   {6, 2}, 1.5}, Avx2,        {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, widen_bytes, 2}},
    {{"u8s8_avx2_ordered", {UInt8, Int8},    Int32,   {6, 2}, 0.8, true}, Avx2,  {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, widen_bytes, 2,
      multiply_byte_pairs<intrinsic::x86_avx2_pmadd_ub_sw>, add_pairs<intrinsic::x86_avx2_pmadd_wd>}},
    {{"u8s8_sse2",       {UInt8, Int8},      Int32,   {6, 2}, 1.5}, X86Baseline, {},
     {multiply_pairs<intrinsic::x86_sse2_pmadd_wd>, widen_bytes, 2}},
    {{"u8s8_neon",       {UInt8, Int8},      Int32,   {6, 4}, 1.5}, Neon,        {},
     {multiply_byte_pairs_on_arm, widen_bytes, 2}},

    {{"s8s8_neondot",    {Int8, Int8},       Int32,   {6, 4}, 0.5}, Neon,        {Feature::ArmDotProduct},
     {signed_dot_product_on_arm}},

    {{"bf16_avx512",     {BFloat16, BFloat16}, Float32, {6, 4}, 1}, Avx512,      {Feature::Avx512Bf16},
     {dot_product_of_bfloat16}, Permission::Bfloat16},
    {{"bf16_avx2",       {BFloat16, BFloat16}, Float32, {6, 2}, 1.3}, Avx2,      {},
     {multiply_floats, widen_bfloat16_pairs, 2}, Permission::EmulatedBfloat16},

    {{"s16s16_avx512vnni", {Int16, Int16},   Int32,   {6, 4}, 1},   Avx512,      {Feature::Avx512Vnni},
     {dot_product<intrinsic::x86_avx512_vpdpwssd_512>}, Permission::Untested},
    {{"s16s16_avx512",   {Int16, Int16},     Int32,   {6, 4}, 1.3}, Avx512,      {},
     {multiply_pairs<intrinsic::x86_avx512_pmaddw_d_512>, as_halves}, Permission::Untested},
    {{"s16s16_avx2",     {Int16, Int16},     Int32,   {6, 2}, 0.65}, Avx2,        {},
     {multiply_pairs<intrinsic::x86_avx2_pmadd_wd>, as_halves}},

    {{"s8q_avx512vnni",  {Int8, kRecords},    Float32, {8, 2}, 0.25}, Avx512,     {Feature::Avx512Vnni},
     {dot_product_of_codes<intrinsic::x86_avx512_vpdpbusd_512>}},
    {{"s8q_avx512",      {Int8, kRecords},    Float32, {8, 2}, 0.35}, Avx512,     {},
     {.multiply_add = multiply_nibbles<intrinsic::x86_avx512_pmaddubs_w_512>,
      .widen_short_sums = add_pairs<intrinsic::x86_avx512_pmaddw_d_512>, .code_bits = 4}},
    {{"s8q_avxvnni",     {Int8, kRecords},    Float32, {5, 2}, 0.13}, Avx2,       {Feature::AvxVnni},
     {dot_product_of_codes<intrinsic::x86_avx512_vpdpbusd_256>}, Permission::Untested},
    {{"s8q_avx2",        {Int8, kRecords},    Float32, {4, 2}, 0.18}, Avx2,       {},
     {.multiply_add = multiply_nibbles<intrinsic::x86_avx2_pmadd_ub_sw>,
      .widen_short_sums = add_pairs<intrinsic::x86_avx2_pmadd_wd>, .code_bits = 4}},
    {{"s8q_neondot",     {Int8, kRecords},    Float32, {8, 2}, 0.2},  Neon,       {Feature::ArmDotProduct},
     {.multiply_add = signed_dot_product_on_arm, .code_bits = 4}},

    {{"f32q_avx512",     {Float32, kRecords}, Float32, {4, 4}, 1.3}, Avx512,      {}, {multiply_floats}},
    {{"f32q_avx2",       {Float32, kRecords}, Float32, {4, 2}, 0.8}, Avx2,        {}, {multiply_floats}},
    {{"f32q_sse2",       {Float32, kRecords}, Float32, {4, 2}, 0.9}, X86Baseline, {}, {multiply_floats}},
    {{"f32q_neon",       {Float32, kRecords}, Float32, {4, 4}, 0.9}, Neon,        {}, {multiply_floats}},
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
    if (row.instruction_set != options.target.instruction_set || !options.target.features.covers(row.features) ||
        !permits(settings, row.permission)) {
      continue;
    }
    const schedule::Microkernel& offered = row.microkernel;
    const int taken = options.find_microkernel(offered.operands, offered.accumulator);
    if (taken < 0 || (offered.is_ordered && offered.cycles < options.microkernels[taken].cycles))
      options.microkernels.push_back(offered);
  }
  return options;
}

}  // namespace symfuse::codegen::cpu
