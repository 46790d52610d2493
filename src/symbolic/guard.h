#pragma once

#include <optional>
#include <string>
#include <vector>

#include "symbolic/expr.h"
#include "symbolic/program.h"

namespace symfuse::sym {

enum class Relation : uint8_t { Equal, NotEqual, LessEqual };

struct Condition {
  Expr left;
  Relation relation = Relation::Equal;
  Expr right;

  bool operator==(const Condition&) const = default;
};

inline Condition equal(const Expr& a, const Expr& b) { return {a, Relation::Equal, b}; }
inline Condition not_equal(const Expr& a, const Expr& b) { return {a, Relation::NotEqual, b}; }
inline Condition less_equal(const Expr& a, const Expr& b) { return {a, Relation::LessEqual, b}; }
inline Condition less(const Expr& a, const Expr& b) { return less_equal(a + 1, b); }
Condition negation(const Condition& condition);
bool holds(Relation relation, int64_t left, int64_t right);
std::string to_string(const Condition& condition, const SymbolNames& names = {});

struct Guard {
  enum class Kind : uint8_t {
    Expectation,  // when it fails, another variant is compiled
    Assertion,    // when it fails, the inputs are wrong
  };
  Kind kind = Kind::Expectation;
  Condition condition;
  std::string where;  // the node that needed it
  std::string what;   // of an assertion: the rule, in words
};

/// A guard that does not hold, with the values of its two sides.
struct GuardFailure {
  const Guard* guard = nullptr;
  int64_t left = 0;
  int64_t right = 0;

  std::string describe(const SymbolNames& names) const;
};

/// Checks guards in order, since each was simplified under those before it.
class GuardChecker {
 public:
  GuardChecker() = default;
  explicit GuardChecker(std::vector<Guard> guards);

  const std::vector<Guard>& guards() const { return guards_; }
  /// Throws if a size overflows before any guard fails.
  std::optional<GuardFailure> first_failure(std::span<const int64_t> symbols) const;

 private:
  std::vector<Guard> guards_;
  std::vector<std::pair<int, int>> sides_;
  Program program_;
};

}  // namespace symfuse::sym
