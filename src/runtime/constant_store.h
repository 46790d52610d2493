#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/module.h"

namespace symfuse::runtime {

/// The constants that the steps of one module read.
struct LoadedConstants {
  struct Array {
    std::shared_ptr<const void> memory;
    size_t bytes = 0;
    void* data() const { return const_cast<void*>(memory.get()); }
  };
  std::map<ValueId, Array> values;
  std::vector<std::vector<Array>> packed;  // by step, then as in its launch model
};

/// The sizes of a module's constants, without their memory.
LoadedConstants list_constants(const Module& module);

/// Computed and packed constants, keyed by what they are made from and how, and shared by all variants of a graph.
/// One lives as long as a module that reads it.
class ConstantStore {
 public:
  LoadedConstants load(const Module& module, ThreadPool& threads);

 private:
  class Loader;
  using Identity = int;

  Identity identify(const std::string& description);
  Identity identify(const Tensor& tensor);

  std::mutex mutex_;
  std::map<std::string, Identity> identities_;
  /// An address stands for a tensor only while that tensor lives.
  std::map<std::pair<const void*, size_t>, std::pair<std::weak_ptr<const void>, Identity>> tensors_;
  std::map<Identity, std::weak_ptr<const void>> arrays_;
  Identity next_identity_ = 0;
};

}  // namespace symfuse::runtime
