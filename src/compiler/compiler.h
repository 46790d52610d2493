#pragma once

#include <memory>

#include "base/dumper.h"
#include "base/settings.h"
#include "primitives/graph.h"
#include "runtime/cpu/tuner.h"
#include "runtime/module.h"
#include "runtime/profile.h"
#include "symbolic/shape_env.h"

namespace symfuse::compiler {

struct KernelCounts {
  int built = 0;       // distinct kernels that were compiled
  int from_cache = 0;  // and that were read from disk
};

struct Compiled {
  runtime::Module module;
  std::vector<runtime::StepInfo> infos;  // by step
};

/// The inputs that match the signatures and pass the guards that lowering left in the environment.
runtime::Guards make_guards(std::vector<InputSignature> inputs, const sym::ShapeEnv& env);

/// One that keeps its winners in the disk cache; null unless the settings ask for tuning.
std::shared_ptr<runtime::cpu::Tuner> make_tuner(const CompileSettings& settings);

/// Turns primitives into modules. One serves all variants and execution points of a graph, which share its kernels.
/// Thread-safe; modules may outlive it.
class Compiler {
 public:
  /// `thread_count` bounds how many kernels are built at once. On the CPU, they are also built for every processor with
  /// the instruction set of one of the `cached_targets`, and left in the disk cache.
  Compiler(CompileSettings settings, int thread_count, Location location,
           const std::vector<Target>& cached_targets = {});
  ~Compiler();
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  Compiled compile(const prim::Graph& lowered, runtime::Guards guards, const Dumper& dumper = {},
                   const sym::SymbolNames& names = {});
  KernelCounts kernel_counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse::compiler
