#include "fusion/repeated_regions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/algorithm.h"

namespace symfuse::fusion {
namespace {

using prim::Id;

/// All that `lower_region` reads of one node. It reads no constant's elements, and does not ask which input it has.
struct NodeKind {
  prim::Operation operation;
  prim::Type type;
  Role role;
  std::vector<int> layout;
  bool is_constant;
  bool is_isolated;
  bool only_moves;
  bool operator==(const NodeKind&) const = default;
};

std::vector<int> classify_nodes(const prim::Graph& graph, const Roles& roles) {
  std::unordered_map<uint64_t, std::vector<std::pair<NodeKind, int>>> by_hash;
  return mapped(iota_range(0, graph.size()), [&](Id id) {
    prim::Node node = graph[id];
    if (node.is<prim::Input, prim::Constant, prim::Call, prim::Result>()) node.operation = prim::Input{};
    if (auto* update = std::get_if<prim::Update>(&node.operation)) update->stand_in.reset();
    uint64_t hash = node.operation.index();
    prim::transform_exprs(node, [&](const sym::Expr& expr) {
      hash = mix_hash(hash, expr.hash());
      return expr;
    });
    NodeKind kind{.operation = std::move(node.operation),
                  .type = std::move(node.type),
                  .role = roles.role[id],
                  .layout = roles.layout[id],
                  .is_constant = roles.constant[id],
                  .is_isolated = roles.is_isolated(graph[id]),
                  .only_moves = node.origin >= 0 && roles.only_moves[node.origin]};
    auto& known = by_hash[hash];
    const auto equal = std::ranges::find(known, kind, &std::pair<NodeKind, int>::first);
    return equal != known.end() ? equal->second : known.emplace_back(std::move(kind), id).second;
  });
}

void translate(std::vector<int>& items, const std::vector<int>& from, const std::vector<int>& to) {
  std::unordered_map<int, int> counterparts{{-1, -1}};
  for (size_t k = 0; k < from.size(); ++k) counterparts.emplace(from[k], to[k]);
  for (int& item : items) item = counterparts.at(item);
}

}  // namespace

RepeatedRegions::RepeatedRegions(const prim::Graph& graph, const Roles& roles, const FusionSettings& settings)
    : graph_(graph), roles_(roles), settings_(settings), kinds_(classify_nodes(graph, roles)) {}

RepeatedRegions::Form& RepeatedRegions::form_of(const std::vector<Id>& members, const std::vector<Id>& stored,
                                                Instance& instance) {
  std::unordered_map<Id, int> places;
  const auto place_of = [&](Id id) {
    const auto [entry, is_new] = places.try_emplace(id, count_of(instance.nodes));
    if (is_new) instance.nodes.push_back(id);
    return entry->second;
  };
  for (const Id member : members) place_of(member);
  std::vector<int> key{count_of(members), count_of(stored)};
  append(key, mapped(stored, place_of));
  for (size_t k = 0; k < instance.nodes.size(); ++k) {
    const Id id = instance.nodes[k];
    const prim::Node& node = graph_[id];
    key.push_back(kinds_[id]);
    if (k >= members.size() && roles_.role[id] != Role::Inlined && !node.is<prim::Reshape>()) continue;
    key.push_back(node.origin < 0 ? -1 : add_unique(instance.origins, node.origin));
    key.push_back(count_of(node.inputs));
    for (const Id input : node.inputs) key.push_back(place_of(input));
  }
  std::unique_lock lock(mutex_);
  if (const auto known = forms_.find(key); known != forms_.end()) return known->second;
  lock.unlock();
  LoweredRegion lowered = lower_region(graph_, roles_, members, stored);
  const Merit merit = assess(lowered, settings_);
  lock.lock();
  return forms_.emplace(std::move(key), Form{instance, std::move(lowered), merit}).first->second;
}

bool RepeatedRegions::is_mostly_repeats() const {
  constexpr int kRepeats = 10;
  // A kind is the id of its first node.
  const auto kinds = std::ranges::count_if(iota_range(0, graph_.size()), [&](Id id) { return kinds_[id] == id; });
  return kinds * kRepeats < graph_.size();
}

const Merit& RepeatedRegions::merit_of(const std::vector<Id>& members, const std::vector<Id>& stored) {
  Instance instance;
  return form_of(members, stored, instance).merit;
}

LoweredRegion RepeatedRegions::kernel_of(const std::vector<Id>& members, const std::vector<Id>& stored,
                                         std::vector<sym::Expr>& sizes) {
  Instance instance;
  Form& form = form_of(members, stored, instance);
  if (!form.sizes) form.sizes = abstract_sizes(form.lowered.graph);
  sizes = *form.sizes;
  LoweredRegion region = form.lowered;
  for (auto* nodes : {&region.inputs, &region.outputs}) translate(*nodes, form.first.nodes, instance.nodes);
  for (auto* origins : {&region.origins, &region.check_origins})
    translate(*origins, form.first.origins, instance.origins);
  std::ranges::sort(region.origins);
  return region;
}

}  // namespace symfuse::fusion
