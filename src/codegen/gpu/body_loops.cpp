// The half of BodyWriter that gives axes their values: positions, slots and loops.
#include "base/algorithm.h"
#include "codegen/gpu/body_writer.h"
#include "loop/queries.h"

namespace symfuse::codegen::gpu {

using std::string;
using sym::SymbolKind;

bool BodyWriter::is_ragged(AxisId axis, const Axes& axes, const Scope& scope) const {
  return any_of(graph_.axis(axis).size.symbols(SymbolKind::Axis),
                [&](AxisId tile) { return contains(axes, tile) || !scope.axes.contains(tile); });
}

string BodyWriter::extent(AxisId axis, const Axes& axes, const Scope& scope) {
  const sym::Expr size = is_ragged(axis, axes, scope) ? loop::capacity_of(graph_.axis(axis)) : graph_.axis(axis).size;
  return format(size.range().low < 0 ? "larger({}, 0)" : "{}", index(size, scope));
}

string BodyWriter::count(const Axes& axes, const Scope& scope) {
  if (axes.empty()) return "1L";
  return let("long", join(axes, " * ", [&](AxisId axis) { return extent(axis, axes, scope); }));
}

void BodyWriter::bind(AxisId axis, const string& value, Scope& scope) const {
  scope.axes[axis] = value;
  if (scope.along == axis) scope.along = loop::kNoAxis;
  std::erase_if(scope.values, [&](const auto& entry) { return contains(varying_[entry.first], axis); });
}

void BodyWriter::bind(const Axes& axes, const string& position, Scope& scope, bool is_small) {
  string rest = position;
  for (size_t k = axes.size(); k-- > 1;) {
    const string length = let("long", extent(axes[k], axes, scope));
    const string before = let("long", format(is_small ? "(uint){} / (uint){}" : "quotient({}, {})", rest, length));
    bind(axes[k], let("long", format(is_small ? "(uint)({} - {} * {})" : "{} - {} * {}", rest, before, length)), scope);
    rest = before;
  }
  if (!axes.empty()) bind(axes.front(), rest, scope);
}

std::vector<string> BodyWriter::inside_tiles(const Axes& axes, const Scope& outside, const Scope& inside) {
  return mapped(filtered(axes, [&](AxisId axis) { return is_ragged(axis, axes, outside); }), [&](AxisId axis) {
    return format("{} < {}", inside.axes.at(axis), index(graph_.axis(axis).size, inside));
  });
}

Scope BodyWriter::slot(const Axes& axes, const string& position, int width, const Scope& outside, bool is_small,
                       const string& end) {
  Scope inside = outside;
  const string step = let("long", position);
  bind(axes, step, inside, is_small);
  auto conditions = inside_tiles(axes, outside, inside);
  conditions.push_back(
      format(is_small ? "(uint){} < (uint){}" : "{} < {}", step, end.empty() ? count(axes, outside) : end));
  inside.guard = let("int", join(conditions, " && "));
  for (const AxisId axis : axes) {
    bind(axis, let("long", format("{} ? {} : 0", inside.guard, inside.axes.at(axis))), inside);
  }
  // What is computed from the axis of a lone vector is then known to the driver's compiler.
  if (width > 1 && graph_.axis(axes.back()).size == width) bind(axes.back(), "0L", inside);
  if (width > 1) inside.along = axes.back();
  return inside;
}

void BodyWriter::hoist(const std::vector<NodeId>& roots, const Axes& axes, Scope& scope) {
  const auto is_fixed = [&](AxisId axis) { return scope.axes.contains(axis) && !contains(axes, axis); };
  for (const NodeId root : roots) {
    for (const NodeId id : loop::cone_of(graph_, root, [&](NodeId known) { return scope.values.contains(known); })) {
      if (from_reduction_[id] && all_of(varying_[id], is_fixed)) value(id, scope);
    }
  }
}

void BodyWriter::prefetch(const std::vector<NodeId>& roots, std::span<Scope> slots) {
  constexpr size_t kMostLoads = 16;  // each takes registers until it is used
  const auto stops_at = [&](NodeId id) {
    return slots.front().values.contains(id) || graph_[id].is<loop::Reduce, loop::Contraction>();
  };
  std::vector<NodeId> loads;
  for (const NodeId root : filtered(roots, [&](NodeId id) { return !stops_at(id); })) {
    for (const NodeId id : loop::cone_of(graph_, root, stops_at)) {
      if (graph_[id].is<loop::Load>() && !stops_at(id)) add_unique(loads, id);
    }
  }
  if (loads.size() > kMostLoads) return;
  for (const bool is_direct : {true, false}) {
    for (Scope& each : slots) {
      for (const NodeId id : loads) {
        if ((graph_[id].inputs.size() == 1) == is_direct) value(id, each);
      }
    }
  }
}

void BodyWriter::serial_loop(const Axes& axes, const std::vector<NodeId>& roots, const Scope& scope,
                             const std::function<void(Scope&)>& body) {
  Scope inside = scope;
  inside.guard.clear();
  const std::function<void(size_t)> nest = [&](size_t level) {
    if (level == axes.size()) {
      return only_if(join(inside_tiles(axes, scope, inside), " && "), [&] {
        prefetch(roots, {&inside, 1});
        body(inside);
      });
    }
    const string step = fresh("i");
    block(format("for (long {0} = 0; {0} < {1}; ++{0})", step, let("long", extent(axes[level], axes, scope))), [&] {
      bind(axes[level], step, inside);
      nest(level + 1);
    });
  };
  only_if(axes.size() > 1 ? count(axes, scope) + " > 0" : "", [&] { nest(0); });
}

void BodyWriter::loop(const Axes& axes, const std::vector<NodeId>& roots, const Share* share, Scope& scope,
                      const std::function<void(Scope&)>& body) {
  hoist(roots, axes, scope);
  const Axes ordered = in_order(axes);
  if (share == nullptr) return serial_loop(ordered, roots, scope, body);
  if (axes.empty()) {
    return only_if(share->lane + " == 0", [&] { serial_loop({}, roots, scope, body); });
  }
  const int width = ordered.back() == group_.along ? share->width : 1;
  const string step = fresh("i");
  const string head = format("for (long {0} = {1} * {4}; {0} < {2}; {0} += {3} * {5})", step, share->lane,
                             count(ordered, scope), share->lanes, width, width * share->steps);
  block(head, [&] {
    auto slots = mapped(iota_range(0, share->steps), [&](int k) {
      return slot(ordered, format("{} + {} * {}", step, share->lanes, k * width), width, scope);
    });
    prefetch(roots, slots);
    for (Scope& inside : slots) body(inside);
  });
}

}  // namespace symfuse::codegen::gpu
