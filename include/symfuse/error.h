#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "symfuse/export.h"

namespace symfuse {

enum class ErrorCode : uint8_t {
  InvalidArgument,  ///< A bad option, feed or call.
  InvalidGraph,     ///< A malformed model or loop graph.
  NotFound,         ///< A missing file or graph id.
  Unsupported,
  OutOfMemory,
  DeviceError,
  Internal,  ///< A fault in symfuse itself.
};

/// The code in capitals, such as "INVALID_ARGUMENT".
SYMFUSE_API const char* to_string(ErrorCode code);

/// Every failure that symfuse reports.
class SYMFUSE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace symfuse
