#pragma once

#include <span>
#include <vector>

#include "runtime/destinations.h"
#include "runtime/library.h"
#include "runtime/module.h"
#include "runtime/profile.h"

namespace symfuse::runtime {

/// One run of a cell, between dense arrays on the host that do not overlap.
using Iteration = std::function<void(std::span<void* const> inputs, std::span<void* const> outputs)>;

/// A graph that is ready to run. Any number of threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual const Guards& guards() const = 0;
  /// The guards must accept the inputs, and `symbols` is what they read.
  /// A result is its destination if it could be written there, safely and with no further copy. All others own their
  /// elements, and share them with no input, constant or other result.
  virtual std::vector<Datum> run(std::span<const Datum> inputs, std::span<const int64_t> symbols,
                                 const RunContext& context, Destinations destinations) const = 0;
  /// For the cell of a recurrence, which has only kernels: gives `loop` a run at these sizes that checks and allocates
  /// nothing.
  virtual void repeat(std::span<const int64_t> symbols, const RunContext& context,
                      const std::function<void(const Iteration&)>& loop) const = 0;
  /// Computes and packs the constants, once. The first run does it if nobody has.
  virtual void load(ThreadPool& threads) const = 0;

  /// The kernels and library steps of a run, in order.
  virtual const std::vector<StepInfo>& steps() const = 0;
  virtual size_t const_memory_bytes() const = 0;
  virtual size_t feature_memory_bytes(std::span<const int64_t> symbols, int thread_count) const = 0;

  /// From now on keeps the constants, or the intermediates, in the caller's buffer, which is long enough and aligned.
  /// No run may be in flight; with the caller's feature memory, runs take turns.
  virtual void use_const_memory(std::span<std::byte> buffer, ThreadPool& threads) = 0;
  virtual void use_feature_memory(std::span<std::byte> buffer) = 0;
};

}  // namespace symfuse::runtime
