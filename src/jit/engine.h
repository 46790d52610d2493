#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/options.h"
#include "compiler/compiler.h"
#include "jit/execution_point.h"
#include "runtime/backend.h"
#include "runtime/shared_steps.h"
#include "symfuse/graph_info.h"

namespace symfuse::jit {

/// What the execution points of one added graph share: its model, settings, compiler, back end and constants, the
/// points that several variants may lead to, and the record of what was compiled. Thread-safe.
class Engine {
 public:
  struct Setup {
    std::shared_ptr<const graph::Model> model;
    GraphSettings settings;
    std::string device;
    uint32_t graph_id = 0;
    int thread_count = 1;
    bool reference = false;  // evaluates, and compiles nothing
  };

  /// Refuses a model with unsupported operators.
  explicit Engine(Setup setup);

  const Setup& setup() const { return setup_; }
  const graph::Model& model() const { return *setup_.model; }
  const GraphSettings& settings() const { return setup_.settings; }
  const runtime::Backend& backend() const { return *backend_; }
  const ops::LoweringOptions& lowering_options() const { return lowering_options_; }

  /// The first point of the model's own outputs.
  ExecutionPoint& main() const { return *main_; }
  /// The first point of these values of the main graph.
  std::shared_ptr<ExecutionPoint> fetching(const std::vector<graph::ValueId>& values);
  /// The point for a nested graph or for what a cut left over, shared by all variants that need one alike.
  std::shared_ptr<ExecutionPoint> point_for(ops::Part part, ExecutionPoint::Kind kind);

  std::shared_ptr<runtime::Executable> build(prim::Graph graph, runtime::Guards guards, const sym::ShapeEnv& env,
                                             const runtime::NestedGraphs& nested_graphs, const Dumper& dumper);
  /// Notes a point that compiles for the first time, and gives it a number.
  int count_point(ExecutionPoint::Kind kind);
  /// The reason is empty for the first variant of a point.
  void count_compilation(std::string reason);
  /// Only the first call warns.
  void warn_of_storm(int compilations, const std::string& reason);
  Dumper next_dumper(int point);

  /// Only the counts and reasons; see `summarize` for the rest.
  Summary counts() const;

 private:
  compiler::Compiler& compiler();

  Setup setup_;
  const std::shared_ptr<const runtime::Backend> backend_;
  const std::shared_ptr<runtime::ConstantStore> constants_ = std::make_shared<runtime::ConstantStore>();
  std::shared_ptr<runtime::SharedSteps> shared_steps_ = std::make_shared<runtime::SharedSteps>();
  ops::LoweringOptions lowering_options_;
  std::atomic<int> dumps_ = 0;
  std::atomic<bool> has_warned_ = false;

  mutable std::mutex mutex_;  // for all below but `main_`; never held while compiling
  std::unique_ptr<compiler::Compiler> compiler_;
  int numbered_points_ = 0;
  Summary counts_;
  std::multimap<graph::NodeId, std::weak_ptr<ExecutionPoint>> shared_points_;  // by first node
  std::deque<std::shared_ptr<ExecutionPoint>> fetching_;                       // least recently used first
  std::unique_ptr<ExecutionPoint> main_;
};

}  // namespace symfuse::jit
