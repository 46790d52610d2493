#include "codegen/cpu/node_emitter.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>
#include <cstddef>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/cpu/conversion.h"
#include "codegen/cpu/elementwise.h"
#include "loop/queries.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
using loop::Node;
using loop::NodeId;
using sym::Expr;

constexpr int64_t kMostNarrowStride = 1 << 20;

bool is_vector_value(const Value* value) { return value->getType()->isVectorTy(); }

/// Whether the node reads from scratch an index that an earlier stage has given this check.
bool has_passed(const loop::Graph& graph, const Node& node, const loop::Index& check) {
  const auto* scratch = node.is<loop::Load>() ? graph[node.inputs[0]].as<loop::Workspace>() : nullptr;
  return scratch != nullptr && any_of(graph.nodes, [&](const Node& array) {
           return array.is<loop::Workspace>() && array.as<loop::Workspace>()->buffer == scratch->buffer &&
                  !array.inputs.empty() && graph[graph[array.inputs[0]].inputs[0]].operation == loop::Operation(check);
         });
}

/// With plain loads. They keep up with a gather instruction in the first cache, and unlike AMD's they let the
/// hardware's prefetcher follow them.
Value* load_each(FunctionBuilder& f, llvm::Type* element, Value* array, Value* offsets) {
  Value* lanes = llvm::PoisonValue::get(offsets->getType()->getWithNewType(element));
  for (unsigned lane = 0; lane < llvm::cast<llvm::FixedVectorType>(lanes->getType())->getNumElements(); ++lane)
    lanes = f.CreateInsertElement(
        lanes, f.load_lanes(element, f.CreateGEP(element, array, f.CreateExtractElement(offsets, lane))), lane);
  return lanes;
}

/// How much the expression can grow when the axis moves on by one, as far as sums, extremes and remainders tell.
sym::Range step_range(const Expr& expr, sym::Symbol axis) {
  sym::Range total{0, 0};
  for (const sym::Term& term : expr.terms()) {
    if (!any_of(term.factors, [&](const sym::AtomPtr& factor) { return factor->uses(axis); })) continue;
    if (term.factors.size() > 1) return {};
    const sym::Atom& atom = *term.factors[0];
    sym::Range step;
    if (atom.kind == sym::AtomKind::Symbol && atom.symbol == axis) {
      step = {1, 1};
    } else if (atom.kind == sym::AtomKind::Min || atom.kind == sym::AtomKind::Max) {
      step = step_range(atom.operands[0], axis);
      for (const Expr& operand : std::span(atom.operands).subspan(1)) {
        const sym::Range other = step_range(operand, axis);
        step = {std::min(step.low, other.low), std::max(step.high, other.high)};
      }
    } else if (atom.kind == sym::AtomKind::Mod && !atom.operands[1].uses(axis) && atom.operands[1].range().low >= 0) {
      const sym::Range dividend = step_range(atom.operands[0], axis);
      if (dividend.low >= 0) step.high = dividend.high;
    }
    total = total + step * sym::Range{term.coefficient, term.coefficient};
  }
  return total;
}

}  // namespace

bool NodeEmitter::is_vector(NodeId id) const { return contains(scope_.varying[id], vector_axis_); }

std::vector<Value*> NodeEmitter::indirect_values(const Node& node, size_t first) const {
  return mapped(std::span(node.inputs).subspan(first), [&](loop::Edge input) { return (*this)[input]; });
}

std::optional<int64_t> NodeEmitter::lane_stride(const Expr& expr, llvm::ArrayRef<Value*> indirect) const {
  if (any_of(expr.symbols(sym::SymbolKind::Indirect), [&](int k) { return is_vector_value(indirect[k]); }))
    return std::nullopt;
  const auto stride = sym::coefficient_of(expr, {sym::SymbolKind::Axis, vector_axis_});
  return stride ? stride->constant() : std::nullopt;
}

Value* NodeEmitter::both(Value* a, Value* b) {
  if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
  if (is_vector_value(a) == is_vector_value(b)) return f_.CreateAnd(a, b);
  return f_.CreateAnd(f_.spread(a, lanes_.count), f_.spread(b, lanes_.count));
}

Value* NodeEmitter::all_hold(const std::vector<Expr>& conditions, llvm::ArrayRef<Value*> indirect) {
  Value* uniform = nullptr;
  Value* by_lane = nullptr;
  for (const Expr& condition : conditions) {
    const auto stride = lane_stride(condition, indirect);
    if (stride == 0) {
      uniform = both(uniform, f_.CreateIsNotNeg(scope_.evaluate(condition, indirect)));
    } else if (stride && std::abs(*stride) < kMostNarrowStride) {
      // Far from zero all lanes agree, so 32 bits are enough.
      constexpr int64_t kFar = int64_t{1} << 30;
      Value* first = f_.larger(f_.smaller(scope_.evaluate(condition, indirect), f_.integer(kFar)), f_.integer(-kFar));
      Value* lanes = f_.spread(f_.CreateTrunc(first, f_.getInt32Ty()), lanes_.count);
      by_lane = both(by_lane, f_.CreateICmpSGE(lanes, f_.lane_numbers(f_.getInt32Ty(), lanes_.count, -*stride)));
    } else {
      by_lane =
          both(by_lane, f_.CreateIsNotNeg(scope_.evaluate_lanes(condition, vector_axis_, lanes_.count, indirect)));
    }
  }
  return both(uniform, by_lane);
}

Value* NodeEmitter::from_memory(Value* value, DType dtype) {
  return dtype == DType::Bool ? f_.CreateIsNotNull(value) : value;
}

Value* NodeEmitter::to_memory(Value* value, DType dtype) {
  return dtype == DType::Bool ? f_.CreateZExt(value, value->getType()->getWithNewType(f_.getInt8Ty())) : value;
}

Value* NodeEmitter::lane_addresses(const Node& array, const Expr& offset, llvm::ArrayRef<Value*> indirect) {
  const auto stride = lane_stride(offset, indirect);
  if (!stride || std::abs(*stride) >= kMostNarrowStride) {
    return scope_.address(array, scope_.evaluate_lanes(offset, vector_axis_, lanes_.count, indirect));
  }
  return f_.CreateGEP(scope_.memory_type(array.dtype), scope_.address(array, scope_.evaluate(offset, indirect)),
                      f_.lane_numbers(f_.getInt32Ty(), lanes_.count, *stride));
}

/// The lanes at every stride-th place of a longer vector, with zeros between them.
Value* NodeEmitter::spaced(Value* vector, int64_t stride) {
  const int lanes = lanes_.count;
  const auto places = mapped(iota_range(0, lanes * static_cast<int>(std::bit_ceil<uint64_t>(stride))), [&](int k) {
    return k % stride == 0 && k / stride < lanes ? static_cast<int>(k / stride) : lanes;
  });
  return f_.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), places);
}

bool NodeEmitter::goes_by_lane(llvm::Type* element, Value* mask) const {
  return mask != nullptr && !llvm::isa<llvm::Constant>(mask) && !scope_.target.has_cheap_masks &&
         element->getScalarSizeInBits() < 32;
}

void NodeEmitter::copy_lanes(llvm::Type* element, Value* from, Value* to, Value* mask) {
  llvm::AllocaInst* left = f_.variable(f_.CreateBitCast(mask, f_.getIntNTy(lanes_.count)));
  f_.when(f_.CreateIsNotNull(f_.get(left)), [&] {
    f_.repeat([&] {
      Value* bits = f_.get(left);
      Value* lane =
          f_.CreateZExtOrTrunc(f_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, f_.getTrue()), f_.getInt64Ty());
      f_.store_lanes(f_.load_lanes(element, f_.CreateGEP(element, from, lane)), f_.CreateGEP(element, to, lane));
      f_.CreateStore(f_.CreateAnd(bits, f_.CreateSub(bits, llvm::ConstantInt::get(bits->getType(), 1))), left);
      return f_.CreateIsNotNull(f_.get(left));
    });
  });
}

Value* NodeEmitter::load_spaced(llvm::Type* element, Value* address, int64_t stride, Value* mask) {
  const int lanes = lanes_.count;
  llvm::Type* vector = llvm::FixedVectorType::get(element, lanes);
  if (stride == 1 && goes_by_lane(element, mask)) {
    llvm::AllocaInst* value = f_.slot(vector);
    const auto by_lane = [&] {
      f_.CreateStore(llvm::Constant::getNullValue(vector), value);
      copy_lanes(element, address, value, mask);
    };
    const auto whole = [&] { f_.CreateStore(f_.load_lanes(vector, address), value); };
    mask == lanes_.mask ? by_lane() : f_.when(f_.CreateAndReduce(mask), whole, by_lane);
    return f_.get(value);
  }
  if (stride == 1) return f_.load_lanes(vector, address, mask);
  if (stride == -1) {
    return f_.CreateVectorReverse(f_.load_lanes(vector, f_.CreateGEP(element, address, f_.integer(1 - lanes)),
                                                mask == nullptr ? nullptr : f_.CreateVectorReverse(mask)));
  }
  if (mask == nullptr) mask = f_.spread(f_.getTrue(), lanes);
  const bool has_masked_loads =
      scope_.target.has_cheap_masks || (scope_.target.vector_bytes >= 32 && element->getScalarSizeInBits() >= 32);
  if (stride < 2 || stride > schedule::kMostShuffledStride || !has_masked_loads) {
    return f_.CreateMaskedGather(vector,
                                 f_.CreateGEP(element, address, f_.lane_numbers(f_.getInt32Ty(), lanes, stride)),
                                 llvm::Align(1), mask, llvm::Constant::getNullValue(vector));
  }
  Value* spaced_mask = spaced(mask, stride);
  Value* all = f_.load_lanes(spaced_mask->getType()->getWithNewType(element), address, spaced_mask);
  return f_.CreateShuffleVector(all, mapped(iota_range(0, lanes), [&](int k) { return static_cast<int>(k * stride); }));
}

Value* NodeEmitter::load_vector(const Node& array, const Expr& offset, llvm::ArrayRef<Value*> indirect, Value* mask) {
  const int lanes = lanes_.count;
  llvm::Type* element = scope_.memory_type(array.dtype);
  llvm::Type* vector = llvm::FixedVectorType::get(element, lanes);
  // Vectors start at multiples of their length inside a panel of packed weights, so each lies in one piece.
  const bool in_panel = array.is<loop::Data>() && array.as<loop::Data>()->constant && !lane_stride(offset, indirect);
  const int64_t stride = in_panel ? 1 : lane_stride(offset, indirect).value_or(INT64_MAX);
  if (std::abs(stride) < kMostNarrowStride)
    return load_spaced(element, scope_.address(array, scope_.evaluate(offset, indirect)), stride, mask);
  if (mask == nullptr && any_of(indirect, is_vector_value)) {
    return load_each(f_, element, scope_.address(array, f_.integer(0)),
                     scope_.evaluate_lanes(offset, vector_axis_, lanes, indirect));
  }
  const auto gather = [&] {
    return f_.CreateMaskedGather(vector, lane_addresses(array, offset, indirect), llvm::Align(1), mask,
                                 llvm::Constant::getNullValue(vector));
  };
  const sym::Symbol axis{sym::SymbolKind::Axis, vector_axis_};
  if (any_of(indirect, is_vector_value) || step_range(offset, axis).high != 1) return gather();
  // No step is longer than 1, as in a pad that reflects. So where the ends are far enough apart, all steps are 1.
  Value* last = scope_.evaluate_lane(offset, vector_axis_, lanes - 1, indirect);
  Value* start = scope_.evaluate(offset, indirect);
  llvm::AllocaInst* loaded = f_.slot(vector);
  f_.when(
      f_.CreateICmpEQ(f_.CreateSub(last, start), f_.integer(lanes - 1)),
      [&] { f_.CreateStore(f_.load_lanes(vector, scope_.address(array, start), mask), loaded); },
      [&] { f_.CreateStore(gather(), loaded); });
  return f_.get(loaded);
}

Value* NodeEmitter::memory_holding(Value* scalar, int count) {
  Value*& filled = fills_[{scalar, count}];
  if (filled != nullptr) return filled;
  filled = f_.slot(llvm::FixedVectorType::get(scalar->getType(), count));
  auto* earliest = llvm::cast<llvm::Instruction>(llvm::isa<llvm::Instruction>(scalar) ? scalar : filled);
  llvm::IRBuilder<> there(earliest->getParent(), llvm::isa<llvm::PHINode>(earliest)
                                                     ? earliest->getParent()->getFirstInsertionPt()
                                                     : std::next(earliest->getIterator()));
  there.CreateStore(there.CreateVectorSplat(count, scalar), filled);
  return filled;
}

Value* NodeEmitter::load_or_fill(NodeId id, Value* fill) {
  const Node& node = graph_[id];
  const auto& load = *node.as<loop::Load>();
  if (load.conditions.empty() || node.inputs.size() > 1 || node.dtype == DType::Bool || !is_vector(id) ||
      lanes_.mask != nullptr || lane_stride(load.offset, {}) != 1 ||
      !all_of(load.conditions, [&](const Expr& condition) { return lane_stride(condition, {}) == 0; })) {
    return nullptr;
  }
  Value* inside = scope_.address(graph_[node.inputs[0]], scope_.evaluate(load.offset));
  return f_.load_lanes(llvm::FixedVectorType::get(fill->getType(), lanes_.count),
                       f_.CreateSelect(all_hold(load.conditions, {}), inside, memory_holding(fill, lanes_.count)));
}

Value* NodeEmitter::shortcut(NodeId id) {
  const Node& node = graph_[id];
  const auto computes = [](const Node& each, ScalarOp op) {
    return each.is<loop::Compute>() && each.as<loop::Compute>()->op == op;
  };
  if (loop::is_padded_load(graph_, node) && !is_vector(node.inputs[2].node))
    return load_or_fill(node.inputs[1].node, (*this)[node.inputs[2]]);
  // The end of a quantization: a cast of what is clipped to the range of the type.
  const DType to = node.dtype;
  if (!computes(node, ScalarOp::Cast) || !is_integer(to) || compute_type(to) != to || info(to).bits > 16 ||
      graph_.type_of(node.inputs[0]) != DType::Float32) {
    return nullptr;
  }
  loop::Edge value = node.inputs[0];
  for (const auto& [op, bound] : {std::pair{ScalarOp::Min, highest_scalar(to)}, {ScalarOp::Max, lowest_scalar(to)}}) {
    const auto* literal =
        computes(graph_[value], op) ? graph_[graph_[value].inputs[1]].as<loop::ScalarValue>() : nullptr;
    if (literal == nullptr || literal->value != convert(bound, to, DType::Float32)) return nullptr;
    value = graph_[value].inputs[0];
  }
  const bool rounds = computes(graph_[value], ScalarOp::Round);
  return emit_saturation({f_, scope_.target, (*this)[rounds ? graph_[value].inputs[0] : value]}, to, rounds).value();
}

Value* NodeEmitter::load(NodeId id) {
  const Node& node = graph_[id];
  if (Value* padded = load_or_fill(id, llvm::Constant::getNullValue(scope_.memory_type(node.dtype)))) return padded;
  const auto& load = *node.as<loop::Load>();
  const Node& array = graph_[node.inputs[0]];
  const auto indirect = indirect_values(node, 1);
  Value* wanted = all_hold(load.conditions, indirect);
  llvm::Type* element = scope_.memory_type(node.dtype);
  // What the sizes alone decide is a branch that always goes one way. A mask might touch memory that is not there.
  const bool branches = !is_vector(id) || all_of(load.conditions, [](const Expr& condition) {
    return !condition.uses(sym::SymbolKind::Axis) && !condition.uses(sym::SymbolKind::Indirect);
  });
  const auto read = [&] {
    if (!is_vector(id)) return f_.load_lanes(element, scope_.address(array, scope_.evaluate(load.offset, indirect)));
    Value* mask = both(branches ? nullptr : wanted, lanes_.mask);
    return load_vector(array, load.offset, indirect, mask == nullptr ? nullptr : f_.spread(mask, lanes_.count));
  };
  if (wanted == nullptr || !branches) return read();
  Value* zero = llvm::Constant::getNullValue(element);
  llvm::AllocaInst* value = f_.variable(is_vector(id) ? f_.spread(zero, lanes_.count) : zero);
  f_.when(wanted, [&] { f_.CreateStore(read(), value); });
  return f_.get(value);
}

Value* NodeEmitter::scalar_value(NodeId id) {
  const Node& node = graph_[id];
  const Expr& expr = node.as<loop::ScalarValue>()->value;
  if (expr.is_constant()) return scalar_constant(f_.getContext(), expr.constant_term(), node.dtype);
  const auto indirect = indirect_values(node, 0);
  Value* value = is_vector(id) ? scope_.evaluate_lanes(expr, vector_axis_, lanes_.count, indirect)
                               : scope_.evaluate(expr, indirect);
  const DType held = is_float(node.dtype) ? DType::Float64 : DType::Int64;
  if (held == DType::Float64) value = f_.CreateBitCast(value, value->getType()->getWithNewType(f_.getDoubleTy()));
  return held == node.dtype ? value : emit_elementwise(f_, scope_.target, {ScalarOp::Cast, held, node.dtype}, {value});
}

Value* NodeEmitter::checked_index(NodeId id) {
  const Node& node = graph_[id];
  const auto& check = *node.as<loop::Index>();
  if (has_passed(graph_, graph_[node.inputs[0]], check) && node.inputs.size() == 1) return (*this)[node.inputs[0]];
  const bool by_lane = is_vector(id);
  const auto shaped = [&](Value* value) { return by_lane ? f_.spread(value, lanes_.count) : value; };
  Value* given = shaped((*this)[node.inputs[0]]);
  Value* bound = scope_.evaluate(check.bound);
  Value* index = f_.CreateSelect(f_.CreateIsNeg(given), f_.CreateAdd(given, shaped(bound)), given);
  Value* outside = f_.CreateICmpUGE(index, shaped(bound));
  Value* bad =
      both(both(outside, node.inputs.size() > 1 ? (*this)[node.inputs[1]] : nullptr), by_lane ? lanes_.mask : nullptr);
  f_.rarely(by_lane ? f_.CreateOrReduce(bad) : bad, [&] {
    Value* culprit =
        by_lane ? f_.CreateIntMaxReduce(f_.CreateSelect(bad, given, shaped(f_.integer(INT64_MIN))), true) : given;
    Value* fault = scope_.call_field(offsetof(runtime::KernelCall, fault), f_.getPtrTy());
    f_.CreateStore(f_.integer(check.label), f_.field_address(fault, offsetof(runtime::IndexFault, label)));
    f_.CreateStore(culprit, f_.field_address(fault, offsetof(runtime::IndexFault, index)));
    f_.CreateStore(bound, f_.field_address(fault, offsetof(runtime::IndexFault, bound)));
  });
  return f_.CreateSelect(outside, shaped(f_.integer(0)), index);
}

Value* NodeEmitter::compute(NodeId id, std::vector<Value*> operands) {
  const Node& node = graph_[id];
  for (Value*& operand : operands) operand = is_vector(id) ? f_.spread(operand, lanes_.count) : operand;
  const TypedOp function{node.as<loop::Compute>()->op, graph_.type_of(node.inputs.back()), node.dtype};
  return emit_elementwise(f_, scope_.target, function, operands);
}

void NodeEmitter::emit(NodeId id) {
  const Node& node = graph_[id];
  Value* value = shortcut(id);
  if (value != nullptr) {
    values_[id] = value;
    return;
  }
  if (node.is<loop::Compute>()) {
    value = compute(id, mapped(node.inputs, [&](loop::Edge input) { return (*this)[input]; }));
  } else if (const auto* predicate = node.as<loop::Predicate>()) {
    value = both(all_hold(predicate->conditions, indirect_values(node, 0)), f_.getTrue());
  } else if (node.is<loop::Load>()) {
    value = from_memory(load(id), node.dtype);
  } else {
    ensure(node.is<loop::ScalarValue, loop::Index>(), "the scheduler leaves only nodes that have code");
    value = node.is<loop::Index>() ? checked_index(id) : scalar_value(id);
  }
  values_[id] = value;
}

Value* NodeEmitter::streamable_address(NodeId id) {
  const Node& array = scope_.target_of(id);
  const Expr& offset = graph_[id].as<loop::Store>()->offset;
  const bool streamable = scope_.streams() != nullptr && array.is<loop::Output>() && element_size(array.dtype) >= 4 &&
                          is_vector(id) && loop::is_plain_store(graph_[id]) && lane_stride(offset, {}) == 1;
  return streamable ? scope_.address(array, scope_.evaluate(offset)) : nullptr;
}

Value* NodeEmitter::stored_value(NodeId id) {
  return from_memory(load_vector(scope_.target_of(id), graph_[id].as<loop::Store>()->offset, {}, lanes_.mask),
                     graph_[id].dtype);
}

Value* NodeEmitter::combined(const Node& store, Value* old, Value* value) {
  const DType wide = compute_type(store.dtype);
  const auto cast = [&](Value* operand, DType from, DType to) {
    return from == to ? operand : emit_elementwise(f_, scope_.target, {ScalarOp::Cast, from, to}, {operand});
  };
  const auto widened = [&](Value* operand) { return cast(from_memory(operand, store.dtype), store.dtype, wide); };
  const ScalarOp function = store.as<loop::Store>()->combine.value_or(ScalarOp::Add);
  Value* result = emit_elementwise(f_, scope_.target, {function, wide, wide}, {widened(old), widened(value)});
  return to_memory(cast(result, wide, store.dtype), store.dtype);
}

void NodeEmitter::store_element(const Node& store, Value* value, Value* address) {
  const bool combines = store.as<loop::Store>()->combine.has_value();
  f_.store_lanes(combines ? combined(store, f_.load_lanes(value->getType(), address), value) : value, address);
}

/// Lanes may reach one element, and each has to see what those before it left there.
void NodeEmitter::store_lane_by_lane(const Node& store, Value* value, Value* addresses, Value* mask) {
  const auto spill = [&](Value* vector) {
    llvm::AllocaInst* slot = f_.variable(vector);
    return [this, slot](Value* lane) {
      llvm::Type* element = slot->getAllocatedType()->getScalarType();
      return f_.CreateLoad(element, f_.CreateGEP(element, slot, lane));
    };
  };
  const auto value_of = spill(value);
  const auto address_of = spill(addresses);
  const auto write = [&](Value* lane) { store_element(store, value_of(lane), address_of(lane)); };
  if (mask == nullptr) return f_.for_range(f_.integer(0), f_.integer(lanes_.count), 1, write);
  const auto flag_of = spill(to_memory(mask, DType::Bool));
  f_.for_range(f_.integer(0), f_.integer(lanes_.count), 1,
               [&](Value* lane) { f_.when(f_.CreateIsNotNull(flag_of(lane)), [&] { write(lane); }); });
}

void NodeEmitter::store(NodeId id, Value* value) {
  const Node& node = graph_[id];
  const Node& array = scope_.target_of(id);
  const auto& store = *node.as<loop::Store>();
  if (any_of(store.conditions, [](const Expr& condition) { return condition.range().high < 0; })) return;
  const auto indirect = indirect_values(node, 1);
  Value* wanted = all_hold(store.conditions, indirect);
  value = to_memory(value, array.dtype);
  const bool by_lane = wanted != nullptr && is_vector_value(wanted);
  const auto write = [&] {
    if (!is_vector(id))
      return store_element(node, value, scope_.address(array, scope_.evaluate(store.offset, indirect)));
    store_vector(id, f_.spread(value, lanes_.count), indirect, by_lane ? both(wanted, lanes_.mask) : lanes_.mask);
  };
  wanted == nullptr || by_lane ? write() : f_.when(wanted, write);
}

void NodeEmitter::store_interleaved(const std::vector<NodeId>& stores) {
  const Node& array = scope_.target_of(stores.front());
  const auto columns = mapped(stores, [&](NodeId id) {
    return f_.spread(to_memory((*this)[graph_[id].inputs[0]], array.dtype), lanes_.count);
  });
  Value* rows = f_.CreateShuffleVector(llvm::concatenateVectors(f_, columns),
                                       llvm::createInterleaveMask(lanes_.count, stores.size()));
  Value* address = scope_.address(array, scope_.evaluate(graph_[stores.front()].as<loop::Store>()->offset));
  if (lanes_.mask == nullptr) return f_.store_lanes(rows, address);
  // The active lanes of a tail are its first.
  Value* bits = f_.CreateZExt(f_.CreateBitCast(lanes_.mask, f_.getIntNTy(lanes_.count)), f_.getInt64Ty());
  Value* count = f_.CreateMul(f_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, bits), f_.integer(count_of(stores)));
  if (scope_.target.has_cheap_masks && element_size(array.dtype) >= 4)
    return f_.store_lanes(rows, address, f_.first_lanes(count, lanes_.count * count_of(stores)));
  f_.CreateMemCpy(address, {}, f_.variable(rows), {},
                  f_.CreateMul(count, f_.integer(static_cast<int64_t>(element_size(array.dtype)))));
}

void NodeEmitter::store_vector(NodeId id, Value* value, llvm::ArrayRef<Value*> indirect, Value* mask) {
  const Node& node = graph_[id];
  const Node& array = scope_.target_of(id);
  const auto& store = *node.as<loop::Store>();
  const auto first_address = [&] { return scope_.address(array, scope_.evaluate(store.offset, indirect)); };
  const int64_t stride = lane_stride(store.offset, indirect).value_or(0);
  if (stride == 1 && mask == lanes_.mask && mask != nullptr && !indirect.empty() && !scope_.target.has_cheap_masks) {
    // The short rows of a scatter are all tail, and a masked store costs more than its few elements do.
    llvm::AllocaInst* slot = f_.variable(value);
    llvm::Type* element = value->getType()->getScalarType();
    Value* address = first_address();
    Value* bits = f_.CreateZExt(f_.CreateBitCast(mask, f_.getIntNTy(lanes_.count)), f_.getInt64Ty());
    f_.for_range(f_.integer(0), f_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, bits), 1, [&](Value* lane) {
      store_element(node, f_.CreateLoad(element, f_.CreateGEP(element, slot, lane)),
                    f_.CreateGEP(element, address, lane));
    });
  } else if (stride == 1) {
    store_dense(id, value, first_address(), mask);
  } else if (store.combine) {
    store_lane_by_lane(node, value, lane_addresses(array, store.offset, indirect), mask);
  } else if (stride > 1 && stride <= schedule::kMostShuffledStride && scope_.target.has_cheap_masks) {
    if (mask == nullptr) mask = f_.spread(f_.getTrue(), lanes_.count);
    f_.store_lanes(spaced(value, stride), first_address(), spaced(mask, stride));
  } else {
    // Where lanes of a scatter meet, LLVM lets the last one win.
    f_.CreateMaskedScatter(value, lane_addresses(array, store.offset, indirect), llvm::Align(1), mask);
  }
}

void NodeEmitter::store_dense(NodeId id, Value* value, Value* address, Value* mask) {
  if (graph_[id].as<loop::Store>()->combine)
    value = combined(graph_[id], f_.load_lanes(value->getType(), address, mask), value);
  llvm::Type* element = value->getType()->getScalarType();
  if (goes_by_lane(element, mask)) return copy_lanes(element, f_.variable(value), address, mask);
  if (mask != nullptr || streamable_address(id) == nullptr) {
    f_.store_lanes(value, address, mask);
    return;
  }
  const int alignment = scope_.target.vector_bytes;
  // One test covers both: without streaming, a bit that no address lacks is tested too.
  Value* tested = f_.CreateSelect(scope_.streams(), f_.integer(alignment - 1), f_.integer(-1));
  f_.when(
      f_.CreateIsNull(f_.CreateAnd(f_.CreatePtrToInt(address, f_.getInt64Ty()), tested)),
      [&] {
        llvm::MDNode* yes = llvm::MDNode::get(f_.getContext(), llvm::ConstantAsMetadata::get(f_.getInt32(1)));
        f_.CreateAlignedStore(value, address, llvm::Align(alignment))
            ->setMetadata(llvm::LLVMContext::MD_nontemporal, yes);
      },
      [&] { f_.store_lanes(value, address); });
}

}  // namespace symfuse::codegen::cpu
