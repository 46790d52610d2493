#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/kernel_abi.h"
#include "schedule/cost_model.h"

namespace symfuse::runtime {

/// The arrays of one call of a kernel, as its ArrayRefs name them.
struct KernelArrays {
  std::span<void* const> data;
  std::span<void* const> outputs;
  std::span<void* const> constants;
};

/// The memory that a kernel needs only while it runs: its workspaces, then a scratch for each thread.
size_t temporary_bytes(const schedule::Plan& plan);

/// A hint graph compiled for the CPU, with all its cases.
class CpuKernel {
 public:
  struct Code {
    std::vector<KernelFunction> packing;
    std::vector<std::vector<KernelFunction>> cases;
    Microkernels microkernels;
    std::vector<std::shared_ptr<const void>> owners;
  };

  CpuKernel(std::string key, schedule::Schedule schedule, const Target& target, Code code)
      : key_(std::move(key)), schedule_(std::move(schedule)), cost_model_(schedule_, target), code_(std::move(code)) {}

  /// Equal for equal graphs, targets and builds of the compiler.
  const std::string& key() const { return key_; }
  const schedule::Schedule& schedule() const { return schedule_; }
  const schedule::CostModel& cost_model() const { return cost_model_; }

  /// Fills `arrays.constants` from the constant ones of `arrays.data`.
  void pack(const KernelArrays& arrays, ThreadPool& threads) const;
  IndexFault run(const schedule::Plan& plan, const KernelArrays& arrays, std::byte* temporary,
                 ThreadPool& threads) const;

 private:
  struct Temporaries;
  void launch(const schedule::Group& group, KernelFunction function, const schedule::Launch& launch,
              const KernelArrays& arrays, const Temporaries& temporaries, ThreadPool& threads, IndexFault& fault) const;

  std::string key_;
  schedule::Schedule schedule_;
  schedule::CostModel cost_model_;
  Code code_;
};

/// Such as "the index 7 is out of range for a size of 5".
std::string describe(const IndexFault& fault);

}  // namespace symfuse::runtime
