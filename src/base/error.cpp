#include "base/error.h"

namespace symfuse {

const char* to_string(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument: return "INVALID_ARGUMENT";
    case ErrorCode::InvalidGraph: return "INVALID_GRAPH";
    case ErrorCode::NotFound: return "NOT_FOUND";
    case ErrorCode::Unsupported: return "UNSUPPORTED";
    case ErrorCode::OutOfMemory: return "OUT_OF_MEMORY";
    case ErrorCode::DeviceError: return "DEVICE_ERROR";
    case ErrorCode::Internal: break;
  }
  return "INTERNAL";
}

void fail_packed(ErrorCode code, std::string_view pattern, fmt::format_args arguments) {
  throw Error(code, format_packed(pattern, arguments));
}

}  // namespace symfuse
