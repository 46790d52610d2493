#pragma once

#include "base/error.h"

namespace symfuse {

/// Runs the body, and puts `describe()` in front of the message of any Error that leaves it.
template <typename Describe, typename Body>
decltype(auto) with_context(const Describe& describe, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", describe(), error.what());
  }
}

}  // namespace symfuse
