#pragma once

#include <string>

#include "runtime/kernel_abi.h"
#include "runtime/module.h"

/// Every error of a run names its node.
namespace symfuse::runtime {

/// `node` is a position in `Module::nodes`, or negative.
std::string describe_node(const Module& module, int node);
/// The node whose result the step stores, and those that are fused with it.
std::string describe_step(const Module& module, const Step& step);

/// Such as "the index 7 is out of range for a size of 5".
std::string describe(const IndexFault& fault);
/// `fault.label` counts from `first_check`, a position in `Module::checks`.
[[noreturn]] void fail_check(const Module& module, int first_check, const IndexFault& fault);

/// In a catch block: throws the error again with `subject` in front. The standard library's failures to allocate become
/// OUT_OF_MEMORY, and other exceptions pass as they are.
[[noreturn]] void rethrow_about(const std::string& subject);

/// Runs the body, and blames its errors on `describe()`.
template <typename Describe, typename Body>
decltype(auto) blaming(const Describe& describe, const Body& body) {
  try {
    return body();
  } catch (const std::exception&) {
    rethrow_about(describe());
  }
}

}  // namespace symfuse::runtime
