#pragma once

#include <string>

#include "symfuse/error.h"

namespace symfuse::prim {

/// Element types break a rule: no ranks or sizes would mend it.
class TypeError : public Error {
 public:
  explicit TypeError(const std::string& message) : Error(ErrorCode::InvalidGraph, message) {}
};

}  // namespace symfuse::prim
