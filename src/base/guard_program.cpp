#include "base/guard_program.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace symfuse {

bool holds(Relation relation, int64_t left, int64_t right) {
  return relation == Relation::LessEqual ? left <= right : (left == right) == (relation == Relation::Equal);
}

std::string GuardProgram::Failure::describe() const {
  return format("{}{}{}{}expected {}{}", check->where, check->where.empty() ? "" : ": ", check->what,
                check->what.empty() ? "" : ": ", check->condition,
                check->has_symbols ? format(", but got {} and {}", left, right) : "");
}

std::optional<GuardProgram::Failure> GuardProgram::first_failure(std::span<const int64_t> symbols) const {
  if (checks.empty()) return std::nullopt;
  constexpr int kRegistersOnStack = 256;
  std::array<int64_t, kRegistersOnStack> few;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<int64_t> many(sizes.register_count() > kRegistersOnStack ? sizes.register_count() : 0);
  int64_t* registers = many.empty() ? few.data() : many.data();
  const int valid = sizes.run(symbols, registers);
  for (const Check& check : checks) {
    if (std::max(check.left, check.right) >= valid) {
      fail(ErrorCode::InvalidArgument, "{}: a size overflows 64 bits", check.where);
    }
    if (!holds(check.relation, registers[check.left], registers[check.right])) {
      return Failure{&check, registers[check.left], registers[check.right]};
    }
  }
  return std::nullopt;
}

}  // namespace symfuse
