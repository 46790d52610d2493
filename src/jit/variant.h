#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "operators/lowering.h"
#include "runtime/executable.h"
#include "runtime/guards.h"

namespace symfuse::jit {

class ExecutionPoint;

using runtime::SymbolValues;

/// One compilation of an execution point, with the guards under which it is right.
class Variant {
 public:
  /// Keeps all of `lowered` but its graph, signature and parts, which have become the other arguments.
  Variant(ops::Lowered lowered, const sym::ShapeEnv& env, std::shared_ptr<runtime::Executable> executable,
          std::shared_ptr<ExecutionPoint> next, std::vector<std::shared_ptr<ExecutionPoint>> nested);

  bool accepts(std::span<const Datum> inputs, SymbolValues& symbols) const {
    return runtime::accepts(guards_, inputs, symbols);
  }
  /// For inputs that it does not accept.
  std::string refusal(std::span<const Datum> inputs, const graph::Model& model, const ops::Part& part) const;
  /// Adds each expectation that the inputs fail, and not only the first.
  void note_failures(std::span<const Datum> inputs, sym::FailedExpectations& failures) const;

  runtime::Executable& executable() const { return *executable_; }
  /// The point after the cut, if there is one.
  const std::shared_ptr<ExecutionPoint>& next() const { return next_; }
  /// The first points of the graphs that its steps call.
  const std::vector<std::shared_ptr<ExecutionPoint>>& nested() const { return nested_; }
  const ops::Lowered& lowered() const { return lowered_; }

  bool has_symbols() const { return !symbols_.empty(); }
  const std::vector<sym::SymbolInfo>& symbols() const { return symbols_; }
  sym::SymbolNames names() const;
  int64_t hint(const sym::Expr& expr) const;
  std::vector<std::string> describe_guards(const graph::Model& model, const ops::Part& part) const;

  /// Notes a use, at the time that the point's clock then shows.
  void touch(std::atomic<uint64_t>& clock, std::span<const int64_t> symbols) const;
  uint64_t last_use() const { return last_use_.load(std::memory_order_relaxed); }
  std::vector<int64_t> last_symbols() const;

 private:
  ops::Lowered lowered_;
  std::vector<sym::SymbolInfo> symbols_;
  std::vector<sym::Guard> expectations_;
  std::shared_ptr<runtime::Executable> executable_;
  const runtime::Guards& guards_;
  std::shared_ptr<ExecutionPoint> next_;
  std::vector<std::shared_ptr<ExecutionPoint>> nested_;

  mutable std::atomic<uint64_t> last_use_ = 0;
  mutable std::mutex last_symbols_mutex_;
  mutable std::vector<std::atomic<int64_t>> last_symbols_;  // changed only under the mutex
};

}  // namespace symfuse::jit
