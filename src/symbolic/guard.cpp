#include "symbolic/guard.h"

#include <array>
#include <utility>

#include "base/error.h"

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

bool holds(Relation relation, int64_t left, int64_t right) {
  return relation == Relation::LessEqual ? left <= right : (left == right) == (relation == Relation::Equal);
}

std::string to_string(const Condition& condition, const SymbolNames& names) {
  return format("{} {} {}", to_string(condition.left, names), sign_of(condition.relation),
                to_string(condition.right, names));
}

std::string GuardFailure::describe(const SymbolNames& names) const {
  const Condition& condition = guard->condition;
  const bool symbolic = !condition.left.is_constant() || !condition.right.is_constant();
  return format("{}{}{}{}expected {}{}", guard->where, guard->where.empty() ? "" : ": ", guard->what,
                guard->what.empty() ? "" : ": ", to_string(condition, names),
                symbolic ? format(", but got {} and {}", left, right) : "");
}

GuardChecker::GuardChecker(std::vector<Guard> guards) : guards_(std::move(guards)) {
  for (const Guard& guard : guards_) {
    const int left = program_.add(guard.condition.left);
    sides_.emplace_back(left, program_.add(guard.condition.right));
  }
}

std::optional<GuardFailure> GuardChecker::first_failure(std::span<const int64_t> symbols) const {
  if (guards_.empty()) return std::nullopt;
  constexpr int kRegistersOnStack = 256;
  std::array<int64_t, kRegistersOnStack> few;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<int64_t> many(program_.register_count() > kRegistersOnStack ? program_.register_count() : 0);
  int64_t* registers = many.empty() ? few.data() : many.data();
  const int valid = program_.run(symbols, registers);
  for (size_t k = 0; k < guards_.size(); ++k) {
    const auto [left, right] = sides_[k];
    if (std::max(left, right) >= valid)
      fail(ErrorCode::InvalidArgument, "{}: a size overflows 64 bits", guards_[k].where);
    if (!holds(guards_[k].condition.relation, registers[left], registers[right])) {
      return GuardFailure{&guards_[k], registers[left], registers[right]};
    }
  }
  return std::nullopt;
}

}  // namespace symfuse::sym
