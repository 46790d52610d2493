#pragma once

#include <span>
#include <vector>

#include "runtime/module.h"

namespace symfuse::runtime {

/// The sizes of one run of a module.
class Sizes {
 public:
  explicit Sizes(const Module& module) : module_(module) {}

  /// Refuses, naming the node, a size that overflows or that no tensor can have.
  void evaluate(std::span<const int64_t> symbols);

  int64_t operator[](int at) const { return registers_[at]; }
  std::vector<int64_t> operator[](const std::vector<int>& registers) const;
  size_t bytes_of(ValueId value) const { return registers_[module_.values[value].bytes]; }
  size_t slot_bytes(int slot) const { return slot_bytes_[slot]; }
  /// Of all slots, each aligned.
  size_t total_slot_bytes() const { return total_slot_bytes_; }
  /// Of those in slots; `kNoValue` if there is none.
  ValueId largest_value() const;

 private:
  const Module& module_;
  std::vector<int64_t> registers_;
  std::vector<int64_t> slot_bytes_;
  int64_t total_slot_bytes_ = 0;
};

}  // namespace symfuse::runtime
