#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/guard_program.h"
#include "symbolic/expr.h"

namespace symfuse::sym {

using symfuse::Relation;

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
std::string to_string(const Condition& condition, const SymbolNames& names = {});

struct Guard {
  using Kind = GuardKind;
  Kind kind = Kind::Expectation;
  Condition condition;
  std::string where;  // the node that needed it
  std::string what;   // of an assertion: the rule, in words
};

GuardProgram compile_guards(std::span<const Guard> guards, const SymbolNames& names = {});

}  // namespace symfuse::sym
