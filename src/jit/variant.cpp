#include "jit/variant.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"

namespace symfuse::jit {

Variant::Variant(ops::Lowered lowered, const sym::ShapeEnv& env, std::shared_ptr<runtime::Executable> executable,
                 std::shared_ptr<ExecutionPoint> next, std::vector<std::shared_ptr<ExecutionPoint>> nested)
    : lowered_(std::move(lowered)),
      symbols_(env.symbols()),
      expectations_(
          filtered(env.guards(), [](const sym::Guard& guard) { return guard.kind == GuardKind::Expectation; })),
      executable_(std::move(executable)),
      guards_(executable_->guards()),
      next_(std::move(next)),
      nested_(std::move(nested)),
      last_symbols_(symbols_.size()) {
  lowered_.graph = {};
  lowered_.remainder.reset();
  lowered_.nested.clear();
}

std::string Variant::refusal(std::span<const Datum> inputs, const graph::Model& model, const ops::Part& part) const {
  if (const auto k = runtime::first_mismatch(guards_, inputs)) {
    return format("input '{}': expected {}, but got {}", model.values[part.inputs[*k].value].name,
                  describe(guards_.inputs[*k]), describe(input_at(inputs, *k)));
  }
  SymbolValues symbols;
  symbols.read(guards_, inputs);
  const auto failure = guards_.conditions.first_failure(symbols.values());
  return failure ? failure->describe() : "the inputs changed while they were read";
}

void Variant::note_failures(std::span<const Datum> inputs, sym::FailedExpectations& failures) const {
  if (runtime::first_mismatch(guards_, inputs)) return;
  SymbolValues symbols;
  symbols.read(guards_, inputs);
  const auto value_of = [&](sym::Symbol symbol) { return symbols.values()[symbol.id]; };
  for (const sym::Guard& guard : expectations_) {
    const auto& [left, relation, right] = guard.condition;
    if (holds(relation, sym::evaluate(left, value_of), sym::evaluate(right, value_of))) continue;
    for (const sym::Expr& side : {left, right}) {
      for (const int id : side.symbols(sym::SymbolKind::Size)) failures[guard.where].insert(symbols_[id].name);
    }
  }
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
    if (!guards_.inputs[k].contents) continue;
    lines.push_back(format("expect the same elements, for input '{}'", model.values[part.inputs[k].value].name));
  }
  for (const GuardProgram::Check& check : guards_.conditions.checks) {
    lines.push_back(format("{} {}, for {}", check.kind == GuardKind::Assertion ? "assert" : "expect", check.condition,
                           check.where));
  }
  return lines;
}

void Variant::touch(std::atomic<uint64_t>& clock, std::span<const int64_t> symbols) const {
  // Runs that keep to one variant leave the clock alone, and no run ever waits here.
  if (last_use() != clock.load(std::memory_order_relaxed)) last_use_.store(++clock, std::memory_order_relaxed);
  if (std::equal(symbols.begin(), symbols.end(), last_symbols_.begin())) return;
  if (const std::unique_lock lock(last_symbols_mutex_, std::try_to_lock); lock) {
    for (size_t k = 0; k < symbols.size(); ++k) last_symbols_[k].store(symbols[k], std::memory_order_relaxed);
  }
}

std::vector<int64_t> Variant::last_symbols() const {
  const std::lock_guard lock(last_symbols_mutex_);
  return {last_symbols_.begin(), last_symbols_.end()};
}

}  // namespace symfuse::jit
