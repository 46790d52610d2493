#include "fusion/roles.h"

#include <optional>
#include <set>
#include <unordered_map>

#include "base/algorithm.h"
#include "fusion/layout.h"
#include "loop/nominal.h"
#include "primitives/quantized.h"

namespace symfuse::fusion {
namespace {

using prim::Id;
using prim::Node;

bool moves_only(const Node& node) { return node.is<prim::View, prim::Reshape>(); }

bool expands(const prim::Graph& graph, const Node& node) {
  return node.is<prim::View, prim::Gather>() &&
         loop::nominal_count(node.shape()) > 1.5 * loop::nominal_count(graph[node.inputs[0]].shape());
}

int count_uses(const std::vector<sym::Expr>& exprs, sym::Symbol axis) {
  int uses = 0;
  for (const sym::Expr& expr : exprs) {
    for (const sym::Term& term : expr.terms()) {
      for (const sym::AtomPtr& factor : term.factors) {
        if (factor->uses(axis)) uses += factor->kind == sym::AtomKind::Symbol ? 1 : count_uses(factor->operands, axis);
      }
    }
  }
  return uses;
}

/// How often the index into the source of a view or reshape repeats an axis of its result.
int index_growth(const prim::Graph& graph, const Node& node) {
  const auto* view = node.as<prim::View>();
  const prim::Index index = view != nullptr ? view->index
                                            : sym::reshape_index(sym::identity_index(node.shape()), node.shape(),
                                                                 graph[node.inputs[0]].shape());
  int growth = 1;
  for (int axis = 0; axis < count_of(node.shape()); ++axis)
    growth = std::max(growth, count_uses(index, {sym::SymbolKind::Axis, axis}));
  return growth;
}

/// A product reads bytes and bfloat16 as they are.
bool widens_operand(const prim::Graph& graph, const Node& node) {
  const auto* map = node.as<prim::Map>();
  if (map == nullptr || map->op != ScalarOp::Cast) return false;
  const DType narrow = graph[node.inputs[0]].type.dtype;
  return node.type.dtype == DType::Int32 ? element_size(narrow) == 1 : narrow == DType::BFloat16;
}

/// Such a mask costs about as much to compute as to load, and a schedule can skip the positions that it hides.
bool bounds_positions(const prim::Graph& graph, const Node& node) {
  const auto* map = node.as<prim::Map>();
  return map != nullptr && (map->op == ScalarOp::Less || map->op == ScalarOp::LessEqual) &&
         any_of(node.inputs, [&](Id input) {
           while (moves_only(graph[input])) input = graph[input].inputs[0];
           return graph[input].is<prim::Iota>();
         });
}

std::optional<FusionKind> kind_of(const prim::Graph& graph, const Node& node) {
  const std::optional<FusionKind> stated = graph.origins[node.origin].fusion_kind;
  if (node.is<prim::Reduce>()) return FusionKind::Reduce;
  if (node.is<prim::Concat>()) return FusionKind::Concat;
  if (node.is<prim::Gather>()) return FusionKind::Gather;
  if (node.is<prim::Contraction>()) return stated.value_or(FusionKind::Matmul);
  return node.is<prim::View>() ? stated : std::nullopt;
}

std::vector<bool> find_isolated(const prim::Graph& graph, const FusionSettings& settings) {
  std::vector<bool> isolated(graph.origins.size(), settings.most_operators <= 1);
  for (const Node& node : graph.nodes) {
    const auto kind = node.origin < 0 ? std::nullopt : kind_of(graph, node);
    if (kind && !settings.allows(*kind)) isolated[node.origin] = true;
  }
  return isolated;
}

/// A few cheap maps over positions and tensors in memory, as a mask of attention is.
struct Formula {
  static constexpr double kMostCost = 12;

  double cost = 0;          // for each element
  double largest_read = 0;  // the nominal size of the largest tensor that it needs from memory
};

/// Whether the node can be very large, and grows faster than what it is computed from.
bool dwarfs_its_sources(const Node& node, const Formula& formula) {
  constexpr int64_t kLongAxis = 1024;
  constexpr double kLeastGrowth = 32;
  const auto long_axes =
      std::ranges::count_if(node.shape(), [](const sym::Expr& size) { return size.range().high > kLongAxis; });
  return node.is<prim::Map>() && long_axes >= 2 &&
         kLeastGrowth * formula.largest_read <= loop::nominal_count(node.shape());
}

std::vector<Formula> find_formulas(const prim::Graph& graph) {
  std::vector<Formula> formulas;
  for (const Node& node : graph.nodes) {
    Formula formula{.cost = node.is<prim::Map>() ? static_cast<double>(info(node.as<prim::Map>()->op).cost) : 0};
    for (const Id input : node.inputs) {
      // What a broadcast repeats is computed beforehand, unless it is such a formula itself.
      const bool is_stored =
          expands(graph, node) && graph[input].is<prim::Map>() && !dwarfs_its_sources(graph[input], formulas[input]);
      const Formula part = is_stored ? Formula{0, loop::nominal_count(graph[input].shape())} : formulas[input];
      formula = {formula.cost + part.cost, std::max(formula.largest_read, part.largest_read)};
    }
    const bool is_cheap =
        node.is<prim::Map, prim::View, prim::Reshape, prim::Iota>() && formula.cost <= Formula::kMostCost;
    formulas.push_back(is_cheap ? formula : Formula{0, loop::nominal_count(node.shape())});
  }
  return formulas;
}

/// How the kernels that would inline a node reach it.
struct Reach {
  static constexpr Id kMany = -2;
  static constexpr Id kNone = -1;

  Id owner = kNone;  // the anchor
  Id path = kNone;   // the nearest view on the way; equal paths read equal positions
  bool repeated = false;
  bool from_variable = false;  // some reader is not constant
  bool only_packed = true;     // every reader is a contraction, or gathers from a quantized table
  bool crosses_isolation = false;
  int depth = 0;
  double index_growth = 1;

  void join(const Reach& other) {
    const auto meet = [](Id a, Id b) { return a == kNone || a == b ? b : kMany; };
    owner = meet(owner, other.owner);
    path = meet(path, other.path);
    repeated = repeated || other.repeated;
    from_variable = from_variable || other.from_variable;
    only_packed = only_packed && other.only_packed;
    crosses_isolation = crosses_isolation || other.crosses_isolation;
    depth = std::max(depth, other.depth);
    index_growth = std::max(index_growth, other.index_growth);
  }
};

class RoleAssigner {
 public:
  RoleAssigner(const prim::Graph& graph, const FusionSettings& settings, Roles& roles)
      : graph_(graph), settings_(settings), roles_(roles), reach_(graph.size()), narrow_(graph.size()) {}

  void run() {
    for (Id id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      narrow_[id] = node.is<prim::Constant>() ? element_size(node.type.dtype) < 4
                                              : any_of(node.inputs, [&](Id input) { return narrow_[input]; });
    }
    for (Id id = graph_.size(); id-- > 0;) {
      roles_.role[id] = choose_role(id);
      if (!graph_[id].is<prim::Call, prim::Result>()) pass_reach_on(id);
    }
  }

 private:
  Role choose_role(Id id) {
    constexpr int kMostDepth = 512;
    const Node& node = graph_[id];
    const Reach& reach = reach_[id];
    if (node.is<prim::Input, prim::Constant, prim::Symbolic, prim::Call, prim::Result>()) return Role::Source;
    if (node.is<prim::Concat>() && node.as<prim::Concat>()->of_weights) return Role::Inlined;
    if (roles_.exported[id] || node.is<prim::Reduce, prim::Contraction, prim::Concat>()) return Role::Anchor;
    // A broadcast can be far larger than anything that the model means to store.
    if (node.is<prim::Reshape>() || (node.is<prim::View>() && expands(graph_, node))) return Role::Inlined;
    if (reach.owner == Reach::kNone) return Role::Inlined;
    if (reach.crosses_isolation || reach.depth > kMostDepth || reach.index_growth > kMostNestedDivisions)
      return Role::Anchor;
    const bool is_free = moves_only(node) || node.is<prim::Iota>() || dwarfs_its_sources(node, formulas_[id]) ||
                         (reach.only_packed && widens_operand(graph_, node)) ||
                         (!reach.repeated && !roles_.constant[id] && prim::is_cheap_dequantization(graph_, id));
    if (!is_free && roles_.constant[id] && reach.from_variable && !bounds_positions(graph_, node)) {
      // Weights are computed as they are packed, and quantized tables as they are read.
      return reach.only_packed && node.is<prim::Map>() ? Role::Inlined : Role::Anchor;
    }
    if (!is_free && !bounds_positions(graph_, node) && (reach.path == Reach::kMany || reach.repeated))
      return Role::Anchor;
    // Picking a few elements of a computed value may belong with its producer, which then need not store the rest.
    if (node.is<prim::Gather>() && graph_[node.inputs[0]].is<prim::Map>() && !roles_.constant[node.inputs[0]])
      return Role::Anchor;
    if (reach.owner == Reach::kMany) return settings_.most_operators < kSmallLimit ? Role::Anchor : Role::Inlined;
    auto& operators = operators_[reach.owner];
    if (!operators.contains(node.origin) && count_of(operators) >= std::max(settings_.most_operators, 1))
      return Role::Anchor;
    operators.insert(node.origin);
    return Role::Inlined;
  }

  void pass_reach_on(Id id) {
    const Node& node = graph_[id];
    const bool is_anchor = roles_.role[id] == Role::Anchor;
    if (is_anchor) operators_[id].insert(node.origin);
    if (!is_anchor && reach_[id].owner == Reach::kNone) return;
    // The first input of an update is in memory, and no kernel computes it.
    for (size_t k = node.is<prim::Update>() ? 1 : 0; k < node.inputs.size(); ++k) {
      const Id input = node.inputs[k];
      Reach reach =
          is_anchor ? Reach{.owner = id, .path = id, .only_packed = node.is<prim::Contraction>()} : reach_[id];
      const bool reads_table = k == 0 && node.is<prim::Gather>();
      if (moves_only(node) || reads_table) {
        if (reach.path != Reach::kMany) reach.path = graph_.size() + id;
        reach.repeated = reach.repeated || expands(graph_, node);
      } else if (!node.is<prim::Contraction>() && !roles_.constant[id]) {
        reach.only_packed = false;
      }
      if (reads_table && !roles_.constant[id]) reach.only_packed = narrow_[input];
      reach.from_variable = reach.from_variable || !roles_.constant[id];
      const bool crosses =
          node.origin != graph_[input].origin && (roles_.is_isolated(node) || roles_.is_isolated(graph_[input]));
      reach.crosses_isolation = crosses || (reach.crosses_isolation && moves_only(node) && !is_anchor);
      ++reach.depth;
      if (k == 0 && moves_only(node)) reach.index_growth *= index_growth(graph_, node);
      reach_[input].join(reach);
    }
  }

  /// Below this many operators in a kernel, even shared views are counted.
  static constexpr int kSmallLimit = 16;

  const prim::Graph& graph_;
  const FusionSettings& settings_;
  Roles& roles_;
  const std::vector<Formula> formulas_ = find_formulas(graph_);
  std::vector<Reach> reach_;
  std::vector<bool> narrow_;  // computed from constants of few bits
  std::unordered_map<Id, std::set<int>> operators_;
};

}  // namespace

Id storage_of(const prim::Graph& graph, Id id) {
  while (graph[id].is<prim::Reshape>()) id = graph[id].inputs[0];
  return id;
}

Roles assign_roles(const prim::Graph& graph, const FusionSettings& settings) {
  Roles roles{.role = std::vector<Role>(graph.size()),
              .constant = prim::find_constant_nodes(graph),
              .exported = std::vector<bool>(graph.size()),
              .isolated = find_isolated(graph, settings)};
  for (const Id output : graph.outputs) roles.exported[storage_of(graph, output)] = true;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<prim::Update>()) roles.exported[id] = roles.exported[storage_of(graph, node.inputs[0])] = true;
    if (!node.is<prim::Call>()) continue;
    for (const Id operand : node.inputs) roles.exported[storage_of(graph, operand)] = true;
  }
  roles.only_moves.assign(graph.origins.size(), true);
  for (const Node& node : graph.nodes) {
    if (node.origin >= 0 && !moves_only(node) && !node.is<prim::Constant, prim::Symbolic>())
      roles.only_moves[node.origin] = false;
  }
  RoleAssigner(graph, settings, roles).run();
  roles.layout = choose_layouts(graph, roles);
  return roles;
}

}  // namespace symfuse::fusion
