#include "symbolic/guard.h"

#include <array>

#include "base/format.h"
#include "symbolic/program.h"

namespace symfuse::sym {
namespace {

const char* sign_of(Relation relation) {
  constexpr std::array kSigns = {"==", "!=", "<="};
  return kSigns[static_cast<size_t>(relation)];
}

}  // namespace

Condition negation(const Condition& condition) {
  const auto& [left, relation, right] = condition;
  if (relation == Relation::LessEqual) {
    // The step of 1 goes to a constant side if there is one, since a value symbol may be the largest integer.
    return left.is_constant() && left != INT64_MIN ? less_equal(right, left - 1) : less(right, left);
  }
  return relation == Relation::Equal ? not_equal(left, right) : equal(left, right);
}

std::string to_string(const Condition& condition, const SymbolNames& names) {
  return format("{} {} {}", to_string(condition.left, names), sign_of(condition.relation),
                to_string(condition.right, names));
}

GuardProgram compile_guards(std::span<const Guard> guards, const SymbolNames& names) {
  GuardProgram program;
  ProgramWriter sizes(program.sizes);
  for (const auto& [kind, condition, where, what] : guards) {
    const auto& [left, relation, right] = condition;
    program.checks.push_back({kind, sizes.add(left), relation, sizes.add(right), where, to_string(condition, names),
                              what, !left.is_constant() || !right.is_constant()});
  }
  return program;
}

}  // namespace symfuse::sym
