#include <array>

#include "base/algorithm.h"
#include "base/error.h"
#include "symbolic/program.h"
#include "symbolic/sampled.h"

namespace symfuse::sym {
namespace {

/// Three dimensions, an index along each, and a value of any sign.
struct Operands {
  Sampled a, b, c, i, j, k, x;
};

struct Rule {
  const char* name;
  /// An expression, and what it must become when the operands are plain symbols.
  std::pair<Sampled, Sampled> (*sides)(const Operands&);
};

#define RULE(before, after)                                          \
  {#before, [](const Operands& all) -> std::pair<Sampled, Sampled> { \
     [[maybe_unused]] const auto& [a, b, c, i, j, k, x] = all;       \
     return {before, after};                                         \
   }}

Sampled recombined(const Sampled& sum) { return {recombine(sum.expr), sum.values}; }

const Rule kRules[] = {
    RULE((a + b) * (a - b), a* a - b * b),
    // Whole multiples leave the dividend.
    RULE((x * 6 + a) / 3, x * 2 + a / 3),
    RULE((x * a + b) % a, b % a),
    RULE((a + 7) / 3, (a + 1) / 3 + 2),
    RULE((a - 1) % 3, (a + 2) % 3),
    RULE((a - 2) * (b + 1) / (b + 1), a - 2),
    RULE((a * c + b * c + x) / (a + b), c + x / (a + b)),
    RULE((a * x) / x, a),
    RULE((a * x) % x, 0),
    // The remainder is known to lie between two multiples.
    RULE((i * b + j) / b, i),
    RULE((i * b + j) % b, j),
    RULE((x % 3 + 5) / 4, 1),
    RULE((a * b - 1) / b, a - 1),
    RULE((a * b - 1) % b, b - 1),
    RULE((a * b - 1 - j) / b, a - 1),
    RULE((a * b - 1 - j) % b, b - 1 - j),
    RULE((i * b + j) / (a * b), 0),
    // Common factors cancel.
    RULE((i * b + j) / (b * c), i / c),
    RULE((i * b + j) % (b * c), i % c * b + j),
    RULE((a * 4 + 1) / 6, a * 2 / 3),
    RULE((a * 4 + 1) % 6, a * 2 % 3 * 2 + 1),
    // Nested divisions merge.
    RULE(x / a / b, x / (a * b)),
    RULE((x / 2 + 1) / 3, (x + 2) / 6),
    RULE(x % (a * b) / a, x / a % b),
    RULE(x % (a * b) % a, x % a),
    RULE((x % 6 + 1) % 3, (x + 1) % 3),
    // Signs have one form.
    RULE((0 - a) / 4, 0 - (a + 3) / 4),
    RULE(x / -3, (0 - x) / 3),
    RULE(x % -3, 0 - (0 - x) % 3),
    // Split indices join again.
    RULE(recombined(i / b * b + i % b), i),
    RULE(recombined(i / 6 * 6 + i / 2 % 3 * 2 + i % 2), i),
    RULE(recombined(i / 4 * 4 + i % 4 + j % 3), i + j % 3),
    // Bounds settle minima and maxima.
    RULE(least(a, a + b), a),
    RULE(least(i, a - 1), i),
    RULE(greatest(i* b + j, a* b - 1), a* b - 1),
    RULE(least(x % a, a - 1), x % a),
    RULE(least(a / b, a), a / b),
    RULE(least(i / 4, (a - 1) / 4), i / 4),
    RULE(greatest(least(a, x), a), a),
    RULE(least(greatest(a, b), a + b), greatest(a, b)),
    RULE(least(least(x, 5), 3), least(x, 3)),
    RULE(greatest(greatest(x, a), a + 1), greatest(x, a + 1)),
    RULE(least(a, x), least(x, a)),
};

Operands operands_over(Sampler& sampler, const Sampled& a, const Sampled& b, const Sampled& c, const Sampled& x) {
  return {a, b, c, sampler.axis(a), sampler.axis(b), sampler.axis(c), x};
}

Operands random_operands(Sampler& sampler) {
  const std::array shape = {sampler.dimension(), sampler.dimension(), sampler.dimension()};
  return operands_over(sampler, shape[0], shape[1], shape[2], sampler.derive(sampler.sizes()));
}

TEST(Simplifier, EveryRuleFires) {
  Sampler sampler(0);
  const std::vector<Sampled>& sizes = sampler.sizes();
  const Operands symbols = operands_over(sampler, sizes[0], sizes[1], sizes[2], sizes[3]);
  for (const Rule& rule : kRules) {
    const auto [before, after] = rule.sides(symbols);
    EXPECT_EQ(to_string(before.expr), to_string(after.expr)) << rule.name;
    EXPECT_TRUE(sampler.agrees(before)) << rule.name;
  }
}

TEST(Simplifier, EveryRuleHoldsOnRandomOperandsAndNearMisses) {
  for (int seed = 0; seed < seed_count(150); ++seed) {
    Sampler sampler(seed);
    Operands operands = random_operands(sampler);
    if (seed % 2 == 1) {
      Sampled& changed = *sampler.pick(std::array{&operands.a, &operands.b, &operands.i, &operands.j});
      changed = sampler.pick(std::array{changed + 1, changed - 1, 0 - changed, changed * 2});
    }
    for (const Rule& rule : kRules) ASSERT_TRUE(sampler.agrees(rule.sides(operands).first)) << seed << rule.name;
  }
}

TEST(Simplifier, RandomExpressionsKeepTheirValues) {
  for (int seed = 0; seed < seed_count(400); ++seed) {
    Sampler sampler(seed);
    const auto [a, b, c, i, j, k, x] = random_operands(sampler);
    std::vector<Sampled> pool = {a, b, b * c, i, j, i * b + j, (i * b + j) * c + k, x};
    for (int step = 0; step < 30; ++step) {
      const Sampled next = sampler.derive(pool);
      ASSERT_TRUE(sampler.agrees(next)) << seed;
      ASSERT_TRUE(sampler.agrees(recombined(next))) << seed;
      const Sampled other = sampler.pick(pool);
      if (const auto quotient = exact_div(next.expr, other.expr)) {
        ASSERT_TRUE(*quotient * other.expr == next.expr) << seed;
      }
      if (const auto stride = coefficient_of(next.expr, {SymbolKind::Axis, 0})) {
        ASSERT_FALSE((next.expr - *stride * i.expr).uses(Symbol{SymbolKind::Axis, 0})) << seed;
      }
      if (is_small(next.expr)) pool.push_back(next);
    }
  }
}

TEST(Simplifier, SubstitutionAndProgramsAgreeWithPlainArithmetic) {
  for (int seed = 0; seed < seed_count(100); ++seed) {
    Sampler sampler(seed);
    std::vector<Sampled> pool = sampler.sizes();
    while (pool.size() < 20) {
      if (Sampled next = sampler.derive(pool); is_small(next.expr)) pool.push_back(std::move(next));
    }
    SizeProgram program;
    ProgramWriter writer(program);
    const std::vector<int> results = mapped(pool, [&](const Sampled& each) { return writer.add(each.expr); });
    std::vector<int64_t> registers(program.register_count());
    for (int point = seed % 7; point < Sampled::kPoints; point += 7) {
      const std::vector<int64_t> sizes = sampler.sizes_at(point);
      const Shape constants(sizes.begin(), sizes.end());
      program.run_checked(sizes, registers.data());
      for (size_t index = 0; index < pool.size(); ++index) {
        const Expr& expr = pool[index].expr;
        ASSERT_EQ(registers[results[index]], sampler.value_at(expr, point)) << to_string(expr);
        if (!pool[index].values[point]) continue;
        const int first = sampler.between(0, 3);
        const Expr partly = substitute(expr, {SymbolKind::Size, first}, sizes[first]);
        ASSERT_EQ(substitute(partly, SymbolKind::Size, constants).constant(), pool[index].values[point])
            << to_string(expr) << " by way of " << to_string(partly);
      }
    }
  }
}

TEST(Simplifier, OverflowIsAnErrorAndExtremesAreExact) {
  const Expr size = Expr::size(0);
  EXPECT_THROW(size * INT64_MAX * 2, Error);
  SizeProgram program;
  ProgramWriter(program).add(size * size);
  std::vector<int64_t> registers(program.register_count());
  EXPECT_THROW(program.run_checked(std::array{int64_t{1} << 32}, registers.data()), Error);

  // Slices are written with such ends and steps.
  const Expr element = Expr::size(1, {});
  for (const int64_t extreme : {INT64_MAX, INT64_MAX - 1, INT64_MIN, INT64_MIN + 1, int64_t{1} << 62}) {
    for (const Expr& operand : {size, size - 3, element, 2 * size + 1, -size}) {
      const std::pair<AtomKind, Expr (*)(const Expr&, const Expr&)> functions[] = {
          {AtomKind::Min, min}, {AtomKind::Max, max}, {AtomKind::FloorDiv, floor_div}, {AtomKind::Mod, mod}};
      for (const auto& [kind, function] : functions) {
        for (const int64_t value : {0, 1, 5}) {
          const auto at = [&](const Expr& expr) { return evaluate(expr, [&](Symbol) { return value; }); };
          EXPECT_EQ(at(function(operand, extreme)), evaluate(kind, at(operand), extreme))
              << to_string(operand) << extreme;
          EXPECT_EQ(at(function(extreme, operand)), evaluate(kind, extreme, at(operand)))
              << to_string(operand) << extreme;
        }
      }
    }
  }
}

TEST(Symbols, AxesAreFoundWhateverTheirIds) {
  const Expr size = Expr::size(0);
  for (const int id : {1, 62, 63, 64, 500}) {
    const Expr sum = Expr::axis(0, size) * size + floor_div(Expr::axis(id, size), 3);
    EXPECT_EQ(sum.symbols(SymbolKind::Axis), (std::vector{0, id}));
    EXPECT_TRUE(sum.uses({SymbolKind::Axis, id}));
    EXPECT_FALSE(sum.uses({SymbolKind::Axis, id + 1}));
  }
}

TEST(Shapes, ReshapingKeepsTheRowMajorPosition) {
  for (int seed = 0; seed < seed_count(600); ++seed) {
    Sampler sampler(seed);
    std::vector<Sampled> factors;
    for (int count = sampler.between(1, 5); count > 0; --count) factors.push_back(sampler.dimension());
    const auto regroup = [&] {
      if (sampler.between(0, 2) == 0) std::swap(factors.front(), factors.back());
      std::vector<Sampled> shape = {1};
      for (const Sampled& factor : factors) {
        while (sampler.between(0, 1) == 0 && shape.size() < 5) shape.emplace_back(1);
        shape.back() = shape.back() * factor;
      }
      return shape;
    };
    const auto exprs = [](const std::vector<Sampled>& all) {
      return mapped(all, [](const Sampled& each) { return each.expr; });
    };
    const std::vector<Sampled> first = regroup();
    Sampled position = 0;
    std::vector<Expr> index;
    for (const Sampled& size : first) {
      const Sampled axis = sampler.axis(size);
      index.push_back(size.expr == 1 ? 0 : axis.expr);
      position = position * size + axis;
    }
    Shape from = exprs(first);
    for (int reshape = 0; reshape < 2; ++reshape) {
      const std::vector<Sampled> to = regroup();
      index = reshape_index(index, from, exprs(to));
      from = exprs(to);
      Sampled rest = position;
      for (size_t axis = to.size(); axis-- > 0; rest = rest / to[axis]) {
        ASSERT_TRUE(sampler.agrees(index[axis], (rest % to[axis]).values)) << seed;
      }
      ASSERT_TRUE(sampler.agrees(linear_offset(index, dense_strides(from)), position.values)) << seed;
    }
  }
}

TEST(Shapes, AReshapeOfDenseMemoryNeedsNoDivision) {
  const Expr a = Expr::size(0);
  const Expr b = Expr::size(1);
  const std::pair<Shape, Shape> reshapes[] = {
      {{a, b, 384}, {a, b, 12, 32}},        {{a * b, 8}, {a, b, 8}}, {{a * b * 6}, {a, 2, b, 3}}, {{a, 1, b}, {b, a}},
      {{a * (b + 1), 4}, {a, b + 1, 2, 2}}, {{6, 4}, {8, 3}},
  };
  for (const auto& [from, to] : reshapes) {
    const std::vector<Expr> index = identity_index(from);
    EXPECT_EQ(to_string(linear_offset(reshape_index(index, from, to), dense_strides(to))),
              to_string(linear_offset(index, dense_strides(from))));
  }
}

TEST(Apply, AgreesWithTheScalarFunctions) {
  using enum ScalarOp;
  constexpr std::array kOps = {Cast, Neg, Abs, Not,   Add,  Sub,       Mul,    Div,  Rem,
                               Mod,  Min, Max, Equal, Less, LessEqual, Select, Floor};
  constexpr std::array kTypes = {DType::Int64, DType::Int64,  DType::Int32, DType::Int8,
                                 DType::UInt8, DType::UInt64, DType::Bool,  DType::Float32};
  for (int seed = 0; seed < seed_count(500); ++seed) {
    Sampler sampler(seed);
    std::vector<std::pair<Sampled, DType>> pool;
    for (const Sampled& size : sampler.sizes()) pool.emplace_back(size, DType::Int64);
    pool.emplace_back(sampler.sizes()[0] % 5, DType::Int64);
    const auto of_type = [&](DType type) -> Sampled {
      for (int attempt = 0; attempt < 4; ++attempt) {
        if (const auto other = sampler.pick(pool); other.second == type) return other.first;
      }
      return scalar_from_double(sampler.pick(std::array{0, 1, 2, -1, -2, 100}), type);
    };
    for (int step = 0; step < 24; ++step) {
      const auto [first, type] = sampler.pick(pool);
      const ScalarOp op = step % 4 == 0 ? Cast : sampler.pick(kOps);
      if (!accepts(op, type)) continue;
      const TypedOp function = {op, type, op == Cast ? sampler.pick(kTypes) : is_comparison(op) ? DType::Bool : type};
      const std::array operands = {op == Select ? of_type(DType::Bool) : first, of_type(type), first};
      const std::array exprs = {operands[0].expr, operands[1].expr, operands[2].expr};
      Sampled result(sym::apply(function, std::span(exprs).first(info(op).arity)), first.values);
      bool is_moderate = true;
      for (int point = 0; point < Sampled::kPoints; ++point) {
        const auto at = [&](int operand) { return operands[operand].values[point].value_or(0); };
        const Scalar value = symfuse::evaluate(function, at(0), at(1), at(2));
        ASSERT_EQ(sampler.value_at(result.expr, point), value) << seed << " " << to_string(result.expr);
        ASSERT_TRUE((Range{value, value}.within(result.expr.range()))) << seed << " " << to_string(result.expr);
        result.values[point] = value;
        is_moderate &= is_float(function.result) || (value > INT32_MIN && value < INT32_MAX);
      }
      // Sizes that overflow 64 bits are an error of their own.
      if (is_moderate && is_small(result.expr)) pool.emplace_back(result, function.result);
    }
  }
}

TEST(Apply, IntegerArithmeticStaysPolynomial) {
  using enum ScalarOp;
  const Expr a = Expr::size(0);
  const Expr b = Expr::size(1);
  const auto text = [](ScalarOp op, const Shape& operands, DType result = DType::Int64) {
    return to_string(sym::apply({op, DType::Int64, is_comparison(op) ? DType::Bool : result}, operands));
  };
  const std::pair<std::string, const char*> cases[] = {
      {text(Mul, {a, b + 1}), "s0 + s0*s1"},
      {text(Abs, {-a}), "s0"},
      {text(Div, {a, 2}), "s0 // 2"},
      {text(Div, {2 * a - 4, -2}), "-s0 + 2"},
      {text(Div, {a - 1, 2}), "div(s0 - 1, 2)"},
      {text(Div, {a * b, b}), "div(s0*s1, s1)"},
      {text(Rem, {a, 3}), "s0 % 3"},
      {text(Mod, {a - 3, 3}), "s0 % 3"},
      {text(Equal, {a, -1}), "0"},
      {text(Less, {a, a + 1}), "1"},
      {text(LessEqual, {a + b + 1, a}), "0"},
      {text(Select, {0, a, b}), "s1"},
      {text(Cast, {mod(a, 100)}, DType::Int8), "s0 % 100"},
      {text(Cast, {a}, DType::Int8), "int8(s0)"},
      {text(Cast, {a + 1}, DType::Bool), "1"},
  };
  for (const auto& [found, expected] : cases) EXPECT_EQ(found, expected);
}

}  // namespace
}  // namespace symfuse::sym
