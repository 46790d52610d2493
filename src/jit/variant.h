#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "operators/lowering.h"
#include "runtime/executable.h"

namespace symfuse::jit {

class ExecutionPoint;

/// The values of a variant's symbols in one run. Few of them need no allocation.
class SymbolValues {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was read is used
 public:
  void read(const std::vector<sym::SymbolInfo>& symbols, std::span<const Datum> inputs);
  std::span<const int64_t> values() const { return {count_ <= few_.size() ? few_.data() : many_.data(), count_}; }

 private:
  std::array<int64_t, 256> few_;
  std::vector<int64_t> many_;
  size_t count_ = 0;
};

/// One compilation of an execution point, with the guards under which it is right.
class Variant {
 public:
  /// Keeps all of `lowered` but its graph and parts, which have become the other arguments.
  Variant(ops::Lowered lowered, const sym::ShapeEnv& env, std::shared_ptr<runtime::Executable> executable,
          std::shared_ptr<ExecutionPoint> next, std::vector<std::shared_ptr<ExecutionPoint>> nested);

  /// Whether it serves these inputs, for which it then leaves the values of its symbols. Throws if they break an
  /// assertion, which no other variant could mend.
  bool accepts(std::span<const Datum> inputs, SymbolValues& symbols) const;
  /// For inputs that it does not accept.
  std::string refusal(std::span<const Datum> inputs, const graph::Model& model, const ops::Part& part) const;

  runtime::Executable& executable() const { return *executable_; }
  /// The point after the cut, if there is one.
  const std::shared_ptr<ExecutionPoint>& next() const { return next_; }
  /// The first points of the graphs that its steps call.
  const std::vector<std::shared_ptr<ExecutionPoint>>& nested() const { return nested_; }
  const ops::Lowered& lowered() const { return lowered_; }

  bool has_symbols() const { return !symbols_.empty(); }
  sym::SymbolNames names() const;
  int64_t hint(const sym::Expr& expr) const;
  std::vector<std::string> describe_guards(const graph::Model& model, const ops::Part& part) const;

  /// Notes a use, at the time that the point's clock then shows.
  void touch(std::atomic<uint64_t>& clock, std::span<const int64_t> symbols) const;
  uint64_t last_use() const { return last_use_.load(std::memory_order_relaxed); }
  std::vector<int64_t> last_symbols() const;

 private:
  /// The position of the first input that does not match the signature.
  std::optional<size_t> first_mismatch(std::span<const Datum> inputs) const;

  ops::Lowered lowered_;
  std::vector<sym::SymbolInfo> symbols_;
  sym::GuardChecker checker_;
  std::shared_ptr<runtime::Executable> executable_;
  std::shared_ptr<ExecutionPoint> next_;
  std::vector<std::shared_ptr<ExecutionPoint>> nested_;

  mutable std::atomic<uint64_t> last_use_ = 0;
  mutable std::mutex last_symbols_mutex_;
  mutable std::vector<int64_t> last_symbols_;
};

}  // namespace symfuse::jit
