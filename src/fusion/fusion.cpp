#include "fusion/fusion.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/format.h"
#include "base/in_parallel.h"
#include "fusion/merit.h"
#include "fusion/region_dag.h"
#include "fusion/repeated_regions.h"
#include "fusion/shared_starts.h"
#include "loop/nominal.h"

namespace symfuse::fusion {
namespace {

using prim::Id;

/// Two anchors whose regions might be merged.
struct Candidate {
  Id first;
  Id second;
  double saved_bytes;
  bool siblings;
  const char* refusal = nullptr;
  /// The sizes of the two regions when they were last refused; a region that has not grown need not be tried again.
  std::pair<size_t, size_t> refused_at;
};

/// The anchors that are to share a kernel.
struct Region {
  std::vector<Id> members;
  const Merit* merit = nullptr;
};

class Fuser {
 public:
  Fuser(const prim::Graph& graph, const FusionSettings& settings, const Roles& roles, RepeatedRegions& repeated)
      : graph_(graph),
        settings_(settings),
        roles_(roles),
        repeated_(repeated),
        dag_(graph.size()),
        readers_(graph.size()),
        regions_(graph.size()) {}

  std::vector<KernelOrCall> run(int thread_count) {
    for (Id id = 0; id < graph_.size(); ++id) connect(id);
    find_stand_ins();
    find_early_checks();
    find_candidates();
    rehearse(thread_count);
    merge_candidates();
    put_updates_after_readers();
    return collect_in_order();
  }

 private:
  void merge_candidates() {
    // A merge can clear the way for one that would have made a cycle.
    for (const bool with_siblings : {false, true}) {
      for (bool changed = true; changed;) {
        changed = false;
        for (Candidate& candidate : candidates_) {
          if (with_siblings || !candidate.siblings) changed = try_merge(candidate) || changed;
        }
      }
    }
  }

  /// Each merge depends on those before it, but most of its time goes to lowering regions. So threads first fuse
  /// pieces of the model on copies, which leaves nearly all the regions lowered.
  void rehearse(int thread_count) const {
    constexpr int kPieces = 6;
    constexpr int kFewestCandidates = 64;
    if (thread_count < 2 || count_of(candidates_) < kFewestCandidates || repeated_.is_mostly_repeats()) return;
    in_parallel(kPieces, thread_count, [&](size_t piece) {
      Fuser copy = *this;
      std::erase_if(copy.candidates_, [&](const Candidate& each) {
        return static_cast<size_t>(each.second) * kPieces / graph_.size() != piece;
      });
      try {
        copy.merge_candidates();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if the real merges meet it too, they report it
      }
    });
  }

  bool is_anchor(Id id) const { return roles_.role[id] == Role::Anchor; }

  /// Finds the anchors and sources that an anchor or a call reads, through all that is inlined.
  void connect(Id id) {
    if (!is_anchor(id) && !graph_[id].is<prim::Call>()) return;
    regions_[id].members = {id};
    std::vector<Id> pending = graph_[id].inputs;
    std::unordered_set<Id> seen;
    while (!pending.empty()) {
      const Id input = pending.back();
      pending.pop_back();
      if (!seen.insert(input).second) continue;
      if (roles_.role[input] == Role::Inlined) {
        append(pending, graph_[input].inputs);
        continue;
      }
      readers_[input].push_back(id);
      if (is_anchor(input)) dag_.add_edge(input, id);
      if (graph_[input].is<prim::Result>()) dag_.add_edge(graph_[input].inputs[0], id);
    }
  }

  void find_stand_ins() {
    std::map<int, Id> inputs;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (const auto* input = graph_[id].as<prim::Input>()) inputs[input->index] = id;
      const auto* update = graph_[id].as<prim::Update>();
      if (update != nullptr && update->stand_in && inputs.contains(*update->stand_in))
        stand_ins_[graph_[id].inputs[0]] = inputs[*update->stand_in];
    }
  }

  /// An update may write the caller's buffer, so a run should first check the range of the numbers that it was given.
  void find_early_checks() {
    std::vector<bool> follows_update(graph_.size());
    std::vector<Id> checks;
    for (Id id = 0; id < graph_.size(); ++id) {
      const prim::Node& node = graph_[id];
      follows_update[id] =
          node.is<prim::Update>() || any_of(node.inputs, [&](Id input) { return follows_update[input]; });
      if (node.is<prim::Gather>() && graph_[node.inputs[0]].is<prim::Iota>() && is_anchor(id) && !follows_update[id])
        checks.push_back(id);
      if (node.is<prim::Update>() && !follows_update[node.inputs[1]] &&
          graph_[storage_of(graph_, node.inputs[0])].is<prim::Input>())
        first_updates_.push_back(id);
    }
    if (!first_updates_.empty()) early_checks_ = std::move(checks);
  }

  double iteration_count(Id anchor) const {
    const prim::Node& node = graph_[anchor];
    if (node.is<prim::Update>()) return loop::nominal_count(graph_[node.inputs[1]].shape());
    return loop::nominal_count(node.is<prim::Reduce, prim::Contraction>() ? graph_[node.inputs[0]].shape()
                                                                          : node.shape());
  }

  void find_candidates() {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (readers_[id].empty()) continue;
      const double count = loop::nominal_count(graph_[id].shape());
      const double bytes = count * static_cast<double>(element_size(graph_[id].type.dtype));
      std::map<double, Id> last_sibling;
      for (const Id reader : readers_[id]) {
        if (!is_anchor(reader)) continue;
        if (is_anchor(id)) candidates_.push_back({id, reader, readers_[id].size() == 1 ? 2 * bytes : bytes, false});
        const double iterations = iteration_count(reader);
        // A small input that is broadcast to both saves nothing, unless they are matrix products.
        if (roles_.constant[id] || (count * 4 < iterations && !graph_[reader].is<prim::Contraction>())) continue;
        const auto [sibling, is_first] = last_sibling.try_emplace(iterations, reader);
        if (!is_first) candidates_.push_back({std::exchange(sibling->second, reader), reader, bytes, true});
      }
    }
    std::stable_sort(candidates_.begin(), candidates_.end(),
                     [](const Candidate& a, const Candidate& b) { return a.saved_bytes > b.saved_bytes; });
  }

  std::vector<Id> stored_among(const std::vector<Id>& members) const {
    return filtered(members, [&](Id member) {
      return roles_.exported[member] || any_of(readers_[member], [&](Id reader) {
               return !std::binary_search(members.begin(), members.end(), reader);
             });
    });
  }

  const char* plain_refusal(const Candidate& candidate, int first, int second) const {
    constexpr size_t kMostAnchors = 128;
    const prim::Node& a = graph_[candidate.first];
    const prim::Node& b = graph_[candidate.second];
    if (roles_.constant[candidate.first] != roles_.constant[candidate.second])
      return "one of them is computed only once";
    if (stand_ins_.contains(candidate.first) || stand_ins_.contains(candidate.second))
      return "one of them is skipped where the caller's buffer is updated in place";
    if (contains(early_checks_, candidate.first) || contains(early_checks_, candidate.second))
      return "one of them checks its input before the caller's buffer is updated";
    if (a.origin != b.origin && (roles_.is_isolated(a) || roles_.is_isolated(b))) return "the options keep them apart";
    if (regions_[first].members.size() + regions_[second].members.size() > kMostAnchors)
      return "the kernel would be too large";
    return dag_.can_merge(first, second) ? nullptr : "another step has to run between them";
  }

  bool try_merge(Candidate& candidate) {
    const int first = dag_.find(candidate.first);
    const int second = dag_.find(candidate.second);
    const std::pair sizes(regions_[first].members.size(), regions_[second].members.size());
    if (first == second || candidate.refused_at == sizes) return false;
    const std::tuple pair(std::min(first, second), std::max(first, second), sizes.first + sizes.second,
                          candidate.siblings);
    const auto known = refused_.find(pair);
    candidate.refusal = known != refused_.end() ? known->second : plain_refusal(candidate, first, second);
    candidate.refused_at = sizes;
    if (candidate.refusal != nullptr) return false;

    Region merged;
    std::merge(regions_[first].members.begin(), regions_[first].members.end(), regions_[second].members.begin(),
               regions_[second].members.end(), std::back_inserter(merged.members));
    for (Region* region : {&regions_[first], &regions_[second], &merged}) {
      const auto& members = region->members;
      if (region->merit != nullptr) continue;
      region->merit = with_context([&] { return name_of(members.back()); },
                                   [&] { return &repeated_.merit_of(members, stored_among(members)); });
    }
    candidate.refusal =
        merged.merit->operators > std::max(settings_.most_operators, 1)
            ? "the kernel would have more operators than max_fusion_size"
            : reason_against(*merged.merit, *regions_[first].merit, *regions_[second].merit, candidate.siblings);
    if (candidate.refusal != nullptr) {
      refused_.emplace(pair, candidate.refusal);
      return false;
    }
    regions_[first] = regions_[second] = {};
    regions_[dag_.merge(first, second)] = std::move(merged);
    return true;
  }

  /// An update can take over the memory of the value that it starts as only once nothing else will read that.
  void put_updates_after_readers() {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!graph_[id].is<prim::Update>()) continue;
      const Id initial = storage_of(graph_, graph_[id].inputs[0]);
      if (roles_.constant[initial]) continue;
      for (const Id reader : readers_[initial]) dag_.try_to_order(dag_.find(reader), dag_.find(id));
    }
    for (const Id update : first_updates_) {
      for (const Id check : early_checks_) dag_.try_to_order(dag_.find(check), dag_.find(update));
    }
    for (const auto& [id, input] : stand_ins_) {
      for (const Id reader : readers_[input]) dag_.try_to_order(dag_.find(reader), dag_.find(id));
    }
  }

  std::string name_of(Id id) const {
    return graph_[id].origin < 0 ? "an input" : graph_.origins[graph_[id].origin].description;
  }

  std::vector<KernelOrCall> collect_in_order() {
    std::map<int, std::vector<std::string>> refusals;
    for (const Candidate& candidate : candidates_) {
      const int region = dag_.find(candidate.second);
      if (dag_.find(candidate.first) == region || roles_.constant[candidate.first]) continue;
      constexpr size_t kMostRefusals = 32;
      if (refusals[region].size() >= kMostRefusals) continue;
      add_unique(refusals[region], format("{} is not fused with {}: {}", name_of(candidate.second),
                                          name_of(candidate.first), candidate.refusal));
    }
    auto order = filtered(iota_range(0, graph_.size()), [&](Id id) { return !regions_[id].members.empty(); });
    std::sort(order.begin(), order.end(), [&](Id a, Id b) { return dag_.position(a) < dag_.position(b); });
    return mapped(order, [&](Id id) -> KernelOrCall {
      if (graph_[id].is<prim::Call>()) return id;
      const auto& members = regions_[id].members;
      FusedKernel kernel{.constant = roles_.constant[id], .refusals = std::move(refusals[id]), .anchors = members};
      kernel.region = with_context([&] { return name_of(members.back()); },
                                   [&] { return repeated_.kernel_of(members, stored_among(members), kernel.sizes); });
      return kernel;
    });
  }

  const prim::Graph& graph_;
  const FusionSettings& settings_;
  const Roles& roles_;
  RepeatedRegions& repeated_;
  RegionDag dag_;
  std::vector<std::vector<Id>> readers_;
  std::vector<Region> regions_;  // by the vertex that stands for each
  std::map<Id, Id> stand_ins_;   // for what an update starts as, the input that may take its place
  std::vector<Id> early_checks_;
  std::vector<Id> first_updates_;  // of inputs, with elements that no other update leads to
  std::vector<Candidate> candidates_;
  std::map<std::tuple<int, int, size_t, bool>, const char*> refused_;
};

}  // namespace

std::vector<KernelOrCall> fuse(const prim::Graph& graph, const FusionSettings& settings, int thread_count) {
  const Roles roles = assign_roles(graph, settings);
  RepeatedRegions repeated(graph, roles, settings);
  std::vector<KernelOrCall> steps = Fuser(graph, settings, roles, repeated).run(thread_count);
  share_across_starts(steps);
  return steps;
}

}  // namespace symfuse::fusion
