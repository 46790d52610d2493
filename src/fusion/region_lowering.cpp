#include "fusion/region_lowering.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "fusion/layout.h"
#include "loop/queries.h"
#include "loop/rewrite.h"

namespace symfuse::fusion {
namespace {

using loop::AxisId;
using loop::Edge;
using prim::Id;
using prim::Index;
using sym::Expr;
using sym::Shape;
using sym::SymbolKind;

constexpr size_t kMostSelectedParts = 4;

/// An element of a value, as a function of the loop axes. Here Indirect symbol k is loop node k. Where a condition is
/// negative the element is not needed, and the index may lie anywhere.
struct Position {
  Index index;
  std::vector<Expr> conditions;
  bool operator==(const Position&) const = default;
};

loop::Reduction reduction_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::Mul: return loop::Reduction::Product;
    case ScalarOp::Min: return loop::Reduction::Min;
    case ScalarOp::Max: return loop::Reduction::Max;
    case ScalarOp::And: return loop::Reduction::All;
    case ScalarOp::Or: return loop::Reduction::Any;
    default: return loop::Reduction::Sum;
  }
}

Index compose(const std::vector<Expr>& exprs, const Index& index) {
  return mapped(exprs,
                [&](const Expr& expr) { return sym::recombine(sym::substitute(expr, SymbolKind::Axis, index)); });
}

/// Both kinds of symbols at once, since the index may hold Indirect symbols of its own.
Index compose(const std::vector<Expr>& exprs, const Index& index, const Index& picked) {
  const sym::AtomRule rule = [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.kind != sym::AtomKind::Symbol || !atom.uses_index()) return std::nullopt;
    return (atom.symbol.kind == SymbolKind::Axis ? index : picked)[atom.symbol.id];
  };
  return mapped(exprs, [&](const Expr& expr) { return sym::rewrite(expr, rule); });
}

/// Takes one from the budget for each division, nested ones too, and says whether it has run out.
bool exceeds(const std::vector<Expr>& exprs, int& budget) {
  for (const Expr& expr : exprs) {
    for (const sym::Term& term : expr.terms()) {
      for (const sym::AtomPtr& factor : term.factors) {
        if (factor->kind == sym::AtomKind::Symbol || !factor->uses_index()) continue;
        if (--budget < 0 || exceeds(factor->operands, budget)) return true;
      }
    }
  }
  return false;
}

template <typename Item>
std::vector<Item> permuted(const std::vector<Item>& items, const std::vector<int>& order) {
  return mapped(order, [&](int k) { return items[k]; });
}

class RegionLowering {
 public:
  RegionLowering(const prim::Graph& graph, const Roles& roles, const std::vector<Id>& members,
                 const std::vector<Id>& stored)
      : graph_(graph), roles_(roles), members_(members), stored_(stored), loops_(result_.graph) {}

  LoweredRegion run() {
    result_.outputs = stored_;
    // Consumers go first, so that their producers can be stored from the loops that compute them anyway.
    for (int k = count_of(stored_); k-- > 0;) store(stored_[k], k);
    std::sort(result_.origins.begin(), result_.origins.end());
    result_.origins.erase(std::unique(result_.origins.begin(), result_.origins.end()), result_.origins.end());
    loops_ = loop::simplify_loops(std::move(loops_));
    return std::move(result_);
  }

 private:
  struct Visit {
    Position position;
    Edge edge;
  };

  bool is_member(Id id) const { return std::binary_search(members_.begin(), members_.end(), id); }

  Edge add(loop::Operation operation, DType dtype, std::vector<Edge> inputs = {}) {
    return loops_.add(std::move(operation), dtype, std::move(inputs));
  }

  /// The axes that the expressions move along, also through the indices that they read.
  std::vector<AxisId> axes_of(const std::vector<Expr>& exprs) const {
    std::vector<AxisId> axes;
    for (const Expr& expr : exprs) {
      for (const AxisId axis : expr.symbols(SymbolKind::Axis)) add_unique(axes, axis);
      for (const int index : expr.symbols(SymbolKind::Indirect)) {
        for (const AxisId axis : index_axes_.at(index)) add_unique(axes, axis);
      }
    }
    return axes;
  }

  /// Loops for these sizes. Axes that are not `taken` are used again, so that stages which walk the same elements
  /// compute them with the same nodes.
  Index take_axes(const Shape& sizes, std::vector<AxisId>& taken) {
    Index index(sizes.size());
    std::vector<size_t> missing;
    for (size_t k = sizes.size(); k-- > 0;) {
      if (sizes[k] == 1) continue;
      const auto free = std::find_if(loops_.axes.rbegin(), loops_.axes.rend(), [&](const loop::Axis& axis) {
        return axis.size == sizes[k] && !contains(taken, axis.id);
      });
      if (free == loops_.axes.rend()) {
        missing.insert(missing.begin(), k);
      } else {
        taken.push_back(free->id);
        index[k] = free->index();
      }
    }
    for (const size_t k : missing) {
      taken.push_back(loops_.create_axis(format("i{}", loops_.axes.size()), sizes[k]));
      index[k] = loops_.axes.back().index();
    }
    return index;
  }

  /// Whether the index reaches each element of the shape exactly once.
  bool covers(const Index& index, const Shape& shape) const {
    const Expr flat = sym::linear_offset(index, sym::dense_strides(shape));
    if (flat.uses(SymbolKind::Indirect)) return false;
    auto axes = flat.symbols(SymbolKind::Axis);
    Expr stride = 1;
    Expr covered;
    while (!axes.empty()) {
      const auto next = std::find_if(axes.begin(), axes.end(), [&](AxisId axis) {
        return sym::coefficient_of(flat, {SymbolKind::Axis, axis}) == stride;
      });
      if (next == axes.end()) return false;
      covered += stride * loops_.axis(*next).index();
      stride *= loops_.axis(*next).size;
      axes.erase(next);
    }
    return covered == flat && stride == sym::product(shape) && axes_of(index).size() == axes_of({flat}).size();
  }

  /// Loops over all elements of a value that is stored, shared with the earlier stores as far as possible.
  Index root_index(Id id, const std::vector<int>& layout) {
    const Shape& shape = graph_[id].shape();
    for (const Visit& visit : visits_[id]) {
      if (visit.position.conditions.empty() && covers(visit.position.index, shape)) return visit.position.index;
    }
    const Shape sizes = permuted(shape, layout);
    Index ordered;
    for (size_t ours = sizes.size(); ours > 0 && ordered.empty(); --ours) {
      const Shape prefix(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(ours));
      const Expr count = sym::product(prefix);
      for (size_t theirs = first_sizes_.size(); theirs > 0 && ordered.empty() && count != 1; --theirs) {
        const Shape other(first_sizes_.begin(), first_sizes_.begin() + static_cast<ptrdiff_t>(theirs));
        if (sym::product(other) != count) continue;
        const Index shared = sym::reshape_index(std::span(first_index_).first(theirs), other, prefix);
        if (covers(shared, prefix)) ordered = shared;
      }
    }
    auto taken = axes_of(ordered);
    append(ordered, take_axes({sizes.begin() + count_of(ordered), sizes.end()}, taken));
    if (first_sizes_.empty()) {
      first_sizes_ = sizes;
      first_index_ = ordered;
    }
    Index index(shape.size());
    for (size_t k = 0; k < layout.size(); ++k) index[layout[k]] = ordered[k];
    return index;
  }

  void store(Id id, int output) {
    const prim::Node& node = graph_[id];
    if (const auto* update = node.as<prim::Update>()) return store_update(node, *update, output);
    const auto& layout = roles_.layout[id];
    const Shape strides = strides_of(node.shape(), layout);
    std::vector<Edge> stores;
    const auto store_part = [&](Id part, const Expr& start) {
      const Index index = root_index(part, layout);
      const Edge element = value(part, {index, {}});
      stores.push_back(
          add(loop::Store{start + sym::linear_offset(index, strides), axes_of(index)}, node.type.dtype, {element}));
    };
    if (const auto* concat = node.as<prim::Concat>()) {
      if (!visits_[id].empty()) result_.objection = "a concatenation would be both stored and read";
      note_origin(node);
      Expr start;
      for (const Id part : node.inputs) {
        store_part(part, start * strides[concat->axis]);
        start += graph_[part].shape()[concat->axis];
      }
    } else {
      store_part(id, 0);
    }
    add(loop::Output{output}, node.type.dtype, std::move(stores));
  }

  /// The axes along which two positions may have the same index. Any other can be told from the index: some part of it
  /// moves evenly along that axis, and otherwise only along axes that can be told too.
  std::vector<AxisId> colliding_axes(const Index& index, std::vector<AxisId> axes) const {
    const auto is_told = [&](AxisId axis) {
      return any_of(index, [&](const Expr& part) {
        const int64_t step = sym::coefficient_of(part, {SymbolKind::Axis, axis}).value_or(0).constant().value_or(0);
        const auto others = axes_of({part - step * loops_.axis(axis).index()});
        return step != 0 && !any_of(others, [&](AxisId other) { return contains(axes, other); });
      });
    };
    for (auto told = std::ranges::find_if(axes, is_told); told != axes.end();
         told = std::ranges::find_if(axes, is_told))
      axes.erase(told);
    return axes;
  }

  void store_update(const prim::Node& node, const prim::Update& update, int output) {
    const Id initial = storage_of(graph_, node.inputs[0]);
    if (is_member(initial)) result_.objection = "a tensor has to be whole before it is updated";
    note_origin(node);
    std::vector<AxisId> taken;
    const Position position{take_axes(graph_[node.inputs[1]].shape(), taken), {}};
    const auto axes = axes_of(position.index);
    std::vector<Edge> inputs{value(node.inputs[1], position)};
    const Index picked = pick(node, 2, update.bounds, position);
    const Index index = compose(update.index, position.index, picked);
    auto exprs = compose(update.conditions, position.index, picked);
    std::erase_if(exprs, sym::provably_nonnegative);
    exprs.push_back(sym::linear_offset(index, sym::dense_strides(node.shape())));
    localize(exprs, inputs);
    const loop::Store store{
        exprs.back(), axes, {exprs.begin(), exprs.end() - 1}, colliding_axes(index, axes), update.combine};
    const int data = data_index(initial);
    add(loop::Output{output, data}, node.type.dtype, {add(store, node.type.dtype, std::move(inputs))});
  }

  void note_origin(const prim::Node& node) {
    // Operators share the views that they take of their inputs, so those say nothing of who is being computed.
    if (node.origin >= 0 && node.is<prim::View, prim::Reshape>() && !roles_.only_moves[node.origin] &&
        &node != &graph_[members_.back()])
      return;
    // An operator that is kept apart has its own kernel, unless it is a mere reshape or broadcast.
    const prim::Node& last = graph_[members_.back()];
    const bool kept_apart = roles_.is_isolated(node) || roles_.is_isolated(last);
    if (node.origin >= 0 && (!kept_apart || node.origin == last.origin)) result_.origins.push_back(node.origin);
  }

  Edge value(Id id, const Position& position) {
    const bool member = is_member(id);

    for (const Visit& visit : visits_[id]) {
      if (visit.position == position) return visit.edge;
    }
    constexpr size_t kMostVisits = 32;
    if (member && visits_[id].size() >= kMostVisits) {
      // Stop here: repeated windows could make the graph exponentially large.
      result_.objection = "a value would be computed at too many positions";
      return scalar(0, graph_[id].type.dtype);
    }
    if (int budget = kMostNestedDivisions; members_.size() > 1 && exceeds(position.index, budget)) {
      result_.objection = "an index would have too many divisions";
      return scalar(0, graph_[id].type.dtype);
    }
    const bool computed = member || roles_.role[id] == Role::Inlined;
    const Edge edge = computed ? compute(id, position) : read(id, position);
    visits_[id].push_back({position, edge});
    return edge;
  }

  /// Turns Indirect symbols into inputs of the node that holds these expressions.
  static void localize(std::vector<Expr>& exprs, std::vector<Edge>& inputs) {
    std::vector<int> indices;
    for (Expr& expr : exprs) {
      if (!expr.uses(SymbolKind::Indirect)) continue;
      expr = sym::rewrite(expr, [&](const sym::Atom& atom) -> std::optional<Expr> {
        if (atom.kind != sym::AtomKind::Symbol || atom.symbol.kind != SymbolKind::Indirect) return std::nullopt;
        return Expr::index({SymbolKind::Indirect, add_unique(indices, atom.symbol.id)}, atom.operands[0]);
      });
    }
    for (const int index : indices) inputs.push_back({index, 0});
  }

  Edge scalar(const Expr& expr, DType dtype) {
    std::vector<Expr> exprs{expr};
    std::vector<Edge> inputs;
    localize(exprs, inputs);
    return add(loop::ScalarValue{exprs[0]}, dtype, std::move(inputs));
  }

  Edge predicate(std::vector<Expr> conditions) {
    std::vector<Edge> inputs;
    localize(conditions, inputs);
    return add(loop::Predicate{std::move(conditions)}, DType::Bool, std::move(inputs));
  }

  int data_index(Id id) {
    const int index = add_unique(result_.inputs, id);
    if (index == count_of(arrays_))
      arrays_.push_back(add(loop::Data{index, roles_.constant[id]}, graph_[id].type.dtype));
    return index;
  }

  Edge read(Id id, const Position& position) {
    const prim::Node& node = graph_[id];
    const DType dtype = node.type.dtype;
    const Expr offset = sym::linear_offset(position.index, strides_of(node.shape(), roles_.layout[id]));
    if (const auto* symbolic = node.as<prim::Symbolic>(); symbolic != nullptr && !symbolic->elements.empty()) {
      const auto& elements = symbolic->elements;
      if (all_of(elements, [&](const Expr& element) { return element == elements[0]; }))
        return scalar(elements[0], dtype);
      const int64_t at = offset.constant().value_or(-1);
      if (at >= 0 && at < count_of(elements)) return scalar(elements[at], dtype);
    }
    const auto stays_inside = [&](int k) {
      const Expr& index = position.index[k];
      return loop::count_nonlinear_factors(index) == 0 && !index.uses(SymbolKind::Indirect) &&
             sym::provably_nonnegative(index) && sym::provably_less_equal(index + 1, node.shape()[k]);
    };
    const bool needs_conditions =
        !position.conditions.empty() && !all_of(iota_range(0, count_of(position.index)), stays_inside);
    std::vector<Expr> exprs = needs_conditions ? position.conditions : std::vector<Expr>();
    exprs.push_back(offset);

    const int index = data_index(id);
    std::vector<Edge> inputs{arrays_[index]};
    localize(exprs, inputs);
    return add(loop::Load{exprs.back(), {exprs.begin(), exprs.end() - 1}}, dtype, std::move(inputs));
  }

  Edge compute(Id id, const Position& position) {
    const prim::Node& node = graph_[id];
    const DType dtype = node.type.dtype;
    note_origin(node);
    return match(
        node.operation, [&](const prim::Iota& iota) { return scalar(compose({iota.value}, position.index)[0], dtype); },
        [&](const prim::Map& map) {
          return add(loop::Compute{map.op}, dtype,
                     mapped(node.inputs, [&](Id input) { return value(input, position); }));
        },
        [&](const prim::Reshape&) {
          const Id source = node.inputs[0];
          return value(source,
                       {sym::reshape_index(position.index, node.shape(), graph_[source].shape()), position.conditions});
        },
        [&](const prim::View& operation) { return view(node, operation, position); },
        [&](const prim::Gather& operation) { return gather(node, operation, position); },
        [&](const prim::Update&) {
          result_.objection = "a tensor can be read only once its update is complete";
          return scalar(0, dtype);
        },
        [&](const prim::Concat& operation) { return select_part(node, operation.axis, 0, position); },
        [&](const prim::Reduce& reduce) {
          std::vector<AxisId> over;
          const Position inner = with_reduced_axes(node, reduce.axes, position, over);
          return add(loop::Reduce{reduction_of(reduce.op), over}, dtype, {value(node.inputs[0], inner)});
        },
        [&](const prim::Contraction&) { return contraction(node, position); },
        [](const auto&) -> Edge { fail(ErrorCode::Internal, "a source cannot be computed"); });
  }

  Edge view(const prim::Node& node, const prim::View& view, const Position& position) {
    auto conditions = compose(view.conditions, position.index);
    std::erase_if(conditions, sym::provably_nonnegative);
    const auto fill = [&] { return value(node.inputs[1], {}); };
    if (any_of(conditions, [](const Expr& condition) { return sym::provably_nonnegative(-1 - condition); }))
      return fill();
    Position source{compose(view.index, position.index), position.conditions};
    for (const Expr& condition : conditions) add_unique(source.conditions, condition);
    const Edge inside = value(node.inputs[0], source);
    if (conditions.empty()) return inside;
    const Edge outside = fill();
    const auto* load = loops_[inside].as<loop::Load>();
    const auto* literal = loops_[outside].as<loop::ScalarValue>();
    const bool load_gives_fill =
        load != nullptr && load->conditions == source.conditions && literal != nullptr && literal->value == 0;
    if (load_gives_fill) return inside;
    return add(loop::Compute{ScalarOp::Select}, node.type.dtype, {predicate(conditions), inside, outside});
  }

  /// Checks the indices that are the node's inputs from `first` on, and returns symbols for them.
  Index pick(const prim::Node& node, size_t first, const std::vector<Expr>& bounds, const Position& position) {
    Index picked;
    for (size_t k = 0; k < bounds.size(); ++k) {
      std::vector<Edge> inputs{value(node.inputs[first + k], position)};
      if (!position.conditions.empty()) inputs.push_back(predicate(position.conditions));
      const loop::Index check{bounds[k], add_unique(result_.check_origins, node.origin)};
      const Edge index = add(check, DType::Int64, std::move(inputs));
      index_axes_[index.node] = loop::varying_axes(loops_).back();
      picked.push_back(Expr::index({SymbolKind::Indirect, index.node}, bounds[k]));
    }
    return picked;
  }

  Edge gather(const prim::Node& node, const prim::Gather& gather, const Position& position) {
    const Index picked = pick(node, 1, gather.bounds, position);
    return value(node.inputs[0], {compose(gather.index, position.index, picked), position.conditions});
  }

  /// The element of the parts from `part` on, with the position counted from the start of that part.
  Edge select_part(const prim::Node& node, int axis, size_t part, Position position) {
    const Id input = node.inputs[part];
    if (part + 1 == node.inputs.size()) return value(input, position);
    Position later = position;
    later.index[axis] = position.index[axis] - graph_[input].shape()[axis];
    const Expr is_later = later.index[axis];
    const Expr is_here = -1 - is_later;
    if (sym::provably_nonnegative(is_here)) return value(input, position);
    if (sym::provably_nonnegative(is_later)) return select_part(node, axis, part + 1, later);
    if (node.inputs.size() > kMostSelectedParts) {
      result_.objection = "the concatenation has too many parts to choose among";
      return scalar(0, node.type.dtype);
    }
    add_unique(position.conditions, is_here);
    add_unique(later.conditions, is_later);
    const Edge here = value(input, position);
    const Edge after = select_part(node, axis, part + 1, later);
    return add(loop::Compute{ScalarOp::Select}, node.type.dtype, {predicate({is_here}), here, after});
  }

  Position with_reduced_axes(const prim::Node& node, const std::vector<int>& reduced, Position position,
                             std::vector<AxisId>& over) {
    if (!position.conditions.empty()) result_.objection = "a reduction would run under a condition";
    const Shape& source = graph_[node.inputs[0]].shape();
    auto taken = axes_of(position.index);
    append(taken, axes_of(position.conditions));
    const Index inner = take_axes(permuted(source, reduced), taken);
    for (size_t k = 0; k < reduced.size(); ++k) position.index.insert(position.index.begin() + reduced[k], inner[k]);
    over = axes_of(inner);
    return position;
  }

  Edge contraction(const prim::Node& node, const Position& position) {
    if (any_of(position.index, [](const Expr& index) { return index.uses(SymbolKind::Indirect); })) {
      result_.objection = "a matrix product would be computed element by element, where they are gathered";
    }
    std::vector<AxisId> over;
    const auto reduced = iota_range(count_of(node.shape()), count_of(graph_[node.inputs[0]].shape()));
    const Position inner = with_reduced_axes(node, reduced, position, over);
    auto operands = mapped(node.inputs, [&](Id input) { return value(input, inner); });
    const loop::Contraction product{.over = over, .may_quantize = node.as<prim::Contraction>()->may_quantize};
    return add(product, node.type.dtype, std::move(operands));
  }

  const prim::Graph& graph_;
  const Roles& roles_;
  const std::vector<Id>& members_;
  const std::vector<Id>& stored_;
  LoweredRegion result_;
  loop::Graph& loops_;
  std::vector<Edge> arrays_;
  std::unordered_map<Id, std::vector<Visit>> visits_;
  std::unordered_map<int, std::vector<AxisId>> index_axes_;
  Shape first_sizes_;  // of the first store, in memory order
  Index first_index_;
};

/// Where an axis is as long as many parts together, one variable stands for that sum. LLVM's time grows steeply with
/// the terms of an offset.
void abstract_long_sums(loop::Graph& graph, std::vector<Expr>& meanings) {
  constexpr size_t kMostTerms = 4;
  for (size_t k = 0; k < graph.axes.size(); ++k) {
    const Expr size = graph.axes[k].size;
    const auto last = size.terms().size() > kMostTerms ? as_expr(size.terms().back()).as_symbol() : std::nullopt;
    const auto splits_it = [&](const loop::Axis& axis) { return axis.size != size && axis.size.uses(*last); };
    if (!last || any_of(graph.axes, splits_it)) continue;
    const Expr whole =
        graph.create_size(format("s{}", meanings.size()), size.range().intersect({INT64_MIN, sym::kSizeRange.high}));
    meanings.push_back(sym::substitute(size, SymbolKind::Size, meanings));
    const Expr rest = whole - size + as_expr(size.terms().back());
    loop::transform_exprs(graph, [&](const Expr& expr) { return sym::substitute(expr, *last, rest); });
  }
}

}  // namespace

LoweredRegion lower_region(const prim::Graph& graph, const Roles& roles, const std::vector<Id>& members,
                           const std::vector<Id>& stored) {
  return RegionLowering(graph, roles, members, stored).run();
}

std::vector<Expr> abstract_sizes(loop::Graph& graph) {
  std::vector<Expr> meanings;
  std::unordered_map<Expr, Expr, sym::ExprHash> variables;
  const sym::AtomRule rule = [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.uses_index()) return std::nullopt;
    const auto [entry, is_new] = variables.try_emplace(Expr(std::make_shared<const sym::Atom>(atom)));
    if (is_new) {
      entry->second = graph.create_size(format("s{}", meanings.size()), atom.range);
      meanings.push_back(entry->first);
    }
    return entry->second;
  };
  loop::transform_exprs(graph, [&](const Expr& expr) { return sym::rewrite(expr, rule); });
  abstract_long_sums(graph, meanings);
  for (loop::Axis& axis : graph.axes) axis.kind = loop::Axis::Kind::Original;
  return mapped(loop::drop_unused_variables(graph), [&](int position) { return meanings[position]; });
}

}  // namespace symfuse::fusion
