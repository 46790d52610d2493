#include "runtime/guards.h"

#include "base/error.h"

namespace symfuse::runtime {

void SymbolValues::read(const Guards& guards, std::span<const Datum> inputs) {
  count_ = guards.symbols.size();
  if (count_ > few_.size()) many_.resize(count_);
  int64_t* values = count_ <= few_.size() ? few_.data() : many_.data();
  for (size_t k = 0; k < count_; ++k) values[k] = read_symbol(guards.symbols[k], inputs);
}

std::optional<size_t> first_mismatch(const Guards& guards, std::span<const Datum> inputs) {
  for (size_t k = 0; k < guards.inputs.size(); ++k) {
    if (!guards.inputs[k].matches(input_at(inputs, k))) return k;
  }
  return std::nullopt;
}

bool accepts(const Guards& guards, std::span<const Datum> inputs, SymbolValues& symbols) {
  if (first_mismatch(guards, inputs)) return false;
  symbols.read(guards, inputs);
  const auto failure = guards.conditions.first_failure(symbols.values());
  if (failure && failure->check->kind == GuardKind::Assertion) {
    fail(ErrorCode::InvalidArgument, "{}", failure->describe());
  }
  return !failure;
}

}  // namespace symfuse::runtime
