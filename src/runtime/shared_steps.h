#pragma once

#include <map>
#include <mutex>
#include <string>

#include "runtime/library.h"

namespace symfuse::runtime {

/// The library steps whose state outlives a compilation, such as streams of random numbers. All variants of a graph
/// call one step for each value of the attribute "shared_as".
class SharedSteps {
 public:
  LibraryStep step(std::string_view name, const Attributes& attributes) {
    const std::lock_guard lock(mutex_);
    LibraryStep& step = steps_[attributes.get<std::string>("shared_as")];
    if (!step) step = make_library_step(name, attributes, {});
    return step;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, LibraryStep> steps_;
};

}  // namespace symfuse::runtime
