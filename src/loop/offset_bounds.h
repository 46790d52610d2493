#pragma once

#include <optional>
#include <span>
#include <vector>

#include "symbolic/expr.h"

/// What expressions can come to once the sizes are known. A value that overflows or divides by zero is unbounded.
namespace symfuse::loop {

/// Nothing if it is unbounded. The expression uses Size symbols only.
std::optional<int64_t> value_at(const sym::Expr& expr, std::span<const int64_t> sizes);

/// A load or store at given sizes.
struct Access {
  struct Variable {
    sym::Symbol symbol;
    sym::Range range;  // not empty
  };

  sym::Expr offset;
  std::span<const sym::Expr> conditions;  // it happens where none is negative
  std::span<const int64_t> sizes;
  std::vector<Variable> variables;  // every index that those use
};

/// The least and greatest offset that the access touches. Each is exact where it lies outside `enough`, and otherwise
/// only known to lie inside. An extreme of int64 means that no bound could be shown.
sym::Range reach_of(const Access& access, sym::Range enough);

}  // namespace symfuse::loop
