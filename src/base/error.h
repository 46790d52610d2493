#pragma once

#include <string_view>

#include "base/format.h"
#include "symfuse/error.h"

namespace symfuse {

[[noreturn]] void fail_packed(ErrorCode code, std::string_view pattern, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void fail(ErrorCode code, std::string_view pattern, const Arguments&... arguments) {
  fail_packed(code, pattern, fmt::make_format_args(arguments...));
}

/// Checks an invariant of symfuse itself. Users' mistakes get `fail` with a code of their own.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(ErrorCode::Internal, "internal error, please report it: expected that {}", invariant);
}

}  // namespace symfuse
