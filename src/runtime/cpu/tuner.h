#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/cpu/kernel.h"

namespace symfuse::runtime::cpu {

/// Finds the fastest case and tiles of a kernel by timing them. Sizes within a factor of two share a winner, so a
/// stream of new shapes soon stops measuring.
class Tuner {
 public:
  /// Where winners outlive the process.
  struct Memory {
    std::function<std::optional<std::string>(const std::string& key)> load;
    std::function<void(const std::string& key, const std::string& winner)> store;
  };

  explicit Tuner(Memory memory) : memory_(std::move(memory)) {}

  /// May run the kernel on these arrays several times.
  Plan plan(const Kernel& kernel, std::span<const int64_t> sizes, const KernelArrays& arrays, ThreadPool& threads);

 private:
  Memory memory_;
  std::mutex mutex_;
  std::map<std::string, Candidate> winners_;
};

}  // namespace symfuse::runtime::cpu
