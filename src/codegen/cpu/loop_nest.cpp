#include "codegen/cpu/loop_nest.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/algorithm.h"
#include "codegen/cpu/node_emitter.h"
#include "codegen/cpu/reduction.h"
#include "loop/queries.h"
#include "schedule/store_parts.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
using loop::AxisId;
using loop::Node;
using loop::NodeId;

/// A fixed loop of up to this many vectors is written out if that turns its conditions into constants.
constexpr int64_t kMostUnrolledVectors = 16;

bool tests_axis(const Node& node, AxisId axis) {
  const auto uses_axis = [&](const sym::Expr& condition) { return condition.uses({sym::SymbolKind::Axis, axis}); };
  if (const auto* load = node.as<loop::Load>()) return any_of(load->conditions, uses_axis);
  return node.is<loop::Predicate>() && any_of(node.as<loop::Predicate>()->conditions, uses_axis);
}

class LoopNest {
 public:
  LoopNest(KernelScope& scope, const schedule::Stage& stage)
      : scope_(scope),
        f_(scope.f),
        graph_(scope.graph),
        stage_(stage),
        loops_(stage.loops),
        nodes_(scope, stage.vector_axis),
        width_(scope.target.float_lanes()),
        at_level_(loops_.size() + 1) {
    std::set<NodeId> all;
    for (const NodeId store : stage.stores) {
      for (const NodeId node : loop::cone_of(graph_, store)) all.insert(node);
      const Node& value = graph_[graph_[store].inputs[0]];
      (value.is<loop::Reduce>() ? totals_ : stores_).push_back(store);
      for (const AxisId axis : value.reduced_axes()) first_reduced_ = std::min(first_reduced_, index_of(loops_, axis));
    }
    for (const NodeId id : all) {
      const Node& node = graph_[id];
      if (node.is_array() || node.is<loop::Store, loop::Reduce>()) continue;
      int level = 0;
      for (const AxisId axis : scope.varying[id]) level = std::max(level, index_of(loops_, axis) + 1);
      at_level_[level].push_back(id);
      has_lane_conditions_ = has_lane_conditions_ || tests_axis(node, stage.vector_axis);
    }
    if (stage.vector_axis != loop::kNoAxis) fixed_length_ = graph_.axis(stage.vector_axis).size.constant();
    interleavings_ = filtered(schedule::find_interleavings(graph_), [&](const schedule::Interleaving& each) {
      return each.axis == stage.vector_axis && all_of(each.stores, [&](NodeId id) { return contains(stores_, id); });
    });
    for (const auto& each : interleavings_)
      std::erase_if(stores_, [&](NodeId id) { return contains(each.stores, id); });
    unroll_ = stage.unroll;
    if (fixed_length_) {
      unroll_ =
          is_written_out()
              ? 1
              : static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(*fixed_length_ / width_, 1, unroll_)));
    }
  }

  /// Emits what belongs inside the first `level` loops.
  void emit_level(int level) {
    for (const NodeId node : at_level_[level]) nodes_.emit(node);
    if (level == first_reduced_) begin_reductions();
    if (level == count_of(loops_)) {
      for (const schedule::Prefetch& input : stage_.prefetches) prefetch(input);
      for (const NodeId total : totals_) accumulate(total);
      for (const NodeId store : stores_) nodes_.store(store, nodes_[graph_[store].inputs[0]]);
      for (const auto& each : interleavings_) nodes_.store_interleaved(each.stores);
    } else if (loops_[level] == stage_.vector_axis) {
      stage_.reduction_block > 0 ? emit_blocks(level) : emit_vector_loop(level);
    } else {
      emit_scalar_loop(level);
    }
    if (level == first_reduced_) finish_reductions();
  }

 private:
  bool is_written_out() const {
    return has_lane_conditions_ && fixed_length_ && *fixed_length_ <= kMostUnrolledVectors * width_;
  }

  void prefetch(const schedule::Prefetch& input) {
    Value* start = scope_.address(input.array, scope_.evaluate(input.offset));
    const size_t bytes = nodes_.lanes().count * element_size(input.array.dtype);
    for (size_t line = 0; line < bytes; line += kCacheLine) f_.prefetch(f_.field_address(start, line), 2);
  }

  void enter(int level, Value* index) {
    scope_.bind(loops_[level], index, level + 1);
    emit_level(level + 1);
  }

  void emit_scalar_loop(int level) {
    Value* begin = f_.integer(0);
    Value* end = scope_.extent(loops_[level]);
    if (block_start_ != nullptr && level == first_reduced_) {
      begin = block_start_;
      end = f_.smaller(end, f_.CreateAdd(begin, f_.integer(stage_.reduction_block)));
    }
    f_.for_range(begin, end, 1, [&](Value* index) { enter(level, index); });
  }

  /// At least one block runs, so that an empty reduction still leaves its identity.
  void emit_blocks(int level) {
    Value* steps = f_.larger(scope_.extent(loops_[first_reduced_]), f_.integer(1));
    f_.for_range(f_.integer(0), steps, stage_.reduction_block, [&](Value* start) {
      block_start_ = start;
      emit_vector_loop(level);
    });
  }

  void emit_body(int level, Value* index, Lanes lanes) {
    nodes_.set_lanes(lanes);
    enter(level, index);
    nodes_.set_lanes({});
  }

  /// Whole vectors from `begin` on, `count` lanes at a time; returns where they end.
  Value* emit_whole_vectors(int level, Value* begin, Value* end, int count) {
    Value* last = f_.CreateAdd(begin, f_.CreateAnd(f_.CreateSub(end, begin), f_.integer(-count)));
    f_.for_range(begin, last, count, [&](Value* index) { emit_body(level, index, {count}); });
    return last;
  }

  void emit_masked_vectors(int level, Value* begin, Value* end) {
    f_.for_range(begin, end, width_, [&](Value* index) {
      emit_body(level, index, {width_, f_.first_lanes(f_.CreateSub(end, index), width_)});
    });
  }

  /// How many elements come before the first whole vector of a streamed output; null if nothing is streamed.
  Value* streaming_head(int level, Value* length) {
    if (level + 1 != count_of(loops_) ||
        (fixed_length_ && (*fixed_length_ % width_ == 0 || *fixed_length_ < 16LL * width_)))
      return nullptr;
    scope_.bind(loops_[level], f_.integer(0), level + 1);
    for (const NodeId store : stores_) {
      Value* address = nodes_.streamable_address(store);
      if (address == nullptr) continue;
      Value* gap =
          f_.CreateAnd(f_.CreateNeg(f_.CreatePtrToInt(address, f_.getInt64Ty())), scope_.target.vector_bytes - 1);
      Value* head = f_.CreateUDiv(gap, f_.integer(static_cast<int64_t>(element_size(graph_[store].dtype))));
      // The partial line at the end goes through the cache, and would hold up the stores behind it.
      f_.prefetch(f_.CreateGEP(scope_.memory_type(graph_[store].dtype), address, length), 1);
      Value* worthwhile = f_.CreateAnd(scope_.streams(), f_.CreateICmpSGT(length, f_.integer(8LL * width_)));
      return f_.CreateSelect(worthwhile, head, f_.integer(0));
    }
    return nullptr;
  }

  /// The lanes of each unmasked copy of the body. A fixed length is used up in halves.
  std::vector<int> body_lengths(bool streams) const {
    std::vector lengths{unroll_ * width_};
    for (int vectors = unroll_ / 2; vectors >= 1; vectors /= 2) {
      const bool needed = fixed_length_ && !streams ? (*fixed_length_ / width_ & vectors) != 0
                                                    : vectors == 1 && (streams || !scope_.target.has_cheap_masks);
      if (needed) lengths.push_back(vectors * width_);
    }
    return lengths;
  }

  /// Whether the length is fixed, and each row has enough work to hide a few tests of it.
  bool suits_halves() const {
    if (!fixed_length_ || index_of(loops_, stage_.vector_axis) >= first_reduced_) return false;
    if (!scope_.target.has_cheap_masks && *fixed_length_ % width_ != 0) return false;
    return unroll_ == stage_.unroll || loop::has_node<loop::Reduce>(graph_);
  }

  /// The same code for all fixed lengths, so that kernels can share it. What none of them needs is dropped later.
  void emit_halves(int level, Value* fixed) {
    Value* length = f_.CreateFreeze(fixed);
    emit_whole_vectors(level, f_.integer(0), length, stage_.unroll * width_);
    for (int count = stage_.unroll / 2 * width_; count >= width_; count /= 2) {
      f_.when(f_.CreateIsNotNull(f_.CreateAnd(length, count)),
              [&] { emit_body(level, f_.CreateAnd(length, -2LL * count), {count}); });
    }
    if (!scope_.target.has_cheap_masks) return;
    Value* rest = f_.CreateAnd(length, width_ - 1);
    f_.when(f_.CreateIsNotNull(rest),
            [&] { emit_body(level, f_.CreateSub(length, rest), {width_, f_.first_lanes(rest, width_)}); });
  }

  void emit_vector_loop(int level) {
    Value* length = scope_.extent(loops_[level]);
    if (is_written_out()) {
      for (int64_t start = 0; start < fixed_length_; start += width_) {
        emit_body(
            level, f_.integer(start),
            {width_, start + width_ > fixed_length_ ? f_.first_lanes(f_.CreateSub(length, f_.integer(start)), width_)
                                                    : nullptr});
      }
      return;
    }
    // One copy of a long body is much quicker to compile than two.
    const bool is_long =
        count_of(stores_) >= schedule::kManyStores && stage_.unroll == 1 && scope_.streams() == nullptr;
    if ((is_long || stage_.is_brief) && scope_.target.has_cheap_masks)
      return emit_masked_vectors(level, f_.integer(0), length);
    Value* head = streaming_head(level, length);
    const auto emit_middle = [&](Value* begin) {
      for (const int count : body_lengths(head != nullptr)) begin = emit_whole_vectors(level, begin, length, count);
      return begin;
    };
    if (head == nullptr && suits_halves()) return emit_halves(level, length);
    if (head == nullptr) {
      emit_masked_vectors(level, emit_middle(f_.integer(0)), length);
      return;
    }
    // One copy of the masked body serves the head and then the tail.
    llvm::AllocaInst* begin = f_.variable(f_.integer(0));
    llvm::AllocaInst* end = f_.variable(head);
    f_.repeat([&] {
      Value* reached = f_.get(end);
      emit_masked_vectors(level, f_.get(begin), reached);
      Value* unfinished = f_.CreateICmpSLT(reached, length);
      f_.when(unfinished, [&] { f_.CreateStore(emit_middle(reached), begin); });
      f_.CreateStore(length, end);
      return unfinished;
    });
  }

  Reducer reducer_of(NodeId total) const { return {scope_, graph_[graph_[total].inputs[0]]}; }

  void begin_reductions() {
    // Where the vector loop is inside the reduction, each length of its body has sums of its own.
    std::set<int> lengths{nodes_.lanes().count};
    if (index_of(loops_, stage_.vector_axis) >= first_reduced_) {
      const auto whole = body_lengths(false);
      lengths = {whole.begin(), whole.end()};
      if (!fixed_length_ || *fixed_length_ % width_ != 0) lengths.insert(width_);
    }
    sums_.clear();
    for (const NodeId total : totals_) {
      for (const int length : lengths) sums_[total][length] = f_.variable(reducer_of(total).identity(length));
    }
  }

  void accumulate(NodeId total) {
    const Lanes lanes = nodes_.lanes();
    llvm::AllocaInst* sum = sums_.at(total).at(lanes.count);
    Value* before = f_.get(sum);
    Value* after = reducer_of(total).accumulate(before, [&](loop::Edge edge) {
      return lanes.count == 0 ? nodes_[edge] : f_.spread(nodes_[edge], lanes.count);
    });
    f_.CreateStore(
        lanes.mask != nullptr && !nodes_.is_vector(total) ? f_.CreateSelect(lanes.mask, after, before) : after, sum);
  }

  void finish_reductions() {
    const bool across_lanes = index_of(loops_, stage_.vector_axis) >= first_reduced_;
    for (const NodeId total : totals_) {
      const Reducer reducer = reducer_of(total);
      Value* result = nullptr;
      for (const auto& [length, sum] : sums_.at(total)) {
        Value* part = across_lanes ? reducer.fold_to(f_.get(sum), width_) : f_.get(sum);
        result = result == nullptr ? part : reducer.combine(result, part);
      }
      if (across_lanes) result = reducer.fold(result);
      if (block_start_ != nullptr) {
        result =
            f_.CreateSelect(f_.CreateIsNull(block_start_), result, reducer.combine(nodes_.stored_value(total), result));
      }
      nodes_.store(total, result);
    }
  }

  KernelScope& scope_;
  FunctionBuilder& f_;
  const loop::Graph& graph_;
  const schedule::Stage& stage_;
  const std::vector<AxisId>& loops_;
  NodeEmitter nodes_;
  int width_;
  int unroll_ = 1;
  std::optional<int64_t> fixed_length_;
  bool has_lane_conditions_ = false;
  std::vector<std::vector<NodeId>> at_level_;
  std::vector<NodeId> stores_;  // of elements
  std::vector<NodeId> totals_;  // stores of reductions
  std::vector<schedule::Interleaving> interleavings_;
  int first_reduced_ = INT32_MAX;
  Value* block_start_ = nullptr;
  std::map<NodeId, std::map<int, llvm::AllocaInst*>> sums_;  // by store and number of lanes
};

}  // namespace

void emit_loop_nest(KernelScope& scope, const schedule::Stage& stage) { LoopNest(scope, stage).emit_level(0); }

}  // namespace symfuse::codegen::cpu
