#pragma once

#include <memory>

#include "base/dumper.h"
#include "base/settings.h"
#include "primitives/graph.h"
#include "runtime/executable.h"

namespace symfuse::runtime::gpu {
class Device;
}

namespace symfuse::compiler {

struct KernelCounts {
  int built = 0;       // distinct kernels that were compiled
  int from_cache = 0;  // and that were read from disk
};

/// Turns primitives into executables. One serves all variants and execution points of a graph, which share its kernels
/// and packed constants. Thread-safe; executables may outlive it.
class Compiler {
 public:
  /// `thread_count` bounds how many kernels are built at once. Without a device, kernels are for the CPU.
  Compiler(CompileSettings settings, int thread_count, runtime::gpu::Device* device = nullptr);
  ~Compiler();
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  std::shared_ptr<runtime::Executable> compile(prim::Graph graph, const runtime::NestedGraphs& nested_graphs,
                                               const Dumper& dumper = {}, const sym::SymbolNames& names = {});
  KernelCounts kernel_counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse::compiler
