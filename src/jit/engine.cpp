#include "jit/engine.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "base/log.h"
#include "jit/device.h"
#include "jit/feeds.h"
#include "jit/reference.h"
#include "operators/fit.h"
#include "runtime/interpreter.h"

namespace symfuse::jit {

using Kind = ExecutionPoint::Kind;

Engine::Engine(Setup setup)
    : setup_(std::move(setup)),
      backend_(make_backend(setup_.reference ? Location() : find_device(setup_.device), settings().compile)) {
  ops::Part part = ops::main_part(model(), model().main_graph().outputs);
  ops::check_operators(model(), part);
  resolve_hints(model(), part, setup_.settings);
  ops::check_fit(model(), part);
  lowering_options_ = {settings().slicing && ops::can_be_sliced(model(), part), setup_.reference};
  main_ = std::make_unique<ExecutionPoint>(*this, std::move(part), Kind::First);
}

std::shared_ptr<ExecutionPoint> Engine::fetching(const std::vector<graph::ValueId>& values) {
  constexpr size_t kMostLists = 16;
  const std::lock_guard lock(mutex_);
  const auto known =
      std::ranges::find_if(fetching_, [&](const auto& point) { return point->part().outputs == values; });
  if (known != fetching_.end()) {
    std::rotate(known, known + 1, fetching_.end());
    return fetching_.back();
  }
  ops::Part part = ops::main_part(model(), values);
  ops::check_operators(model(), part);
  if (fetching_.size() == kMostLists) fetching_.pop_front();
  return fetching_.emplace_back(std::make_shared<ExecutionPoint>(*this, std::move(part), Kind::First));
}

std::shared_ptr<ExecutionPoint> Engine::point_for(ops::Part part, Kind kind) {
  const graph::NodeId key = part.nodes.empty() ? -1 : part.nodes.front().node;
  const std::lock_guard lock(mutex_);
  for (auto [entry, end] = shared_points_.equal_range(key); entry != end;) {
    auto point = entry->second.lock();
    if (point && ops::covers(point->part(), part)) return point;
    entry = point ? std::next(entry) : shared_points_.erase(entry);
  }
  auto point = std::make_shared<ExecutionPoint>(*this, std::move(part), kind);
  shared_points_.emplace(key, point);
  return point;
}

compiler::Compiler& Engine::compiler() {
  const std::lock_guard lock(mutex_);
  if (!compiler_) {
    compiler_ = std::make_unique<compiler::Compiler>(settings().compile, setup_.thread_count, backend_->location(),
                                                     settings().cached_targets);
  }
  return *compiler_;
}

std::shared_ptr<runtime::Executable> Engine::build(prim::Graph graph, runtime::Guards guards, const sym::ShapeEnv& env,
                                                   const runtime::NestedGraphs& nested_graphs, const Dumper& dumper) {
  if (setup_.reference) return make_reference_executable(std::move(graph), std::move(guards), nested_graphs);
  const auto names = [&](sym::Symbol s) {
    return s.kind == sym::SymbolKind::Size ? env.symbols()[s.id].name : sym::to_string(sym::Expr::index(s, 2));
  };
  auto [module, infos] = compiler().compile(graph, std::move(guards), dumper, names);
  return runtime::make_interpreter(std::move(module),
                                   {backend_, constants_, nested_graphs, std::move(infos), shared_steps_});
}

int Engine::count_point(Kind kind) {
  const std::lock_guard lock(mutex_);
  // In a whole graph, what follows a cut is a nested graph.
  if (kind == Kind::First || (kind == Kind::Remainder && lowering_options_.sliced)) ++counts_.execution_points;
  return numbered_points_++;
}

void Engine::count_compilation(std::string reason) {
  constexpr size_t kMostReasons = 256;
  if (!reason.empty()) log_info("compiled graph {} again: {}", setup_.graph_id, reason);
  const std::lock_guard lock(mutex_);
  ++counts_.compilations;
  auto& reasons = counts_.recompile_reasons;
  if (!reason.empty()) reasons.push_back(std::move(reason));
  if (reasons.size() > kMostReasons) reasons.erase(reasons.begin());
}

void Engine::warn_of_storm(int compilations, const std::string& reason) {
  if (has_warned_.exchange(true)) return;
  warn(
      "the model has been compiled {} times, and runs that wait for that are slow. The guard that failed last is at {}",
      compilations, reason);
}

Dumper Engine::next_dumper(int point) {
  if (settings().dump_directory.empty() || setup_.reference) return {};
  const char* mode = lowering_options_.sliced ? "Sliced" : "Whole";
  return {settings().dump_directory, format("{}Graph_{}_point{}_variant{}_", mode, setup_.graph_id, point, dumps_++)};
}

Summary Engine::counts() const {
  std::unique_lock lock(mutex_);
  Summary summary = counts_;
  const compiler::Compiler* made = compiler_.get();
  lock.unlock();
  const auto kernels = made != nullptr ? made->kernel_counts() : compiler::KernelCounts();
  summary.kernels_built = kernels.built;
  summary.kernels_from_cache = kernels.from_cache;
  return summary;
}

}  // namespace symfuse::jit
