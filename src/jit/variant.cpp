#include "jit/variant.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"

namespace symfuse::jit {

void SymbolValues::read(const std::vector<sym::SymbolInfo>& symbols, std::span<const Datum> inputs) {
  count_ = symbols.size();
  if (count_ > few_.size()) many_.resize(count_);
  int64_t* values = count_ <= few_.size() ? few_.data() : many_.data();
  for (size_t k = 0; k < count_; ++k) values[k] = ops::read_symbol(symbols[k].source, inputs);
}

Variant::Variant(ops::Lowered lowered, const sym::ShapeEnv& env, std::shared_ptr<runtime::Executable> executable,
                 std::shared_ptr<ExecutionPoint> next, std::vector<std::shared_ptr<ExecutionPoint>> nested)
    : lowered_(std::move(lowered)),
      symbols_(env.symbols()),
      checker_(env.guards()),
      executable_(std::move(executable)),
      next_(std::move(next)),
      nested_(std::move(nested)),
      last_symbols_(symbols_.size()) {
  lowered_.graph = {};
  lowered_.remainder.reset();
  lowered_.nested.clear();
}

std::optional<size_t> Variant::first_mismatch(std::span<const Datum> inputs) const {
  for (size_t k = 0; k < lowered_.signature.size(); ++k) {
    if (!lowered_.signature[k].matches(ops::input_at(inputs, k))) return k;
  }
  return std::nullopt;
}

bool Variant::accepts(std::span<const Datum> inputs, SymbolValues& symbols) const {
  if (first_mismatch(inputs)) return false;
  symbols.read(symbols_, inputs);
  const auto failure = checker_.first_failure(symbols.values());
  if (failure && failure->guard->kind == sym::Guard::Kind::Assertion) {
    fail(ErrorCode::InvalidArgument, "{}", failure->describe(names()));
  }
  return !failure;
}

std::string Variant::refusal(std::span<const Datum> inputs, const graph::Model& model, const ops::Part& part) const {
  if (const auto k = first_mismatch(inputs)) {
    return format("input '{}': expected {}, but got {}", model.values[part.inputs[*k].value].name,
                  ops::describe(lowered_.signature[*k]), ops::describe(ops::input_at(inputs, *k)));
  }
  SymbolValues symbols;
  symbols.read(symbols_, inputs);
  const auto failure = checker_.first_failure(symbols.values());
  return failure ? failure->describe(names()) : "the inputs changed while they were read";
}

sym::SymbolNames Variant::names() const {
  return [this](sym::Symbol symbol) { return symbols_[symbol.id].name; };
}

int64_t Variant::hint(const sym::Expr& expr) const {
  return sym::evaluate(expr, [&](sym::Symbol symbol) { return symbols_[symbol.id].hint; });
}

std::vector<std::string> Variant::describe_guards(const graph::Model& model, const ops::Part& part) const {
  std::vector<std::string> lines;
  for (size_t k = 0; k < part.inputs.size(); ++k) {
    if (!lowered_.signature[k].contents) continue;
    lines.push_back(format("expect the same elements, for input '{}'", model.values[part.inputs[k].value].name));
  }
  for (const sym::Guard& guard : checker_.guards()) {
    lines.push_back(format("{} {}, for {}", guard.kind == sym::Guard::Kind::Assertion ? "assert" : "expect",
                           to_string(guard.condition, names()), guard.where));
  }
  return lines;
}

void Variant::touch(std::atomic<uint64_t>& clock, std::span<const int64_t> symbols) const {
  // Runs that keep to one variant leave the clock alone, and no run ever waits here.
  if (last_use() != clock.load(std::memory_order_relaxed)) last_use_.store(++clock, std::memory_order_relaxed);
  if (const std::unique_lock lock(last_symbols_mutex_, std::try_to_lock); lock) {
    std::ranges::copy(symbols, last_symbols_.begin());
  }
}

std::vector<int64_t> Variant::last_symbols() const {
  const std::lock_guard lock(last_symbols_mutex_);
  return last_symbols_;
}

}  // namespace symfuse::jit
