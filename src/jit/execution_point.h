#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "jit/variant.h"

namespace symfuse::jit {

class Engine;

/// A part of a graph with its guard cache. Through the variants that it compiles, it leads on to the points after a
/// cut, so that the first point of a graph stands for its whole execution order. Thread-safe.
class ExecutionPoint final : public runtime::NestedGraph {
 public:
  enum class Kind : uint8_t { First, Remainder, Nested };

  /// The engine must outlive the point.
  ExecutionPoint(Engine& engine, ops::Part part, Kind kind);

  /// Runs this point and all that follow it. An output is its destination if it could be written there.
  std::vector<Datum> run(std::span<const Datum> inputs, const runtime::RunContext& context,
                         runtime::Destinations destinations) override;
  /// Compiles all that a run on these inputs would, running no more than it takes to get there.
  void compile_all(std::span<const Datum> inputs, const runtime::RunContext& context);
  /// The variant for the inputs, compiled if there is none. It reads the elements of value-dependent inputs only.
  std::shared_ptr<const Variant> variant_for(std::span<const Datum> inputs, SymbolValues& symbols);

  const ops::Part& part() const { return part_; }
  /// Known from the start for a first point, and after the first compilation for any other.
  const std::vector<ops::Need>& needs() const { return needs_; }
  /// Null before the first compilation.
  std::shared_ptr<const Variant> last_compiled() const;
  std::shared_ptr<const Variant> last_used() const;

 private:
  using Variants = std::vector<std::shared_ptr<const Variant>>;  // newest first

  std::shared_ptr<const Variants> variants() const;
  std::shared_ptr<const Variant> find(std::span<const Datum> inputs, SymbolValues& symbols);
  std::shared_ptr<const Variant> compile(std::span<const Datum> inputs);
  void publish(std::shared_ptr<const Variant> variant);
  void find_needs(std::span<const Datum> examples);
  /// The inputs, with those whose elements decide sizes on the host. If any has to move, the list is put in `storage`.
  std::span<const Datum> placed(std::span<const Datum> inputs, std::vector<Datum>& storage,
                                const runtime::RunContext& context);
  std::vector<Datum> follow(std::span<const Datum> inputs, const runtime::RunContext& context,
                            runtime::Destinations destinations, bool compile_only);

  Engine& engine_;
  const ops::Part part_;
  const Kind kind_;
  std::once_flag has_needs_;
  std::vector<ops::Need> needs_;

  /// Held while compiling, so that runs which miss together compile once. Runs that hit never take it.
  std::mutex compiling_;
  std::optional<int> number_;
  int compilations_ = 0;
  sym::FailedExpectations failures_;

  /// Held only to copy or replace the pointer. The list itself never changes.
  mutable std::mutex variants_mutex_;
  std::shared_ptr<const Variants> variants_ = std::make_shared<const Variants>();
  std::atomic<uint64_t> clock_ = 1;
};

}  // namespace symfuse::jit
