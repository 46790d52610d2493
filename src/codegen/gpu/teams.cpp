// The forms in which several threads share a position, and how they combine their totals.
#include <utility>

#include "base/algorithm.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using std::string;

class TeamWriter {
 public:
  TeamWriter(BodyWriter& writer, const Group& group, const Variant& variant)
      : w_(writer), group_(group), variant_(variant), across_(group.inner_is_dense ? 1 : variant.width) {}

  void run() {
    declare_team();
    // A team without a position stays for the barriers. It computes position 0, whose checks hold, and stores nothing.
    Scope scope = w_.slot(group_.outer, format("position * {}", across_), across_, {});
    const string is_active = std::exchange(scope.guard, {});
    const BodyWriter::Share share{"member", "members", variant_.width / across_, variant_.steps};
    if (variant_.form == Form::Row) return hold_row(scope, share, is_active);
    for (const auto& pass : group_.passes) finish(pass, w_.reduce(pass, &share, scope), scope);
    w_.only_if(is_active, [&] { w_.store_all(scope, &share); });
  }

 private:
  /// One thread's share of one result.
  struct Total {
    NodeId reduction;
    string name;
    string type;
  };

  /// A member is a thread's place in its team, and a lane its place in the part of the team that is in its block.
  void declare_team() {
    w_.line("const int members = {};", variant_.lanes > 0 ? std::to_string(variant_.lanes) : "(int)team_size");
    w_.line("const int lanes = members < {0} ? members : {0}, teams = {0} >> LOG2(lanes);", kBlock);
    place_in_teams(w_, group_);
    if (variant_.spans_blocks) {
      w_.line("const uint blocks = members >> LOG2(lanes), rank = (uint)BLOCK % blocks;");
      w_.line("const int member = rank * lanes + lane;");
      w_.line("const long position = (long)((uint)BLOCK / blocks) * teams + team;");
      w_.line("if (blocks > 1) CLUSTER_STARTED;");
    } else {
      w_.line("const int member = lane;");
      w_.line("const long position = BLOCK * teams + team;");
    }
  }

  /// The slots last from pass to pass, so whatever a later pass needs of an earlier one is still in registers.
  void hold_row(Scope& scope, const BodyWriter::Share& share, const string& is_active) {
    const Axes& row = group_.inner.front();
    auto slots = mapped(iota_range(0, variant_.steps), [&](int k) {
      Scope slot =
          w_.slot(row, format("(uint)((member + members * {}) * {})", k, share.width), share.width, scope, true);
      if (variant_.lanes > 0 && k + 1 < variant_.steps) slot.guard.clear();  // only the last can be past a fixed row
      return slot;
    });
    const auto open_pass = [&](const std::vector<NodeId>& nodes) {
      w_.hoist(w_.inputs_of(nodes), row, scope);
      for (Scope& slot : slots) slot.values.insert(scope.values.begin(), scope.values.end());
      w_.prefetch(w_.inputs_of(nodes), slots);
    };
    for (const auto& pass : group_.passes) {
      if (group_.hint[pass.front()].reduced_axes().empty()) continue;
      open_pass(pass);
      const auto totals = w_.start_totals(pass, scope);
      for (Scope& slot : slots) w_.accumulate(pass, totals, slot);
      finish(pass, totals, scope);
    }
    w_.line("if (!{}) return;", is_active);
    for (const auto& entry : w_.stores_by_loop()) {
      const auto store = [&](Scope& place) {
        for (const NodeId id : entry.second) w_.store(id, place);
      };
      if (entry.first.empty()) {
        w_.loop({}, w_.inputs_of(entry.second), &share, scope, store);
        continue;
      }
      open_pass(entry.second);
      std::ranges::for_each(slots, store);
    }
  }

  void finish(const std::vector<NodeId>& pass, const std::vector<Value>& shares, Scope& scope) {
    std::vector<Total> totals;
    for (size_t k = 0; k < pass.size(); ++k) {
      for (const string& name : shares[k]) totals.push_back({pass[k], name, register_type(group_.hint[pass[k]].dtype)});
    }
    if (group_.inner_is_dense) {
      w_.line("#ifdef HAS_WARPS");
      combine_by_warps(totals);
      w_.line("#else");
    }
    for (size_t first = 0; first < totals.size(); first += across_) {
      combine_in_shared_memory(std::span(totals).subspan(first, across_));
    }
    if (group_.inner_is_dense) w_.line("#endif");
    if (variant_.spans_blocks) combine_in_cluster(totals);
    w_.finish_totals(pass, shares, scope);
  }

  /// In these patterns {0} is the total's name, {1} its type and {2} its position among the totals.
  void for_each(std::span<const Total> totals, const string& pattern) {
    for (size_t k = 0; k < totals.size(); ++k) w_.line(pattern, totals[k].name, totals[k].type, k);
  }
  void fold(std::span<const Total> totals, const string& head, const string& next) {
    w_.block(head, [&] {
      for (size_t k = 0; k < totals.size(); ++k) {
        const auto& [id, name, type] = totals[k];
        w_.line("{} = {};", name, w_.combine(id, name, w_.let(type, format(next, name, type, k))));
      }
    });
  }

  void combine_by_warps(std::span<const Total> totals) {
    fold(totals, format("UNROLL for (int k = {} / 2; k > 0; k /= 2) if (k < lanes)", kWarp), "SHUFFLE({0}, k)");
    for_each(totals, format("SHARED {{1}} warps_{{0}}[{}];", kBlock / kWarp));
    w_.only_if(format("lanes > {}", kWarp), [&] {
      for_each(totals, format("if (THREAD % {0} == 0) warps_{{0}}[THREAD / {0}] = {{0}};", kWarp));
      w_.line("BARRIER;");
      for_each(totals, format("{{0}} = warps_{{0}}[leader / {}];", kWarp));
      fold(totals, format("for (int k = 1; k < lanes / {}; ++k)", kWarp),
           format("warps_{{0}}[leader / {} + k]", kWarp));
    });
  }

  /// Sixteen lanes gather the shares, and every lane then gathers those sixteen, in the same order.
  void combine_in_shared_memory(std::span<const Total> totals) {
    if (!contains(shared_types_, totals.front().type)) {
      shared_types_.push_back(totals.front().type);
      w_.line("SHARED {0} shared_{0}[{1}][{2}];", totals.front().type, across_, kBlock);
    }
    const string publish = "shared_{1}[{2}][THREAD] = {0};";
    const string next = "shared_{1}[{2}][leader + k * apart]";
    for_each(totals, publish);
    w_.line("BARRIER;");
    w_.only_if("lane < 16", [&] {
      fold(totals, "for (int k = lane + 16; k < lanes; k += 16)", next);
      for_each(totals, publish);
    });
    w_.line("BARRIER;");
    for_each(totals, "{0} = shared_{1}[{2}][leader];");
    fold(totals, "for (int k = 1; k < lanes && k < 16; ++k)", next);
    w_.line("BARRIER;");
  }

  /// Each block writes its totals to all. None may be written to before it has started.
  void combine_in_cluster(std::span<const Total> totals) {
    for_each(totals, format("SHARED {{1}} blocks_{{0}}[{}];", runtime::gpu::kMostClusterBlocks));
    w_.only_if("blocks > 1", [&] {
      if (!std::exchange(cluster_has_started_, true)) w_.line("CLUSTER_WAIT;");
      for_each(totals, "if (THREAD < blocks) *in_block(blocks_{0} + rank, THREAD) = {0};");
      w_.line("CLUSTER_WROTE;");
      w_.line("CLUSTER_WAIT;");
      for_each(totals, "{0} = blocks_{0}[0];");
      fold(totals, "for (int k = 1; k < blocks; ++k)", "blocks_{0}[k]");
    });
  }

  BodyWriter& w_;
  const Group& group_;
  const Variant& variant_;
  int across_;  // positions that a team takes at once
  std::vector<string> shared_types_;
  bool cluster_has_started_ = false;
};

}  // namespace

void place_in_teams(BodyWriter& writer, const Group& group) {
  // Neighbouring threads read neighbouring elements, whether those belong to one position or to many.
  writer.line(group.inner_is_dense
                  ? "const int lane = THREAD & (lanes - 1), team = THREAD >> LOG2(lanes), apart = 1;"
                  : "const int lane = THREAD >> LOG2(teams), team = THREAD & (teams - 1), apart = teams;");
  writer.line("const int leader = THREAD - lane * apart;");
}

void write_team(BodyWriter& writer, const Group& group, const Variant& variant) {
  TeamWriter(writer, group, variant).run();
}

}  // namespace symfuse::codegen::gpu
