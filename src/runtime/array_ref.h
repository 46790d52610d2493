#pragma once

#include <cstdint>

namespace symfuse::runtime {

/// An array of a kernel: an input, an output, a workspace of the case that runs, or packed constants.
struct ArrayRef {
  enum class Kind : uint8_t { Data, Output, Workspace, Constant };
  Kind kind = Kind::Data;
  int index = 0;
  bool operator==(const ArrayRef&) const = default;
};

}  // namespace symfuse::runtime
