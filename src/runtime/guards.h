#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "runtime/module.h"

namespace symfuse::runtime {

/// The values of a module's symbols in one run. Few of them need no allocation.
class SymbolValues {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was read is used
 public:
  /// The inputs must match the signatures.
  void read(const Guards& guards, std::span<const Datum> inputs);
  std::span<const int64_t> values() const { return {count_ <= few_.size() ? few_.data() : many_.data(), count_}; }

 private:
  std::array<int64_t, 256> few_;
  std::vector<int64_t> many_;
  size_t count_ = 0;
};

/// The position of the first input that does not match its signature.
std::optional<size_t> first_mismatch(const Guards& guards, std::span<const Datum> inputs);

/// Whether a module serves these inputs, for which it then leaves the values of its symbols. Throws if they break an
/// assertion, which no other module could mend.
bool accepts(const Guards& guards, std::span<const Datum> inputs, SymbolValues& symbols);

}  // namespace symfuse::runtime
