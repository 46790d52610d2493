// Which cases a hint graph gets.
#include "schedule/schedule.h"

#include <utility>

#include "base/algorithm.h"
#include "loop/nominal.h"
#include "loop/queries.h"
#include "loop/rewrite.h"
#include "schedule/bands.h"
#include "schedule/depthwise.h"
#include "schedule/few_queries.h"
#include "schedule/few_rows.h"
#include "schedule/grid.h"
#include "schedule/groups.h"
#include "schedule/online_softmax.h"
#include "schedule/operand_words.h"
#include "schedule/packing.h"
#include "schedule/partition.h"
#include "schedule/prepare.h"
#include "schedule/products.h"
#include "schedule/quantized_products.h"
#include "schedule/staged_products.h"
#include "schedule/stages.h"
#include "schedule/store_parts.h"
#include "schedule/thin_products.h"
#include "schedule/visible_keys.h"
#include "schedule/winograd.h"
#include "schedule/workspace.h"

namespace symfuse::schedule {
namespace {

using loop::Graph;
using loop::Node;

/// All cases are compiled up front, so a graph with more reductions than this has only one.
constexpr int kMostReductionsWithCases = 6;

bool writes_packed_weights(const Graph& part) {
  return any_of(part.nodes, [](const Node& node) { return holds_packed_constants(node) && !node.inputs.empty(); });
}

/// Columns that do not fill their last panel cannot be split into panels and lanes.
bool has_linear_packed_loads(const Graph& graph) {
  return all_of(graph.nodes, [&](const Node& node) {
    const auto* load = node.as<loop::Load>();
    return load == nullptr || !holds_packed_constants(graph[node.inputs[0]]) ||
           loop::count_nonlinear_factors(load->offset) == 0;
  });
}

/// Whether the innermost axis is reduced, and can be so short that most lanes of a vector along it would be idle.
bool has_short_rows(const Graph& graph, const Target& target) {
  const auto varying = loop::varying_axes(graph);
  const auto order = loop::order_axes(graph);
  if (loop::common_axes(graph, varying).empty()) return false;
  return any_of(iota_range(0, graph.size()), [&](NodeId id) {
    if (!graph[id].is<loop::Reduce>()) return false;
    const auto axes = loop::in_order(varying[graph[id].inputs[0].node], order);
    if (axes.empty() || !contains(graph[id].reduced_axes(), axes.back())) return false;
    return graph.axis(axes.back()).size.range().low <= target.float_lanes();
  });
}

/// Whether the parallel axes alone always give enough tasks.
bool has_many_rows(const Graph& graph) {
  constexpr double kManyRows = 32;
  const auto outer = loop::common_axes(graph, loop::varying_axes(graph));
  const auto order = loop::order_axes(graph);
  const auto fixed =
      filtered(outer, [&](AxisId axis) { return graph.axis(axis).size.is_constant() && axis != order.back(); });
  return loop::nominal_volume(graph, fixed) >= kManyRows;
}

/// Whether nothing goes over the reduced elements a second time.
bool only_reduces(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  return all_of(iota_range(0, graph.size()), [&](NodeId reduction) {
    if (!graph[reduction].is<loop::Reduce>()) return true;
    return all_of(iota_range(reduction + 1, graph.size()), [&](NodeId later) {
      return !graph[later].is<loop::Store, loop::Reduce>() ||
             (graph[later].is<loop::Store>() && varying[later] == varying[reduction]);
    });
  });
}

/// Whether it only puts together what the chunks have left.
bool combines_chunks(const Graph& part) {
  const auto varying = loop::varying_axes(part);
  const auto is = [&](loop::Axis::Kind kind) {
    return [&, kind](AxisId axis) { return part.axis(axis).kind == kind; };
  };
  return any_of(part.nodes,
                [&](const Node& node) { return any_of(node.reduced_axes(), is(loop::Axis::Kind::Outer)); }) &&
         !any_of(varying, [&](const auto& axes) { return any_of(axes, is(loop::Axis::Kind::Inner)); });
}

std::vector<int> find_tables(const Graph& graph) {
  const auto varying = loop::varying_axes(graph);
  std::vector<int> tables;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<loop::Reduce>()) continue;
    for (const NodeId node : loop::cone_of(graph, id)) {
      const auto* data = graph[node].is<loop::Load>() ? graph[graph[node].inputs[0]].as<loop::Data>() : nullptr;
      const auto picks_in_reduction = [&](loop::Edge index) {
        return !loop::in_order(varying[index.node], graph[id].reduced_axes()).empty();
      };
      if (data != nullptr && data->constant && any_of(graph[node].inputs, picks_in_reduction))
        add_unique(tables, data->index);
    }
  }
  return tables;
}

class Scheduler {
 public:
  Scheduler(const CpuOptions& options, const Dumper& dumper) : options_(options), runner_(make_pass_runner(dumper)) {}

  Schedule run(const Graph& hint) {
    const Graph prepared = runner_.run(hint, common_passes());
    const auto decoding = split_for_few_queries(prepared, options_);
    if (!add_depthwise_case(prepared) && (!decoding || !decoding->is_always_few)) {
      const Graph graph = runner_.run(prepared, cpu_passes_);
      loop::has_node<loop::Contraction>(graph) ? add_product_cases(graph, prepared) : add_loop_cases(graph);
      schedule_.tables = find_tables(graph);
    }
    if (decoding) {
      add_case({"few_queries", {decoding->chunking}}, decoding->graph,
               {.skips_hidden_keys = true, .streams_operands = true});
    }
    schedule_.constant_bytes = mapped(constants_.bytes, [](const Expr& bytes) { return bytes.constant_term(); });
    return std::move(schedule_);
  }

 private:
  Pass<Graph> packing(Decoding decoding) {
    return {"pack_weights", [this, decoding](const Graph& graph) {
              return pack_weights(pack_quantized_weights(graph, options_, decoding, arrays_), options_, decoding,
                                  arrays_);
            }};
  }

  void add_product_cases(const Graph& graph, const Graph& prepared) {
    const Pass<Graph> pack = packing(Decoding::InScratch);
    std::optional<ChunkLoop> over_keys;
    const Pass<Graph> online{"make_softmax_online", [&](const Graph& each) {
                               return make_softmax_online(each, {.keys = options_.target.tiles.softmax_chunk},
                                                          over_keys);
                             }};
    const Pass<Graph> stage{"stage_products", [&](const Graph& each) { return stage_products(each, options_); }};
    Case direct{.name = "matmul"};
    Graph blocked = runner_.run(graph, {online});
    if (!over_keys && may_add_workspaces(blocked)) {
      direct.bands = divide_staged_products(blocked, options_);
      blocked = runner_.run(blocked, {stage});
    }
    blocked = runner_.run(blocked, {pack});
    add_case(std::move(direct), blocked, {.skips_hidden_keys = over_keys.has_value()}, over_keys);

    if (!over_keys && (has_choice_of_decoding(graph, options_) || has_narrow_float_weights(graph, options_))) {
      add_case({.name = "few_rows"}, runner_.run(graph, {packing(Decoding::InRegisters)}));
    } else if (!over_keys && suits_few_rows(blocked)) {
      const Graph sums = runner_.run(graph, {pack, {"sum_over_panels", sum_over_panels}});
      if (has_linear_packed_loads(sums)) add_case({.name = "few_rows"}, sums, {.vector_along_panels = true});
    }
    add_thin_cases(prepared);
    const bool has_short_products = options_.find_microkernel({DType::Int16, DType::Int16}, DType::Int32) >= 0;
    const DType sums = has_short_products && suits_winograd(prepared, DType::Int32) ? DType::Int32 : DType::Float32;
    if (options_.winograd && (sums == DType::Int32 || suits_winograd(graph, sums))) {
      Case winograd{.name = "winograd", .may_decline = true};
      Passes<Graph> passes{
          {"use_winograd", [&](const Graph& each) { return use_winograd(each, sums, arrays_, winograd.bands); }}};
      if (sums == DType::Int32) append(passes, cpu_passes_);
      append(passes, Passes<Graph>{stage, pack});
      const Graph transformed = runner_.run(sums == DType::Int32 ? prepared : graph, passes);
      add_case(std::move(winograd), transformed);
    }
  }

  /// Adds the only case of a graph in which a product or a squeeze follows windows, and says whether it is one.
  bool add_depthwise_case(const Graph& graph) {
    if (options_.has_every_case || !may_add_workspaces(graph)) return false;
    Case only{.name = "matmul"};
    std::vector<Graph> layers;
    if (const auto separable = loop::find_separable_product(graph)) {
      layers = part_at_product(graph, *separable, only.bands);
    } else if (const auto squeeze = loop::find_squeeze(graph)) {
      only.name = "resident";
      layers = part_at_squeeze(graph, *squeeze);
      layers.back() = reduce_by_chunks(layers.back(), long_reduced_axes(layers.back()), only.chunkings);
    } else {
      return false;
    }
    // Each is scheduled as it would be alone.
    std::vector<Graph> parts;
    for (const Graph& layer : layers) {
      const Graph oriented = runner_.run(layer, cpu_passes_);
      const bool multiplies = loop::has_node<loop::Contraction>(oriented);
      append(parts, partition(runner_.run(oriented, {multiplies ? packing(Decoding::InScratch) : reorder_})));
    }
    add_groups(std::move(only), parts, {.keeps_code_short = true});
    return true;
  }

  void add_thin_cases(const Graph& prepared) {
    const ThinForms forms = find_thin_forms(prepared);
    if (!forms.scaled_rows && !forms.dots) return;
    const Graph sums = runner_.run(prepared, {{"sum_over_panels", sum_over_panels}});
    if (forms.scaled_rows) add_case({.name = "scaled_rows"}, sums, {.sums_products = true});
    if (forms.dots) add_case({.name = "dots"}, sums, {.sums_products = true, .vector_along_depth = true});
    if (forms.across_rows) add_case({.name = "across_rows"}, sums, {.vector_across_rows = true, .sums_products = true});
  }

  void add_loop_cases(const Graph& graph) {
    const auto reductions = std::ranges::count_if(graph.nodes, &Node::is<loop::Reduce>);
    const Passes<Graph> passes{{"separate_parts", separate_parts},
                               {"split_at_borders", split_at_borders},
                               {"split_into_columns", split_into_columns},
                               reorder_};
    add_case({.name = reductions == 0 ? "pointwise" : "resident"}, runner_.run(graph, passes));
    const auto axes = long_reduced_axes(graph);
    const bool only_slides = axes.empty() && all_of(graph.nodes, [&](const Node& node) {
                               return !node.is<loop::Reduce>() || loop::reduces_windows(graph, node);
                             });
    if (only_slides || reductions > kMostReductionsWithCases) return;
    if (has_short_rows(graph, options_.target)) add_case({.name = "across_rows"}, graph, {.vector_across_rows = true});
    if (axes.empty()) return;
    std::vector<Chunking> chunkings;
    const Graph chunked = runner_.run(
        graph, {{"reduce_by_chunks", [&](const Graph& each) { return reduce_by_chunks(each, axes, chunkings); }}});
    const bool splits = !has_many_rows(graph);
    // With nothing to do after the reduction, `tiled` would save `split` no more than a launch.
    if (!splits || !only_reduces(graph) || options_.has_every_case)
      add_case({"tiled", chunkings}, chunked, {.keep_rows = false});
    if (splits) add_case({"split", chunkings}, runner_.run(chunked, {{"cut_at_reductions", cut_at_reductions}}));
  }

  void add_case(Case result, const Graph& graph, GroupStyle style = {},
                const std::optional<ChunkLoop>& chunk_loop = {}) {
    // Packing has no parallel axis in common with the product, and each packed array is kept by itself.
    const bool only_maps = all_of(graph.nodes, [](const Node& node) { return node.reduced_axes().empty(); });
    add_groups(std::move(result), partition(graph, only_maps), style, chunk_loop);
  }

  void add_groups(Case result, const std::vector<Graph>& parts, GroupStyle style = {},
                  const std::optional<ChunkLoop>& chunk_loop = {}) {
    WorkspaceList workspaces;
    for (const Graph& part : parts) {
      const bool packs = writes_packed_weights(part);
      Group group{extract_group(packs ? loop::simplify_loops(part) : part, workspaces, constants_)};
      group.style = style;
      group.style.keeps_code_short =
          style.keeps_code_short || result.bands || packs || (result.name == "split" && combines_chunks(part));
      plan_grid(group, options_);
      style.skips_hidden_keys ? plan_stages_over_visible_keys(group, options_) : plan_stages(group, options_);
      runner_.dump(packs ? "impl_packing" : "impl_" + result.name, group.impl);
      (packs ? schedule_.packing : result.groups).push_back(std::move(group));
    }
    if (chunk_loop) result.chunk_loop = chunk_loop->model(workspaces.buffers);
    result.workspace_bytes = std::move(workspaces.bytes);
    schedule_.cases.push_back(std::move(result));
  }

  const CpuOptions& options_;
  const Passes<Graph> cpu_passes_ = {
      {"pack_operands_in_words", [this](const Graph& graph) { return pack_operands_in_words(graph, options_); }},
      {"orient_products", [this](const Graph& graph) { return orient_products(graph, options_); }},
  };
  const Pass<Graph> reorder_{"reorder_constants",
                             [this](const Graph& each) { return reorder_constants(each, arrays_); }};
  PassRunner<Graph> runner_;
  Schedule schedule_;
  PackedArrays arrays_;
  WorkspaceList constants_;
};

}  // namespace

Schedule make_schedule(const Graph& hint, const CpuOptions& options, const Dumper& dumper) {
  return Scheduler(options, dumper).run(hint);
}

}  // namespace symfuse::schedule
