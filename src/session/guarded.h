#pragma once

#include <new>
#include <stdexcept>

#include "base/error.h"
#include "session/fork_gate.h"

namespace symfuse {

/// Every call enters through here: no fork splits it, and all that it throws is an Error.
template <typename Body>
decltype(auto) guarded(const Body& body) {
  const ForkGuard guard;
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::OutOfMemory, "out of memory");
  } catch (const std::length_error& error) {
    fail(ErrorCode::OutOfMemory, "a size is too large: {}", error.what());
  } catch (const std::exception& error) {
    fail(ErrorCode::Internal, "internal error, please report it: {}", error.what());
  }
}

}  // namespace symfuse
