#include "runtime/errors.h"

#include <new>
#include <stdexcept>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::runtime {

std::string describe_node(const Module& module, int node) { return node < 0 ? "the graph" : module.nodes[node]; }

std::string describe_step(const Module& module, const Step& step) {
  constexpr size_t kMostNamed = 4;
  if (step.nodes.size() < 2) return describe_node(module, step.nodes.empty() ? -1 : step.nodes.front());
  const int stored = module.values[step.outputs.front()].node;
  const int main = stored >= 0 ? stored : step.nodes.back();
  const auto others = filtered(step.nodes, [&](int node) { return node != main; });
  const auto named = std::span(others).first(std::min(others.size(), kMostNamed));
  return format("{}, fused with {}{}", module.nodes[main],
                join(named, ", ", [&](int node) { return module.nodes[node]; }),
                others.size() > kMostNamed ? format(" and {} more", others.size() - kMostNamed) : "");
}

std::string describe(const IndexFault& fault) {
  return format("the index {} is out of range for a size of {}", fault.index, fault.bound);
}

void fail_check(const Module& module, int first_check, const IndexFault& fault) {
  fail(ErrorCode::InvalidArgument, "{}: {}", describe_node(module, module.checks.at(first_check + fault.label)),
       describe(fault));
}

void rethrow_about(const std::string& subject) {
  try {
    throw;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", subject, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::OutOfMemory, "{}: out of memory", subject);
  } catch (const std::length_error&) {
    fail(ErrorCode::OutOfMemory, "{}: out of memory", subject);
  }
}

}  // namespace symfuse::runtime
