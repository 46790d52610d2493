#pragma once

#include <cstdio>
#include <cstdlib>

#include "symfuse/error.h"

namespace symfuse::fuzz {

inline void require(bool holds, const char* what) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "violated: %s\n", what));
  std::abort();
}

/// Whether `read` accepts its input. It may refuse only with an Error that does not blame symfuse itself.
template <typename Read>
bool accepted(Read read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    require(error.code() != ErrorCode::Internal, error.what());
    return false;
  }
}

}  // namespace symfuse::fuzz
