#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/size_program.h"

namespace symfuse {

enum class Relation : uint8_t { Equal, NotEqual, LessEqual };
bool holds(Relation relation, int64_t left, int64_t right);

enum class GuardKind : uint8_t {
  Expectation,  // when it fails, another variant is compiled
  Assertion,    // when it fails, the inputs are wrong
};

/// Conditions on sizes, as a run checks them: in order, since each was simplified under those before it.
struct GuardProgram {
  struct Check {
    GuardKind kind = GuardKind::Expectation;
    int left = 0;  // a register
    Relation relation = Relation::Equal;
    int right = 0;
    std::string where;      // the node that needed it
    std::string condition;  // such as "batch <= 6"
    std::string what;       // of an assertion: the rule, in words
    bool has_symbols = true;
  };

  /// A check that does not hold, with the values of its two sides.
  struct Failure {
    const Check* check = nullptr;
    int64_t left = 0;
    int64_t right = 0;

    std::string describe() const;
  };

  SizeProgram sizes;
  std::vector<Check> checks;

  /// Throws if a size overflows before any check fails.
  std::optional<Failure> first_failure(std::span<const int64_t> symbols) const;
};

}  // namespace symfuse
