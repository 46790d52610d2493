// The windows of a block of positions cover a few places of the input, each of which is loaded once. One word of bits
// says which places lie inside the input; the others are read from a vector of the padding. So borders, and the last
// block, which may be short, need no code of their own.
#include "codegen/cpu/window_nest.h"

#include <map>
#include <set>
#include <utility>

#include "base/algorithm.h"
#include "codegen/cpu/node_emitter.h"
#include "codegen/cpu/reduction.h"
#include "loop/queries.h"

namespace symfuse::codegen::cpu {
namespace {

class WindowNest {
  using Value = llvm::Value;
  using AxisId = loop::AxisId;
  using NodeId = loop::NodeId;
  using Expr = sym::Expr;

 public:
  WindowNest(KernelScope& scope, const schedule::Stage& stage, const schedule::WindowBlock& block)
      : scope_(scope),
        f_(scope.f),
        graph_(scope.graph),
        stage_(stage),
        block_(block),
        position_(block.slide.position),
        tap_(block.writes_taps_out ? block.slide.tap : loop::kNoAxis),
        stride_(block.writes_taps_out ? block.slide.stride : 1),
        taps_(block.writes_taps_out ? graph_.axis(tap_).size.constant_term() : 1),
        loops_(filtered(stage.loops, [&](AxisId axis) { return axis != tap_; })),
        nodes_(scope, stage.vector_axis),
        width_(scope.target.float_lanes()),
        at_level_(loops_.size() + 1) {
    std::set<NodeId> all;
    for (const NodeId store : stage.stores) {
      for (const NodeId id : loop::cone_of(graph_, store)) all.insert(id);
    }
    for (const NodeId id : all) place(id);
    for (const AxisId axis : graph_[reduction_].reduced_axes()) {
      if (axis != tap_) first_reduced_ = std::min(first_reduced_, index_of(loops_, axis));
    }
  }

  /// Emits what belongs inside the first `level` loops.
  void emit_level(int level) {
    for (const NodeId node : at_level_[level]) nodes_.emit(node);
    const Reducer reducer(scope_, graph_[reduction_]);
    if (level == first_reduced_)
      sums_ = mapped(iota_range(0, block_.positions), [&](int) { return f_.variable(reducer.identity(width_)); });
    if (level == count_of(loops_)) {
      accumulate(reducer);
    } else if (loops_[level] == stage_.vector_axis) {
      emit_vector_loop(level);
    } else {
      const bool counts_blocks = loops_[level] == position_;
      Value* extent = scope_.extent(loops_[level]);
      f_.for_range(f_.integer(0), extent, counts_blocks ? block_.positions : 1, [&](Value* index) {
        if (counts_blocks) start_block(index, extent);
        enter(level, index);
      });
    }
    if (level == first_reduced_) finish(reducer);
  }

 private:
  /// What a node of the reduction's operand changes with inside a block.
  enum class Moves : uint8_t { Not, WithTap, WithPlace, Freely };

  bool uses(NodeId id, AxisId axis) const { return contains(scope_.varying[id], axis); }

  void place(NodeId id) {
    const loop::Node& node = graph_[id];
    if (node.is<loop::Reduce>() && !contains(node.reduced_axes(), position_)) reduction_ = id;
    if (node.is_array() || node.is<loop::Reduce, loop::Store>()) return;
    moves_[id] = classify(id);
    if (moves_[id] != Moves::Not) return;
    int level = 0;
    for (const AxisId axis : scope_.varying[id]) level = std::max(level, index_of(loops_, axis) + 1);
    at_level_[level].push_back(id);
  }

  Moves classify(NodeId id) const {
    if (!uses(id, position_)) return uses(id, tap_) ? Moves::WithTap : Moves::Not;
    const loop::Node& node = graph_[id];
    const auto keeps_pace = [&](loop::Edge input) {
      const auto known = moves_.find(input.node);
      return known != moves_.end() && (known->second == Moves::Not || known->second == Moves::WithPlace);
    };
    const bool slides = node.is<loop::Compute>() ? all_of(node.inputs, keeps_pace) : is_plain_access(node);
    return slides ? Moves::WithPlace : Moves::Freely;
  }

  /// How much the expression grows from one place to the next.
  std::optional<Expr> step_of(const Expr& expr) const {
    const auto by_position = sym::coefficient_of(expr, {sym::SymbolKind::Axis, position_});
    if (!by_position || by_position->uses(sym::SymbolKind::Axis)) return std::nullopt;
    return sym::exact_div(*by_position, stride_);
  }

  static const std::vector<Expr>& conditions_of(const loop::Node& node) {
    return node.is<loop::Load>() ? node.as<loop::Load>()->conditions : node.as<loop::Predicate>()->conditions;
  }

  bool tests_lanes(const Expr& condition) const { return condition.uses({sym::SymbolKind::Axis, stage_.vector_axis}); }

  /// Whether it is a Load or Predicate that is linear in the place, and whose lanes lie close together.
  bool is_plain_access(const loop::Node& node) const {
    const auto* load = node.as<loop::Load>();
    if (!node.is<loop::Load, loop::Predicate>() || node.inputs.size() > (load != nullptr ? 1 : 0) ||
        (tap_ != loop::kNoAxis && !loop::follows(node, block_.slide))) {
      return false;
    }
    const int64_t lane_stride = load != nullptr ? nodes_.lane_stride(load->offset, {}).value_or(0) : 1;
    return lane_stride >= 1 && lane_stride <= schedule::kMostShuffledStride &&
           (load == nullptr || step_of(load->offset)) && all_of(conditions_of(node), [&](const Expr& condition) {
             const auto step = step_of(condition);
             return step && (tests_lanes(condition) ? *step == 0 : step->is_constant());
           });
  }

  void bind(AxisId axis, Value* value) { scope_.bind(axis, value, index_of(stage_.loops, axis) + 1); }

  void enter(int level, Value* index) {
    bind(loops_[level], index);
    emit_level(level + 1);
  }

  Value* places_below(Value* end) { return f_.CreateNot(f_.CreateShl(f_.integer(-1), end)); }

  void start_block(Value* first, Value* extent) {
    first_ = first;
    count_ = f_.smaller(f_.CreateSub(extent, first), f_.integer(block_.positions));
    const int64_t beyond = (taps_ - 1) * block_.slide.dilation + 1 - stride_;
    wanted_places_ = places_below(f_.CreateAdd(f_.CreateMul(count_, f_.integer(stride_)), f_.integer(beyond)));
  }

  void emit_vector_loop(int level) {
    const auto enter_lanes = [&](Value* index, Value* mask) {
      nodes_.set_lanes({width_, mask});
      enter(level, index);
      nodes_.set_lanes({});
    };
    const auto fixed = graph_.axis(stage_.vector_axis).size.constant();
    Value* length = scope_.extent(stage_.vector_axis);
    const bool has_masks_anyway = any_of(moves_, [&](const auto& entry) {
      const loop::Node& node = graph_[entry.first];
      return node.is<loop::Load>() && element_size(node.dtype) >= 4 &&
             any_of(conditions_of(node), [&](const Expr& condition) { return tests_lanes(condition); });
    });
    const bool has_tail = !fixed || *fixed % width_ != 0;
    Value* whole = has_tail && (scope_.target.has_cheap_masks || has_masks_anyway)
                       ? f_.integer(0)
                       : f_.CreateAnd(length, f_.integer(-width_));
    f_.for_range(f_.integer(0), whole, width_, [&](Value* index) { enter_lanes(index, nullptr); });
    f_.for_range(whole, length, width_,
                 [&](Value* index) { enter_lanes(index, f_.first_lanes(f_.CreateSub(length, index), width_)); });
  }

  /// What all places of a Load or Predicate have in common.
  struct Access {
    Value* places;             // a bit for each that is wanted and inside
    Value* lanes;              // those that are inside, or null for all
    Value* address = nullptr;  // of the place that was loaded last
    int64_t place = 0;
    Value* step = nullptr;
  };

  Access& access_of(NodeId id) {
    if (const auto known = accesses_.find(id); known != accesses_.end()) return known->second;
    bind(position_, first_);
    if (tap_ != loop::kNoAxis) bind(tap_, f_.integer(0));
    const auto& conditions = conditions_of(graph_[id]);
    const auto by_lane = filtered(conditions, [&](const Expr& condition) { return tests_lanes(condition); });
    Access access{wanted_places_, nodes_.all_hold(by_lane, {})};
    Value* holds_throughout = f_.getTrue();
    for (const Expr& condition : conditions) {
      if (contains(by_lane, condition)) continue;
      const int64_t step = step_of(condition).value_or(0).constant_term();
      if (step == 0) {
        holds_throughout = f_.CreateAnd(holds_throughout, nodes_.all_hold({condition}, {}));
        continue;
      }
      const Expr at_first = sym::substitute(condition, {sym::SymbolKind::Axis, tap_}, 0);
      const Expr turn = step > 0 ? sym::ceil_div(-at_first, step) : sym::floor_div(at_first, -step) + 1;
      Value* before = places_below(scope_.evaluate(sym::clamp(turn, 0, schedule::WindowBlock::kMostPlaces)));
      access.places = f_.CreateAnd(access.places, step > 0 ? f_.CreateNot(before) : before);
    }
    access.places = f_.CreateSelect(holds_throughout, access.places, f_.integer(0));
    if (const auto* load = graph_[id].as<loop::Load>()) {
      access.address = scope_.address(graph_[graph_[id].inputs[0]], scope_.evaluate(load->offset));
      access.step = scope_.evaluate(step_of(load->offset).value_or(0));
    }
    return accesses_[id] = access;
  }

  Value* has_place(const Access& access, int64_t place) {
    return f_.CreateIsNotNull(f_.CreateAnd(access.places, f_.integer(int64_t{1} << place)));
  }

  /// `fill` is a scalar in the form that the elements have in memory.
  Value* load_place(NodeId id, int64_t place, Value* fill) {
    Access& access = access_of(id);
    const int64_t lane_stride = nodes_.lane_stride(graph_[id].as<loop::Load>()->offset, {}).value_or(1);
    // From place to place, so that a step which is no constant takes one register.
    Value* distance = f_.CreateMul(access.step, f_.integer(place - std::exchange(access.place, place)));
    Value* inside = access.address = f_.CreateGEP(fill->getType(), access.address, distance);
    Value* padding = nodes_.memory_holding(fill, width_ * static_cast<int>(lane_stride));
    Value* loaded = nodes_.load_spaced(fill->getType(), f_.CreateSelect(has_place(access, place), inside, padding),
                                       lane_stride, nodes_.both(access.lanes, nodes_.lanes().mask));
    return access.lanes == nullptr ? loaded : f_.CreateSelect(access.lanes, loaded, f_.spread(fill, width_));
  }

  Value* value_at_place(NodeId id, int64_t place) {
    const loop::Node& node = graph_[id];
    if (node.is<loop::Load>()) {
      Value* zero = llvm::Constant::getNullValue(scope_.memory_type(node.dtype));
      return nodes_.from_memory(load_place(id, place, zero), node.dtype);
    }
    if (node.is<loop::Predicate>()) return nodes_.both(access_of(id).lanes, has_place(access_of(id), place));
    const bool pads =
        loop::is_padded_load(graph_, node) && node.dtype != DType::Bool && scope_.varying[node.inputs[2].node].empty();
    return pads ? load_place(node.inputs[1].node, place, nodes_[node.inputs[2]]) : nullptr;
  }

  /// A node of the operand, for one position of the block and one tap.
  Value* value_at(NodeId id, int position, int64_t tap) {
    const Moves moves = moves_.at(id);
    if (moves == Moves::Not) return nodes_[{id, 0}];
    const int64_t place = position * stride_ + tap * block_.slide.dilation;
    const int64_t free_key = (uses(id, tap_) ? tap : 0) * block_.positions + position;
    Value*& value = values_[{id, moves == Moves::WithPlace ? place : moves == Moves::WithTap ? tap : free_key}];
    if (value == nullptr && moves == Moves::WithPlace) value = value_at_place(id, place);
    if (value != nullptr) return value;
    const auto inputs = filtered(graph_[id].inputs, [&](loop::Edge input) { return !graph_[input].is_array(); });
    const auto operands = mapped(inputs, [&](loop::Edge input) { return value_at(input.node, position, tap); });
    if (graph_[id].is<loop::Compute>()) return value = nodes_.compute(id, operands);
    for (size_t k = 0; k < inputs.size(); ++k) nodes_.set(inputs[k].node, operands[k]);
    // Past the end, the last position stands in.
    bind(position_, f_.CreateAdd(first_, f_.smaller(f_.integer(position), f_.CreateSub(count_, f_.integer(1)))));
    if (tap_ != loop::kNoAxis) bind(tap_, f_.integer(tap));
    nodes_.emit(id);
    return value = nodes_[{id, 0}];
  }

  /// Place by place, so that each is in a register only briefly.
  void accumulate(const Reducer& reducer) {
    values_.clear();
    accesses_.clear();
    std::multimap<int64_t, std::pair<int, int64_t>> by_place;
    for (int position = 0; position < block_.positions; ++position) {
      for (int64_t tap = 0; tap < taps_; ++tap)
        by_place.emplace(position * stride_ + tap * block_.slide.dilation, std::pair(position, tap));
    }
    Value* mask = nodes_.is_vector(reduction_) ? nullptr : nodes_.lanes().mask;
    for (const auto& entry : by_place) {
      const int position = entry.second.first;
      Value* before = f_.get(sums_[position]);
      Value* after = reducer.accumulate(before, [&](loop::Edge edge) {
        return f_.spread(value_at(edge.node, position, entry.second.second), width_);
      });
      f_.CreateStore(mask == nullptr ? after : f_.CreateSelect(mask, after, before), sums_[position]);
    }
  }

  /// The loads of a block lie in many short runs, which the hardware's prefetcher does not follow. So each result
  /// fetches what is new to the same position of the next block.
  void prefetch_next_block(Value* position) {
    const auto& reduced = graph_[reduction_].reduced_axes();
    if (reduced.size() > 2 || !nodes_.is_vector(reduction_)) return;
    scope_.bind(position_, f_.CreateAdd(position, f_.integer(block_.positions)), count_of(stage_.loops));
    const int64_t stride = std::min<int64_t>(block_.slide.stride, 2);
    for (const auto& [id, moves] : moves_) {
      const auto* load = graph_[id].as<loop::Load>();
      if (load == nullptr || moves != Moves::WithPlace || !uses(id, block_.slide.tap)) continue;
      const bool has_spaced_lanes = nodes_.lane_stride(load->offset, {}) != 1;
      for (int64_t line = 0; line < stride * (reduced.size() > 1 ? stride : 1); ++line) {
        Expr offset = load->offset;
        for (const AxisId axis : reduced) {
          const int64_t back = axis == block_.slide.tap ? line % stride : has_spaced_lanes ? 0 : line / stride;
          offset = sym::substitute(offset, {sym::SymbolKind::Axis, axis}, graph_.axis(axis).size - 1 - back);
        }
        if (has_spaced_lanes) offset += line / stride * width_;
        f_.prefetch(scope_.address(graph_[graph_[id].inputs[0]], scope_.evaluate(offset)), 2);
      }
    }
    for (const NodeId store : stage_.stores) {
      const loop::Node& array = scope_.target_of(store);
      if (!array.is<loop::Output>() || !uses(store, position_)) continue;
      f_.prefetch(scope_.address(array, scope_.evaluate(graph_[store].as<loop::Store>()->offset)), 2);
    }
    scope_.bind(position_, position, count_of(stage_.loops));
  }

  /// The sums pass through memory, so that one copy of the epilogue serves them all.
  void finish(const Reducer& reducer) {
    llvm::Type* vector = sums_.front()->getAllocatedType();
    llvm::AllocaInst* results = f_.slot(llvm::ArrayType::get(vector, sums_.size()));
    for (size_t k = 0; k < sums_.size(); ++k)
      f_.CreateStore(f_.get(sums_[k]), f_.CreateConstGEP1_64(vector, results, k));
    // The store of a sum over the block, if there is one, comes last.
    const loop::Node& last = graph_[graph_[stage_.stores.back()].inputs[0]];
    llvm::AllocaInst* total =
        contains(last.reduced_axes(), position_) ? f_.variable(Reducer(scope_, last).identity(width_)) : nullptr;
    f_.for_range(f_.integer(0), count_, 1, [&](Value* position) {
      scope_.bind(position_, f_.CreateAdd(first_, position), count_of(stage_.loops));
      Value* sum = f_.CreateLoad(vector, f_.CreateGEP(vector, results, position));
      nodes_.set(reduction_, nodes_.is_vector(reduction_) ? sum : reducer.fold(sum));
      prefetch_next_block(f_.CreateAdd(first_, position));
      std::set<NodeId> done{reduction_};
      for (const NodeId store : stage_.stores) {
        for (const NodeId id : loop::cone_of(graph_, store, [&](NodeId node) { return node == reduction_; })) {
          if (moves_.contains(id) && moves_.at(id) != Moves::Not && done.insert(id).second) nodes_.emit(id);
        }
        if (total != nullptr && store == stage_.stores.back()) {
          f_.CreateStore(Reducer(scope_, last).combine(f_.get(total), nodes_[last.inputs[0]]), total);
        } else {
          nodes_.store(store, nodes_[graph_[store].inputs[0]]);
        }
      }
    });
    if (total != nullptr) nodes_.store(stage_.stores.back(), f_.get(total));
  }

  KernelScope& scope_;
  FunctionBuilder& f_;
  const loop::Graph& graph_;
  const schedule::Stage& stage_;
  const schedule::WindowBlock& block_;
  AxisId position_;
  AxisId tap_;      // none if it stays a loop, and then each position is a place
  int64_t stride_;  // in places
  int64_t taps_;
  std::vector<AxisId> loops_;
  NodeEmitter nodes_;
  int width_;
  std::vector<std::vector<NodeId>> at_level_;
  std::map<NodeId, Moves> moves_;
  NodeId reduction_ = 0;
  int first_reduced_ = count_of(loops_);

  Value* first_ = nullptr;  // position of the block
  Value* count_ = nullptr;
  Value* wanted_places_ = nullptr;
  std::vector<llvm::AllocaInst*> sums_;
  std::map<NodeId, Access> accesses_;
  std::map<std::pair<NodeId, int64_t>, Value*> values_;
};

}  // namespace

void emit_window_nest(KernelScope& scope, const schedule::Stage& stage) {
  if (stage.window) WindowNest(scope, stage, *stage.window).emit_level(0);
}

}  // namespace symfuse::codegen::cpu
