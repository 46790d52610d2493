#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>

#include "base/format.h"
#include "codegen/elementwise_kernel.h"

namespace symfuse::codegen::cpu {
namespace {

using enum ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Bound {
  ScalarOp op;
  double (*exact)(double);
  double avx512;
  double with_fma;
  double baseline;

  double on(const Target& target) const {
    if (target.instruction_set == InstructionSet::Avx512) return avx512;
    return target.has_fma ? with_fma : baseline;
  }
};

// In ulps, as docs/accuracy.md states them.
constexpr Bound kBounds[] = {
    {Exp, std::exp, 2, 2, 2.5},
    {Expm1, std::expm1, 2, 2, 2},
    {Log, std::log, 1.5, 1.5, 1.5},
    {Log1p, std::log1p, 1.5, 1.5, 1.5},
    {Tanh, std::tanh, 2.5, 5.5, 6.5},
    {Erf, std::erf, 2.5, 7, 8.5},
    {Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 4, 4, 4},
    {Sin, std::sin, 1, 1, 1},
    {Cos, std::cos, 1, 1, 1},
    {Tan, std::tan, 1.5, 1.5, 1.5},
    {Asin, std::asin, 1, 1, 1},
    {Acos, std::acos, 1, 1, 1},
    {Atan, std::atan, 1, 1, 1},
    {Sinh, std::sinh, 1, 1, 1},
    {Cosh, std::cosh, 1, 1, 1},
    {Asinh, std::asinh, 1, 1, 1},
    {Acosh, std::acosh, 1, 1, 1},
    {Atanh, std::atanh, 1, 1, 1},
};
constexpr double kDoubleBound = 4;
constexpr double kPowBound = 1;

/// Infinite if a NaN, an infinity or the sign is wrong.
template <typename Real>
double error_in_ulps(Real found, double exact) {
  using Limits = std::numeric_limits<Real>;
  if (std::isnan(exact) || std::isnan(found)) return std::isnan(exact) && std::isnan(found) ? 0 : kInfinity;
  if (std::signbit(found) != std::signbit(exact)) return kInfinity;
  if (std::isinf(found) || std::isinf(static_cast<Real>(exact))) {
    return found == static_cast<Real>(exact) ? 0 : kInfinity;
  }
  return std::ldexp(std::fabs(found - exact),
                    Limits::digits - 1 - std::max(std::ilogb(exact), Limits::min_exponent - 1));
}

double error_in_ulps(ScalarOp op, float found, double exact) {
  // Its denominator overflows where the result would be a denormal.
  if (op == Sigmoid && found == 0 && exact < std::numeric_limits<float>::min()) return 0;
  return error_in_ulps(found, exact);
}

double allowed_ulps(TypedOp function, const Target& target) {
  const auto* bound = std::ranges::find(kBounds, function.op, &Bound::op);
  if (function.operand == DType::Float64 && (bound != std::end(kBounds) || function.op == Pow)) return kDoubleBound;
  if (function.operand != DType::Float32) return 0;
  // Half an ulp more, since `evaluate` has rounded too.
  if (bound != std::end(kBounds)) return bound->on(target) + 0.5;
  return function.op == Pow ? kPowBound : 0;
}

std::vector<DType> numeric_types() {
  std::vector<DType> types;
  for (int number = 1; dtype_from_onnx(number); ++number) {
    if (is_numeric(static_cast<DType>(number))) types.push_back(static_cast<DType>(number));
  }
  return types;
}

std::vector<Scalar> edge_values(DType type) {
  std::vector<Scalar> values = {highest_scalar(type), lowest_scalar(type)};
  for (const double magnitude : {0.0,      0.5,    1.0,    1.5,    2.0,     2.5,     3.0,       7.0,    8.0, 31.0,
                                 32.0,     63.0,   64.0,   255.0,  464.0,   65520.0, 8388609.0, 0x1p31, 3e9, 0x1p32,
                                 0x1.8p54, 0x1p63, 1.5e19, 0x1p64, 0x1p-25, 1e-40,   kInfinity, kNan}) {
    values.push_back(scalar_from_double(magnitude, type));
    values.push_back(scalar_from_double(-magnitude, type));
  }
  return values;
}

Scalar random_value(DType type, std::mt19937_64& random) {
  if (random() % 3 == 0) return decode_scalar(random() >> (64 - 8 * element_size(type)), type);
  // Few digits make ties and exact results common.
  const auto digits =
      static_cast<double>(static_cast<int64_t>(random()) >> (random() % 3 == 0 ? 20 : 52 + random() % 9));
  return scalar_from_double(std::ldexp(digits, static_cast<int>(random() % 40) - 30), type);
}

/// Every pair of edge values, then random ones; for a unary function of up to 16 bits, every value.
std::vector<char> operand_values(DType type, int position, int arity, int64_t count) {
  std::vector<char> elements(count * element_size(type));
  const std::vector<Scalar> edges = edge_values(type);
  std::mt19937_64 random(position);
  for (size_t index = 0; index < static_cast<size_t>(count); ++index) {
    const size_t edge = position == 1 ? index / edges.size() : index % edges.size();
    const bool is_edge = index < edges.size() * (arity == 1 ? 1 : edges.size());
    store_scalar(elements.data(), static_cast<int64_t>(index), type,
                 is_edge ? edges[edge] : random_value(type, random));
    if (arity == 1 && element_size(type) <= 2)
      std::memcpy(&elements[index * element_size(type)], &index, element_size(type));
  }
  return elements;
}

void expect_agreement(const Target& target, const std::vector<ElementwiseLoop>& loops) {
  const ElementwiseKernels kernels(target, loops);
  for (size_t loop = 0; loop < loops.size(); ++loop) {
    const TypedOp function = loops[loop].function;
    const int arity = info(function.op).arity;
    const int64_t count =
        function.op == Cast && element_size(function.operand) == 2 && function.result == DType::Float32
            ? 66048
            : 4224;  // multiples of every vector length below
    const DType types[] = {function.op == Select ? DType::Bool : function.operand, function.operand, function.operand};
    std::vector<char> operands[3];
    for (int position = 0; position < arity; ++position) {
      operands[position] = operand_values(types[position], position, arity, count);
    }
    std::vector<char> results(count * element_size(function.result));
    kernels.run(loop, count, results.data(), operands[0].data(), operands[1].data(), operands[2].data());

    const double allowed = allowed_ulps(function, target);
    for (int64_t index = 0; index < count; ++index) {
      Scalar values[3] = {};
      for (int position = 0; position < arity; ++position) {
        values[position] = load_scalar(operands[position].data(), index, types[position]);
      }
      values[1] = loops[loop].constant.value_or(values[1]);
      const auto number = [](Scalar value, DType type) { return scalar_to_double(value, type); };
      // A Scalar does not keep the bits of a NaN, and only some formats can tell its sign from a zero's.
      if (std::isnan(number(values[0], types[0])) &&
          (function.op == Bitcast ||
           (is_float(function.result) && info(function.result).specials == FloatSpecials::None))) {
        continue;
      }
      const Scalar expected = evaluate(function, values[0], values[1], values[2]);
      const Scalar found = load_scalar(results.data(), index, function.result);
      const double exact = number(expected, function.result);
      const double got = number(found, function.result);
      if (found == expected || (std::isnan(exact) && std::isnan(got))) continue;
      const double error = function.result == DType::Float64
                               ? error_in_ulps(got, exact)
                               : error_in_ulps(function.op, static_cast<float>(got), exact);
      if (allowed > 0 && error <= allowed) continue;
      ADD_FAILURE() << format("{} from {} to {} in {} lanes on {}: ({}, {}) gives {}, not {}", info(function.op).name,
                              to_string(function.operand), to_string(function.result), loops[loop].lanes,
                              to_string(target.instruction_set), number(values[0], types[0]),
                              number(values[1], types[1]), got, exact);
      break;
    }
  }
}

std::vector<ElementwiseLoop> arithmetic_loops(int lanes) {
  std::vector<ElementwiseLoop> loops;
  for (int number = static_cast<int>(Neg); number <= static_cast<int>(Select); ++number) {
    const auto op = static_cast<ScalarOp>(number);
    for (const DType type : numeric_types()) {
      if (compute_type(type) != type || !accepts(op, type)) continue;
      loops.push_back({{op, type, is_comparison(op) ? DType::Bool : type}, lanes});
    }
  }
  return loops;
}

/// A narrow operand is always widened first, so few of its pairs need trying.
std::vector<ElementwiseLoop> conversion_loops(int lanes) {
  std::vector<ElementwiseLoop> loops;
  for (const DType from : numeric_types()) {
    for (const DType to : numeric_types()) {
      const bool is_narrow = compute_type(from) != from;
      const bool to_narrow = compute_type(to) != to;
      const bool is_plain = from == DType::Float32 || from == DType::Float64 || (!is_narrow && !to_narrow);
      if (is_plain || to == DType::Float32 || to == DType::Float16 || to == DType::Int4) {
        loops.push_back({{Cast, from, to}, lanes});
      }
      const bool to_plain_bits = is_unsigned(to) || (is_unsigned(from) && !is_narrow);
      if (to_plain_bits && element_size(from) == element_size(to) && accepts(Bitcast, from) && accepts(Bitcast, to)) {
        loops.push_back({{Bitcast, from, to}, lanes});
      }
    }
  }
  return loops;
}

TEST(Elementwise, ArithmeticAgreesWithEvaluate) {
  for (const Target& target : runnable_targets()) expect_agreement(target, arithmetic_loops(2 * target.float_lanes()));
  expect_agreement(host_target(), arithmetic_loops(1));
}

TEST(Elementwise, ConversionsAgreeWithEvaluate) {
  for (const Target& target : runnable_targets()) expect_agreement(target, conversion_loops(2 * target.float_lanes()));
  expect_agreement(host_target(), conversion_loops(1));
}

TEST(Elementwise, ConstantOperandsAgreeWithEvaluate) {
  for (const Target& target : runnable_targets()) {
    std::vector<ElementwiseLoop> loops;
    const auto add = [&](ScalarOp op, DType type, std::initializer_list<double> constants) {
      for (const double constant : constants) {
        loops.push_back({{op, type, type}, target.float_lanes(), scalar_from_double(constant, type)});
      }
    };
    for (const ScalarOp op : {Min, Max}) add(op, DType::Float32, {0.0, -0.0, 6, -kInfinity, kNan});
    add(Pow, DType::Float32, {0, 2, 3, -0.5});
    for (const ScalarOp op : {Div, Rem, Mod, ShiftLeft, ShiftRight}) {
      for (const DType type : {DType::Int32, DType::UInt8}) add(op, type, {0, -1, 7, -3});
    }
    expect_agreement(target, loops);
  }
}

TEST(Elementwise, TargetsThatTheHostCannotRunCompile) {
  for (const Target& target : all_targets()) {
    if (host_can_run(target.instruction_set)) continue;
    for (const auto& loops : {arithmetic_loops(target.float_lanes()), conversion_loops(target.float_lanes())}) {
      EXPECT_TRUE(compile_object(target, module_of(target, loops)).starts_with("\177ELF"));
    }
  }
}

std::vector<ElementwiseLoop> inline_loops(int lanes) {
  std::vector<ElementwiseLoop> loops;
  for (const Bound& bound : kBounds) loops.push_back({{bound.op, DType::Float32, DType::Float32}, lanes});
  return loops;
}

/// Magnitudes from 2^-7 to 2^7, where the errors are largest, are tried 32 times as densely as others.
/// SYMFUSE_TEST_STRIDE=1 tries every one of those, and prints the largest errors.
TEST(InlineFunctions, StayWithinTheirBoundsOverAllFloats) {
  const char* chosen = std::getenv("SYMFUSE_TEST_STRIDE");
  const uint64_t stride = chosen != nullptr ? std::stoull(chosen) : 509;
  constexpr uint64_t kBatch = 4096;
  const std::vector<Target> targets = runnable_targets();
  std::vector<std::unique_ptr<ElementwiseKernels>> kernels;
  for (const Target& target : targets)
    kernels.push_back(std::make_unique<ElementwiseKernels>(target, inline_loops(32)));

  std::vector<float> inputs(kBatch);
  std::vector<float> results(kBatch);
  std::vector<double> exact(kBatch);
  for (size_t loop = 0; loop < std::size(kBounds); ++loop) {
    const Bound& bound = kBounds[loop];
    const bool is_bounded =
        bound.op == Tanh || bound.op == Erf || bound.op == Sigmoid || bound.op == Sin || bound.op == Cos;
    std::vector<std::pair<double, float>> worst(targets.size());
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
      for (uint64_t index = 0; index < kBatch; ++index) {
        inputs[index] = std::bit_cast<float>(static_cast<uint32_t>(bits));
        const float magnitude = std::fabs(inputs[index]);
        bits += magnitude >= 0x1p-7 && magnitude < 0x1p7 ? stride : 32 * stride - 1;
        exact[index] = bound.exact(inputs[index]);
      }
      for (size_t target = 0; target < targets.size(); ++target) {
        kernels[target]->run(loop, kBatch, results.data(), inputs.data(), nullptr);
        for (uint64_t index = 0; index < kBatch; ++index) {
          const bool overshoots = is_bounded && std::fabs(results[index]) > 1;
          const double error = overshoots ? kInfinity : error_in_ulps(bound.op, results[index], exact[index]);
          if (error > worst[target].first) worst[target] = {error, inputs[index]};
        }
      }
    }
    for (size_t target = 0; target < targets.size(); ++target) {
      const std::string finding =
          format("{} on {}: {:.3f} ulps at {}", info(bound.op).name, to_string(targets[target].instruction_set),
                 worst[target].first, worst[target].second);
      EXPECT_LE(worst[target].first, bound.on(targets[target])) << finding;
      if (chosen != nullptr) std::puts(finding.c_str());
    }
  }
}

TEST(InlineFunctions, StayWithinTheirBoundInFloat64) {
  constexpr int64_t kCount = 1 << 16;
  std::mt19937_64 random(1);
  std::vector<double> inputs(kCount);
  std::vector<double> results(kCount);
  for (int64_t index = 0; index < kCount; ++index) {
    const double fraction = std::uniform_real_distribution<double>(-1, 1)(random);
    const double small = std::ldexp(fraction, -static_cast<int>(random() % 55));
    const double kinds[] = {fraction,     4 * fraction,   760 * fraction,
                            small,        1 + small,      709 + 2 * fraction,
                            7 * fraction, 2e6 * fraction, std::round(1e5 * fraction) * std::acos(0.0)};
    inputs[index] = kinds[index % std::size(kinds)];
  }
  std::vector<ElementwiseLoop> loops;
  for (const Bound& bound : kBounds) loops.push_back({{bound.op, DType::Float64, DType::Float64}, 8});
  for (const Target& target : runnable_targets()) {
    const ElementwiseKernels kernels(target, loops);
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      kernels.run(loop, kCount, results.data(), inputs.data(), nullptr);
      for (int64_t index = 0; index < kCount; ++index) {
        ASSERT_LE(error_in_ulps(results[index], kBounds[loop].exact(inputs[index])), kDoubleBound)
            << format("{} of {} on {}", info(kBounds[loop].op).name, inputs[index], to_string(target.instruction_set));
      }
    }
  }
}

TEST(InlineFunctions, SaturateExactly) {
  for (const Target& target : runnable_targets()) {
    const ElementwiseKernels kernels(target, inline_loops(1));
    for (size_t loop = 0; loop < std::size(kBounds); ++loop) {
      const ScalarOp op = kBounds[loop].op;
      for (const double value : {0.0, 200.0, 1e4, 1e9, 1e30, 3e38, kInfinity}) {
        const bool saturates = op == Exp || op == Expm1 || op == Tanh || op == Erf || op == Sigmoid;
        if (op == Acosh || (value != 0 && !saturates)) continue;
        for (const float input : {static_cast<float>(value), static_cast<float>(-value)}) {
          float result = 0;
          kernels.run(loop, 1, &result, &input, nullptr);
          EXPECT_EQ(result, static_cast<float>(kBounds[loop].exact(input))) << info(op).name << " of " << input;
        }
      }
    }
  }
}

TEST(InlineFunctions, DoNotDependOnTheVectorLength) {
  constexpr int64_t kCount = 4224;
  const std::vector<char> inputs = operand_values(DType::Float32, 0, 1, kCount);
  const auto results = [&](int lanes) {
    const ElementwiseKernels kernels(host_target(), inline_loops(lanes));
    std::vector<float> all(std::size(kBounds) * kCount);
    for (size_t loop = 0; loop < std::size(kBounds); ++loop) {
      kernels.run(loop, kCount, &all[loop * kCount], inputs.data(), nullptr);
    }
    std::ranges::replace_if(all, [](float value) { return std::isnan(value); }, 0);
    return all;
  };
  const std::vector<float> scalar = results(1);
  for (const int lanes : {4, 24, 48, 64}) EXPECT_TRUE(results(lanes) == scalar) << lanes;
}

template <typename Real>
void expect_accurate_powers(DType type, double bound) {
  constexpr int64_t kCount = 1 << 18;
  std::mt19937_64 random(1);
  std::vector<Real> bases(kCount);
  std::vector<Real> exponents(kCount);
  std::vector<Real> results(kCount);
  for (int64_t index = 0; index < kCount; ++index) {
    const auto uniform = [&] { return std::uniform_real_distribution<double>(-1, 1)(random); };
    bases[index] = static_cast<Real>(std::exp(std::ldexp(uniform(), 6 - static_cast<int>(random() % 24))));
    exponents[index] = static_cast<Real>(uniform() * 100 / std::log(bases[index]));
  }
  for (const Target& target : runnable_targets()) {
    const ElementwiseKernels kernels(target, {{{Pow, type, type}, 16}});
    kernels.run(0, kCount, results.data(), bases.data(), exponents.data());
    for (int64_t index = 0; index < kCount; ++index) {
      ASSERT_LE(error_in_ulps(results[index], std::pow<double, double>(bases[index], exponents[index])), bound)
          << bases[index] << " to the " << exponents[index];
    }
  }
}

TEST(InlineFunctions, PowIsAccurateWhereTheExponentIsLarge) {
  expect_accurate_powers<float>(DType::Float32, kPowBound);
  expect_accurate_powers<double>(DType::Float64, kDoubleBound);
}

}  // namespace
}  // namespace symfuse::codegen::cpu
