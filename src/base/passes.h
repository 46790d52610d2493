#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/dumper.h"
#include "base/error.h"
#include "base/log.h"

namespace symfuse {

/// Runs the body, and logs how long that took.
template <typename Body>
auto timed(std::string_view name, const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  auto result = body();
  log_verbose("{} took {:.2f} ms", name,
              std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  return result;
}

/// A function from a graph to one of the same IR that computes the same.
template <typename Graph>
struct Pass {
  std::string_view name;
  std::function<Graph(const Graph&)> run;
};

template <typename Graph>
using Passes = std::vector<Pass<Graph>>;

/// Runs lists of passes. It times each pass, and dumps the result of each that changed something. While it dumps, and
/// always in a build with assertions, it verifies each result too.
template <typename Graph>
class PassRunner {
 public:
  using Printer = std::function<std::string(const Graph&)>;
  /// Throws INVALID_GRAPH at a fault.
  using Verifier = void (*)(const Graph&);

  PassRunner(Dumper dumper, std::string_view extension, Printer print, Verifier verify)
      : dumper_(std::move(dumper)), extension_(extension), print_(std::move(print)), verify_(verify) {}

  Graph run(Graph graph, const Passes<Graph>& passes) {
    for (const Pass<Graph>& pass : passes) {
      Graph result = timed(pass.name, [&] { return pass.run(graph); });
      if (kHasAssertions || dumper_.enabled()) verify(pass.name, result);
      if (dumper_.enabled() && print_(result) != print_(graph)) dump(pass.name, result);
      graph = std::move(result);
    }
    return graph;
  }

  /// Dumps are numbered in the order in which they are made.
  void dump(std::string_view name, const Graph& graph) {
    if (!dumper_.enabled()) return;
    dumper_.write(format("{:02}_{}.{}", dumps_++, name, extension_), [&] { return print_(graph); });
  }

 private:
#ifdef NDEBUG
  static constexpr bool kHasAssertions = false;
#else
  static constexpr bool kHasAssertions = true;
#endif

  void verify(std::string_view pass, const Graph& graph) const {
    try {
      verify_(graph);
    } catch (const Error& error) {
      // The limits on what users may build do not bind the compiler.
      if (error.code() == ErrorCode::Unsupported) return;
      fail(ErrorCode::Internal, "internal error, please report it: after the pass {}: {}", pass, error.what());
    }
  }

  Dumper dumper_;
  std::string_view extension_;
  Printer print_;
  Verifier verify_;
  int dumps_ = 0;
};

}  // namespace symfuse
