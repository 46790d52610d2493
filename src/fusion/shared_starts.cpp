#include "fusion/shared_starts.h"

#include <map>
#include <string>

#include "base/algorithm.h"
#include "base/format.h"
#include "loop/queries.h"
#include "loop/serialize.h"

namespace symfuse::fusion {
namespace {

/// By the node of each array that is no constant, the part of its first load's offset that no index moves.
using Starts = std::map<loop::NodeId, sym::Expr>;

struct Reader {
  FusedKernel* kernel;
  Starts starts;
};

sym::Expr unmoving_part(const sym::Expr& offset) {
  sym::Expr part = offset.constant_term();
  for (const sym::Term& term : offset.terms()) {
    if (!any_of(term.factors, [](const sym::AtomPtr& factor) { return factor->uses_index(); })) part += as_expr(term);
  }
  return part;
}

Starts find_starts(const loop::Graph& graph) {
  Starts starts;
  for (const loop::Node& node : graph.nodes) {
    const auto* data = node.is<loop::Load>() ? graph[node.inputs[0]].as<loop::Data>() : nullptr;
    if (data != nullptr && !data->constant)
      starts.try_emplace(node.inputs[0].node, unmoving_part(node.as<loop::Load>()->offset));
  }
  return starts;
}

void shift_loads(loop::Graph& graph, loop::NodeId array, const sym::Expr& distance) {
  for (loop::Node& node : graph.nodes) {
    if (node.is<loop::Load>() && node.inputs[0].node == array) node.as<loop::Load>()->offset += distance;
  }
}

/// A few kernels are not worth the loss of their fixed offsets.
bool has_many_starts(const std::vector<Reader>& readers) {
  constexpr size_t kLeastShared = 4;
  std::vector<Starts> distinct;
  for (size_t k = 0; k < readers.size() && distinct.size() < kLeastShared; ++k) add_unique(distinct, readers[k].starts);
  return distinct.size() == kLeastShared;
}

void make_start_variable(FusedKernel& kernel, loop::NodeId array, const sym::Expr& start) {
  loop::Graph& graph = kernel.region.graph;
  const sym::Expr variable =
      graph.create_size(format("s{}", graph.sizes.size()), {-sym::kSizeRange.high, sym::kSizeRange.high});
  shift_loads(graph, array, variable - start);
  kernel.sizes.push_back(sym::substitute(start, sym::SymbolKind::Size, kernel.sizes));
}

}  // namespace

void share_across_starts(std::vector<KernelOrCall>& steps) {
  std::map<std::string, std::vector<Reader>> alike;
  for (KernelOrCall& step : steps) {
    auto* kernel = std::get_if<FusedKernel>(&step);
    if (kernel == nullptr || kernel->constant || loop::updates_an_array(kernel->region.graph)) continue;
    Starts starts = find_starts(kernel->region.graph);
    if (all_of(starts, [](const auto& entry) { return entry.second == 0; })) continue;
    loop::Graph from_zero = kernel->region.graph;
    for (const auto& [array, start] : starts) shift_loads(from_zero, array, -start);
    alike[loop::serialize(from_zero)].push_back({kernel, std::move(starts)});
  }
  for (const auto& [text, readers] : alike) {
    if (!has_many_starts(readers)) continue;
    for (const auto& first : readers.front().starts) {
      if (all_of(readers, [&](const Reader& reader) { return reader.starts.at(first.first) == first.second; }))
        continue;
      for (const Reader& reader : readers)
        make_start_variable(*reader.kernel, first.first, reader.starts.at(first.first));
    }
  }
}

}  // namespace symfuse::fusion
