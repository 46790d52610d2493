#include "symbolic/shape_env.h"

#include <array>

#include "base/error.h"
#include "symbolic/sampled.h"

namespace symfuse::sym {
namespace {

ShapeEnv with_hints(const std::vector<int64_t>& hints) {
  ShapeEnv env;
  for (const int64_t hint : hints) {
    const size_t id = env.symbols().size();
    env.create_symbol({format("s{}", id), {}, hint}, id < 3 ? kSizeRange : Range{});
  }
  return env;
}

bool is_defined_everywhere(const Sampled& sampled) {
  return std::ranges::all_of(sampled.values, [](const auto& value) { return value.has_value(); });
}

/// Makes random decisions, and keeps the points at which each would have gone the same way.
class Decisions {
 public:
  explicit Decisions(int seed)
      : sampler_(seed),
        hinted_(sampler_.between(0, Sampled::kPoints - 1)),
        env_(with_hints(sampler_.sizes_at(hinted_))),
        pool_(sampler_.sizes()) {
    for (int point = 0; point < Sampled::kPoints; ++point) alive_.push_back(point);
  }

  void grow_pool() {
    for (const size_t wanted = pool_.size() + 3; pool_.size() < wanted;) {
      Sampled next = sampler_.derive(pool_);
      if (!is_small(next.expr) || !is_defined_everywhere(next)) continue;
      if (sampler_.between(0, 1) == 0) next.expr = env_.simplify(next.expr);
      pool_.push_back(std::move(next));
    }
  }

  void decide_one() {
    const Question question = ask();
    ASSERT_EQ(env_.decide(question.condition), question.truth(hinted_)) << to_string(question.condition);
    std::erase_if(alive_, [&](int point) { return question.truth(point) != question.truth(hinted_); });
  }

  void check_guards() {
    const GuardProgram checker = compile_guards(env_.guards());
    std::vector<int> passing;
    for (int point = 0; point < Sampled::kPoints; ++point) {
      if (!checker.first_failure(sampler_.sizes_at(point))) passing.push_back(point);
    }
    ASSERT_EQ(passing, alive_) << guards_text();
  }

  void check_conclusions() {
    for (const Sampled& each : pool_) {
      Sampled::Values values(Sampled::kPoints);
      for (const int point : alive_) values[point] = each.values[point];
      ASSERT_TRUE(sampler_.agrees(env_.simplify(each.expr), values)) << to_string(each.expr) << guards_text();
      const Question question = ask();
      const std::optional<bool> truth = env_.known(question.condition);
      ASSERT_TRUE(!truth || std::ranges::all_of(alive_, [&](int point) { return question.truth(point) == *truth; }))
          << to_string(question.condition) << guards_text();
    }
  }

 private:
  struct Question {
    Sampled left;
    Sampled right;
    Condition condition;

    bool truth(int point) const {
      return holds(condition.relation, left.values[point].value_or(0), right.values[point].value_or(0));
    }
  };

  Question ask() {
    const Sampled left = sampler_.pick(pool_);
    Sampled right = sampler_.between(0, 2) == 0 ? Sampled(sampler_.between(0, 4)) : sampler_.pick(pool_);
    // Random sides are rarely equal, and equalities teach the most.
    if (sampler_.between(0, 2) == 0) {
      right = right + (left.values[hinted_].value_or(0) - right.values[hinted_].value_or(0));
    }
    const Relation relation = sampler_.pick(std::array{Relation::Equal, Relation::NotEqual, Relation::LessEqual});
    return {left, right, {left.expr, relation, right.expr}};
  }

  std::string guards_text() const {
    return " under " + join(env_.guards(), ", ", [](const Guard& guard) { return to_string(guard.condition); });
  }

  Sampler sampler_;
  int hinted_;
  ShapeEnv env_;
  std::vector<Sampled> pool_;
  std::vector<int> alive_;
};

TEST(ShapeEnv, GuardsAdmitExactlyTheValuesThatDecideAlikeAndConclusionsHoldForThem) {
  for (int seed = 0; seed < seed_count(600); ++seed) {
    SCOPED_TRACE(seed);
    Decisions decisions(seed);
    for (int step = 0; step < 5; ++step) {
      decisions.grow_pool();
      decisions.decide_one();
      decisions.check_guards();
      decisions.check_conclusions();
      if (HasFailure()) return;
    }
  }
}

TEST(ShapeEnv, EachKindOfGuardTeaches) {
  const Expr a = Expr::size(0);
  const Expr b = Expr::size(1);
  const Expr c = Expr::size(2);
  const std::pair<std::vector<Condition>, Condition> lessons[] = {
      {{equal(b, 2 * a)}, equal(floor_div(b, 2), a)},
      {{equal(3 * a, 12)}, equal(a * b, 4 * b)},
      {{equal(c, a + b)}, less_equal(a, c)},
      {{equal(mod(b, 4), 0)}, equal(mod(b + 4, 4) * c, 0)},
      {{equal(mod(b, 4), 0), equal(b, c - a)}, equal(mod(b, 4), 0)},
      {{equal(a * c, 6 * b)}, equal(2 * a * c, 12 * b)},
      {{not_equal(a, 0)}, equal(max(a, 1), a)},
      {{not_equal(a, b)}, not_equal(b, a)},
      {{less_equal(a, 9)}, equal(min(a, 512), a)},
      {{less_equal(a, 4), less_equal(4, a)}, equal(a, 4)},
      {{less_equal(1, a * b)}, not_equal(b, 0)},
      {{less_equal(a, b)}, less(a, b + c + 1)},
  };
  for (const auto& [guards, conclusion] : lessons) {
    ShapeEnv env = with_hints({4, 8, 12});
    EXPECT_FALSE(env.known(conclusion)) << to_string(conclusion);
    for (const Condition& guard : guards) env.require(guard, "a rule");
    EXPECT_TRUE(env.proves(conclusion)) << to_string(conclusion);
    EXPECT_EQ(env.known(negation(conclusion)), false) << to_string(conclusion);
  }
}

TEST(ShapeEnv, ABrokenRuleNamesItsSizes) {
  ShapeEnv env = with_hints({4, 8});
  const Expr a = Expr::size(0);
  EXPECT_THROW(env.require(equal(a, Expr::size(1)), "the sizes must agree"), Error);
  env.set_context("node");
  env.require(less_equal(a, 6), "it must fit");
  const GuardProgram checker = compile_guards(env.guards(), env.names());
  const auto failure = checker.first_failure(std::vector<int64_t>{7, 8});
  EXPECT_EQ(failure ? failure->describe() : "", "node: it must fit: expected s0 <= 6, but got 7 and 6");
}

}  // namespace
}  // namespace symfuse::sym
