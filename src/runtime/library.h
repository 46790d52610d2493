#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/attributes.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "runtime/destinations.h"
#include "symfuse/tensor.h"

namespace symfuse::runtime {

class Profile;
class Run;

/// Passed before each step and each iteration of a loop, where a run may pause, or be ended by a throw. The caller must
/// then hold no lock that other runs need.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;
  virtual void pass() = 0;
};

/// What a run may use. Nested graphs get that of their caller.
struct RunContext {
  ThreadPool& threads;
  const BufferPool& buffers;
  Run& run;
  Profile* profile = nullptr;
  Checkpoint* checkpoint = nullptr;

  void pass_checkpoint() const {
    if (checkpoint != nullptr) checkpoint->pass();
  }

  /// An uninitialized tensor in pooled memory.
  Tensor allocate(DType dtype, std::vector<int64_t> shape) const;
};

/// A graph that a step calls, compiled when first needed for the inputs at hand.
class NestedGraph {
 public:
  virtual ~NestedGraph() = default;
  /// Takes the graph's inputs followed by the values that its node captures. The results own their elements.
  /// There are destinations for all results or for none; see `Executable::run`.
  virtual std::vector<Datum> run(std::span<const Datum> inputs, const RunContext& context,
                                 Destinations destinations) = 0;
};

/// Gives the nested graph that a Call's attribute refers to.
using NestedGraphs = std::function<std::shared_ptr<NestedGraph>(GraphId)>;

/// Work that is no generated kernel. An omitted operand is std::monostate. Operands may be borrowed and unaligned,
/// and are never written; results must own their elements (see Tensor::owned). May be called from many threads.
using LibraryStep = std::function<std::vector<Datum>(std::span<const Datum> operands, const RunContext& context)>;

struct LibraryEntry {
  std::string_view name;
  LibraryStep (*make)(const Attributes& attributes, const NestedGraphs& nested_graphs);
};

LibraryStep make_library_step(std::string_view name, const Attributes& attributes, const NestedGraphs& nested_graphs);

}  // namespace symfuse::runtime
