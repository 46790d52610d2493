#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/cpu/cost_model.h"
#include "runtime/kernel_abi.h"

namespace symfuse::runtime::cpu {

/// A kernel for the CPU, with all its cases.
struct Kernel {
  /// A function for each group of the launch model.
  struct Code {
    std::vector<KernelFunction> packing;
    std::vector<std::vector<KernelFunction>> cases;
    SharedRoutines routines;
    std::vector<std::shared_ptr<const void>> owners;  // of the memory that they lie in
  };

  std::string key;  // equal for equal graphs, targets and builds of the compiler
  LaunchModel model;
  Code code;
};

/// The arrays of one call of a kernel, as its ArrayRefs name them.
struct KernelArrays {
  std::span<void* const> data;
  std::span<void* const> outputs;
  std::span<void* const> constants;
};

/// The memory that a kernel needs only while it runs: its workspaces, then a scratch for each thread.
size_t temporary_bytes(const Plan& plan);

/// Fills `arrays.constants` from the constant ones of `arrays.data`.
void pack(const Kernel& kernel, const KernelArrays& arrays, ThreadPool& threads);
IndexFault run(const Kernel& kernel, const Plan& plan, const KernelArrays& arrays, std::byte* temporary,
               ThreadPool& threads);

}  // namespace symfuse::runtime::cpu
