#include "primitives/builder.h"

#include <gtest/gtest.h>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::prim {
namespace {

using enum ScalarOp;

class BuilderTest : public testing::Test {
 protected:
  Expr symbol(const char* name, int64_t hint) { return env.create_symbol({name, {}, hint}); }
  Value input(const Shape& shape, DType dtype = DType::Float32) { return builder.input(inputs++, {dtype, shape}); }

  /// 0, 1, 2 and so on.
  Value counting(const Shape& shape) {
    return builder.iota(shape,
                        [&](const Index& index) { return sym::linear_offset(index, sym::dense_strides(shape)); });
  }

  std::string elements(Value value) {
    const auto known = builder.elements(value);
    return known ? sym::to_string(*known, env.names()) : "unknown";
  }

  std::string guards() const {
    return join(env.guards(), "; ",
                [&](const sym::Guard& guard) { return sym::to_string(guard.condition, env.names()); });
  }

  sym::ShapeEnv env;
  Builder builder{env};
  int inputs = 0;
};

TEST_F(BuilderTest, EachPrimitiveEvaluates) {
  const Value table = counting({2, 3});
  const Value seven = builder.scalar(7, DType::Int64);
  const auto transposed = [](const Index& at) { return Index{at[1], at[0]}; };
  const auto shifted = [](const Index& at) { return Index{at[0], at[1] - 1}; };
  const auto column = [](const Index& at, const Index& picked) { return Index{at[0], picked[0]}; };
  EXPECT_EQ(elements(builder.map(Sub, {table, counting({3})})), "[0, 0, 0, 3, 3, 3]");
  EXPECT_EQ(elements(builder.view(table, {3, 2}, transposed)), "[0, 3, 1, 4, 2, 5]");
  EXPECT_EQ(elements(builder.padded_view(table, {1, 5}, shifted, seven)), "[7, 0, 1, 2, 7]");
  EXPECT_EQ(elements(builder.gather(table, {2, 2}, {builder.sizes({-1, 0})}, {3}, column)), "[2, 0, 5, 3]");
  EXPECT_EQ(elements(builder.gather(table, {2, 1}, {builder.sizes({3})}, {3}, column)), "unknown");
  EXPECT_EQ(elements(builder.concat({counting({2, 1}), counting({2, 0}), table}, 1)), "[0, 0, 1, 2, 1, 3, 4, 5]");
  EXPECT_EQ(elements(builder.reduce(Add, counting({2, 3, 2}), {0, 2}, false)), "[14, 22, 30]");
  EXPECT_EQ(elements(builder.reduce(Mul, counting({2, 0}), {1}, true)), "[1, 1]");
  EXPECT_EQ(elements(builder.contract(table, counting({3}), 1)), "[5, 14]");
}

TEST_F(BuilderTest, ShapeArithmeticStaysSymbolic) {
  const Value shape = builder.sizes({symbol("batch", 2), symbol("length", 9), 4});
  EXPECT_EQ(elements(builder.reduce(Mul, shape, {0}, false)), "[4*batch*length]");
  const Value is_open = builder.map(Equal, {shape, builder.scalar(-1, DType::Int64)});
  EXPECT_EQ(elements(builder.map(Select, {is_open, builder.scalar(1, DType::Int64), shape})), "[batch, length, 4]");
  const Value scaled = builder.map(Mul, {builder.cast(shape, DType::Float32), builder.scalar(1.5, DType::Float32)});
  const Shape floored = builder.elements(builder.cast(scaled, DType::Int64)).value_or(Shape());
  EXPECT_EQ(mapped(floored, [&](const Expr& size) { return env.hint(size); }), (std::vector<int64_t>{3, 13, 6}));
  EXPECT_EQ(guards(), "");
}

TEST_F(BuilderTest, BroadcastingRecordsTheMostGeneralGuard) {
  builder.map(Add, {input({symbol("a", 1)}), input({symbol("b", 1)})});
  EXPECT_EQ(guards(), "a == b");
  builder.map(Add, {input({symbol("c", 1)}), input({symbol("d", 5)})});
  EXPECT_EQ(guards(), "a == b; c == 1");
  EXPECT_THROW(builder.map(Add, {input({symbol("e", 2)}), input({3})}), Error);
}

TEST_F(BuilderTest, WorkThatChangesNothingMakesNoNode) {
  const Expr rows = symbol("rows", 3);
  const Value x = input({rows, 4});
  EXPECT_EQ(builder.map(Exp, {x}).id(), builder.map(Exp, {x}).id());
  EXPECT_EQ(builder.reshape(builder.reshape(x, {rows * 4}), {rows, 4}).id(), x.id());
  EXPECT_EQ(builder.concat({input({0, 4}), x}, 0).id(), x.id());
  const auto same = [](const Index& at) { return at; };
  EXPECT_EQ(builder.padded_view(x, {rows, 4}, same, builder.scalar(0, DType::Float32)).id(), x.id());
  EXPECT_EQ(builder.finish({x}).size(), 1);
}

TEST_F(BuilderTest, AnOmittedOperandSurvivesFinishing) {
  const Graph graph = builder.finish(builder.call("step", {}, {Value()}, {{DType::Float32, {2}}}));
  EXPECT_EQ(graph[0].type.form, Form::None);
  EXPECT_TRUE(graph[0].is<Symbolic>());
}

TEST_F(BuilderTest, NarrowFloatsRoundOnlyWhenStoredOrCast) {
  const Value big = builder.scalar(2048, DType::Float16);
  const Value sum = builder.map(Add, {big, builder.scalar(1, DType::Float16)});
  const auto number = [&](Value value) {
    return float_value(builder.elements(value).value_or(Shape{0}).front().constant_term());
  };
  EXPECT_EQ(number(sum), 2048);
  EXPECT_EQ(number(builder.map(Sub, {sum, big})), 1);
  EXPECT_EQ(number(builder.map(Sub, {builder.cast(builder.scalar(2049, DType::Float32), DType::Float16), big})), 0);
}

}  // namespace
}  // namespace symfuse::prim
