#include "codegen/cpu/kernel_scope.h"

#include <algorithm>
#include <cstddef>
#include <functional>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/cpu/elementwise.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {

using llvm::Value;
using sym::AtomKind;
using sym::SymbolKind;

namespace {

uint64_t form_of(const sym::Expr& expr);

/// A hash that leaves out the numbers. Operands are emitted in its order, so that kernels of other sizes get the same
/// code.
uint64_t form_of(const sym::Atom& atom) {
  if (atom.kind == AtomKind::Apply) return 0;
  if (atom.kind == AtomKind::Symbol)
    return mix_hash(static_cast<uint64_t>(atom.symbol.kind) + 1, atom.symbol.id * 4ULL);
  return mix_hash(static_cast<uint64_t>(atom.kind), form_of(atom.operands[0]) + form_of(atom.operands[1]));
}

uint64_t form_of(const sym::Term& term) {
  uint64_t sum = 0;
  for (const sym::AtomPtr& factor : term.factors) sum += form_of(*factor);
  return mix_hash(0, sum);
}

uint64_t form_of(const sym::Expr& expr) {
  uint64_t sum = 0;
  for (const sym::Term& term : expr.terms()) sum += form_of(term);
  return sum;
}

template <typename Item, typename Key>
std::vector<const Item*> sorted_by(std::span<const Item> items, const Key& key) {
  auto keyed = mapped(items, [&](const Item& item) { return std::pair(key(item), &item); });
  std::ranges::sort(keyed);
  return mapped(keyed, [](const auto& each) { return each.second; });
}

/// Terms that have the same indices, as a product of those and of what stays fixed.
struct Step {
  sym::Term indices;
  std::vector<sym::Term> stride;
};

std::vector<Step> steps_of(const sym::Expr& expr) {
  const auto moves = [](const sym::AtomPtr& factor) { return factor->uses_index(); };
  const auto is_same = [](const sym::AtomPtr& a, const sym::AtomPtr& b) { return sym::compare(*a, *b) == 0; };
  std::vector<Step> steps;
  for (const sym::Term& term : expr.terms()) {
    auto indices = filtered(term.factors, moves);
    auto step = std::ranges::find_if(
        steps, [&](const Step& each) { return std::ranges::equal(each.indices.factors, indices, is_same); });
    if (step == steps.end()) step = steps.insert(step, Step{.indices = {1, std::move(indices)}});
    step->stride.push_back({term.coefficient, filtered(term.factors, std::not_fn(moves))});
  }
  return steps;
}

}  // namespace

KernelScope::KernelScope(FunctionBuilder& builder, const schedule::Group& group, const Target& target)
    : f(builder),
      group(group),
      graph(group.impl),
      target(target),
      varying(loop::varying_axes(graph)),
      consumers_(loop::consumers_of(graph)) {
  Value* sizes = call_field(offsetof(runtime::KernelCall, sizes), f.getPtrTy());
  for (size_t k = 0; k < graph.sizes.size(); ++k) sizes_.push_back(f.field(sizes, k * sizeof(int64_t), f.getInt64Ty()));
  Value* arrays = call_field(offsetof(runtime::KernelCall, arrays), f.getPtrTy());
  for (size_t k = 0; k < group.inputs.size() + group.outputs.size(); ++k)
    arrays_.push_back(f.field(arrays, k * sizeof(void*), f.getPtrTy()));
  for (const sym::Expr& offset : group.scratch_offsets)
    scratch_.push_back(f.CreateGEP(f.getInt8Ty(), f.argument(3), evaluate(offset)));
  if (group.may_stream)
    streams_ = f.CreateIsNotNull(call_field(offsetof(runtime::KernelCall, streams), f.getInt64Ty()));
}

llvm::Type* KernelScope::memory_type(DType dtype) const {
  return dtype == DType::Bool ? f.getInt8Ty() : register_type(f.getContext(), dtype);
}

Value* KernelScope::address(const loop::Node& array, Value* offset) {
  Value* start = nullptr;
  if (const auto* data = array.as<loop::Data>()) start = arrays_[data->index];
  if (const auto* output = array.as<loop::Output>()) start = arrays_[group.inputs.size() + output->index];
  if (const auto* workspace = array.as<loop::Workspace>()) start = scratch_[workspace->buffer];
  return f.CreateGEP(memory_type(array.dtype), start, offset);
}

void KernelScope::match_shapes(Value*& a, Value*& b) {
  if (const auto* vector =
          llvm::dyn_cast<llvm::FixedVectorType>(a->getType()->isVectorTy() ? a->getType() : b->getType())) {
    a = f.spread(a, static_cast<int>(vector->getNumElements()));
    b = f.spread(b, static_cast<int>(vector->getNumElements()));
  }
}

int KernelScope::depth_of(const sym::Atom& atom) const {
  if (!atom.uses_index()) return -1;
  int depth = 0;
  for (const auto& [axis, binding] : axes_) {
    if (binding.depth > depth && atom.uses(sym::Symbol{SymbolKind::Axis, axis})) depth = binding.depth;
  }
  return depth;
}

Value* KernelScope::product_of(Value* first, std::span<const sym::AtomPtr> factors, llvm::ArrayRef<Value*> indirect) {
  const auto order = [&](const sym::AtomPtr& factor) { return std::pair(depth_of(*factor), form_of(*factor)); };
  for (const sym::AtomPtr* factor : sorted_by(factors, order)) {
    Value* value = atom(**factor, indirect);
    if (first != nullptr) match_shapes(first, value);
    first = first != nullptr ? f.CreateMul(first, value) : value;
  }
  return first;
}

Value* KernelScope::fixed_product(const std::vector<sym::AtomPtr>& factors) {
  if (factors.size() == 1 && factors[0]->kind == AtomKind::Symbol) return atom(*factors[0], {});
  const sym::Expr key = sym::as_expr({1, factors});
  if (const auto known = fixed_products_.find(key); known != fixed_products_.end()) return known->second;
  Value* product = product_of(nullptr, factors, {});
  return fixed_products_[key] = product;
}

Value* KernelScope::fixed_sum(std::span<const sym::Term> terms) {
  const llvm::IRBuilderBase::InsertPointGuard go_back(f);
  if (llvm::Instruction* end = f.GetInsertBlock()->getParent()->getEntryBlock().getTerminator()) f.SetInsertPoint(end);
  Value* sum = nullptr;
  for (const sym::Term* term : sorted_by(terms, [](const sym::Term& each) { return form_of(each); })) {
    Value* product = f.integer(term->coefficient);
    // Even by 1, since layers at several resolutions differ in just this number.
    if (!term->factors.empty()) product = f.CreateMul(product, fixed_product(term->factors));
    sum = sum != nullptr ? f.CreateAdd(sum, product) : product;
  }
  return sum;
}

Value* KernelScope::evaluate(const sym::Expr& expr, llvm::ArrayRef<Value*> indirect) {
  if (expr.is_constant()) return f.integer(expr.constant_term());
  const std::vector<Step> steps = steps_of(expr);
  const auto order = [&](const Step& step) {
    int depth = -1;
    for (const sym::AtomPtr& factor : step.indices.factors) depth = std::max(depth, depth_of(*factor));
    return std::pair(depth, form_of(step.indices));
  };
  Value* sum = nullptr;
  for (const Step* step : sorted_by<Step>(steps, order)) {
    const bool is_one = step->stride.size() == 1 && step->stride[0].coefficient == 1 && step->stride[0].factors.empty();
    Value* product = product_of(is_one ? nullptr : fixed_sum(step->stride), step->indices.factors, indirect);
    if (sum != nullptr) match_shapes(sum, product);
    sum = sum != nullptr ? f.CreateAdd(sum, product) : product;
  }
  // The constant comes last, so that neighbouring accesses have all else in common.
  if (expr.constant_term() == 0) return sum;
  return f.CreateAdd(sum, llvm::ConstantInt::getSigned(sum->getType(), expr.constant_term()));
}

Value* KernelScope::evaluate_lanes(const sym::Expr& expr, loop::AxisId axis, int lanes,
                                   llvm::ArrayRef<Value*> indirect) {
  Binding& binding = axes_.at(axis);
  Value* first = binding.value;
  binding.value = f.CreateAdd(f.spread(first, lanes), f.lane_numbers(f.getInt64Ty(), lanes));
  Value* result = evaluate(expr, indirect);
  binding.value = first;
  return f.spread(result, lanes);
}

Value* KernelScope::evaluate_lane(const sym::Expr& expr, loop::AxisId axis, int lane, llvm::ArrayRef<Value*> indirect) {
  Binding& binding = axes_.at(axis);
  Value* first = binding.value;
  binding.value = f.CreateAdd(first, f.integer(lane));
  Value* result = evaluate(expr, indirect);
  binding.value = first;
  return result;
}

Value* KernelScope::atom(const sym::Atom& atom, llvm::ArrayRef<Value*> indirect) {
  if (atom.kind == AtomKind::Symbol) {
    if (atom.symbol.kind == SymbolKind::Size) return sizes_[atom.symbol.id];
    if (atom.symbol.kind == SymbolKind::Indirect) return indirect[atom.symbol.id];
    const auto bound = axes_.find(atom.symbol.id);
    ensure(bound != axes_.end(), "an axis is used inside its loop");
    return bound->second.value;
  }
  if (atom.kind == AtomKind::Apply)
    fail(ErrorCode::Unsupported, "an index expression may not apply {}", info(atom.function.op).name);
  const bool commutes = atom.kind == AtomKind::Min || atom.kind == AtomKind::Max;
  const int first = commutes && form_of(atom.operands[0]) < form_of(atom.operands[1]) ? 1 : 0;
  Value* a = evaluate(atom.operands[first], indirect);
  Value* b = evaluate(atom.operands[1 - first], indirect);
  match_shapes(a, b);
  if (atom.kind == AtomKind::Min) return f.smaller(a, b);
  return atom.kind == AtomKind::Max ? f.larger(a, b) : divide(atom, a, b);
}

Value* KernelScope::divide(const sym::Atom& atom, Value* a, Value* b) {
  llvm::Type* type = a->getType();
  const sym::Range dividend = atom.operands[0].range();
  const sym::Range divisor = atom.operands[1].range();
  const auto by = atom.operands[1].as_symbol();
  const bool counts_tiles = by && by->kind == SymbolKind::Size && by->id >= count_of(group.hint.sizes);
  Value* quotient = nullptr;
  const int64_t fixed = atom.operands[1].constant().value_or(0);
  if (fixed > 0 && llvm::isPowerOf2_64(fixed)) {
    quotient = f.CreateAShr(a, llvm::Log2_64(fixed));
  } else if (counts_tiles) {
    // A group without tiles is not launched. LLVM would make an integer division a branch between two.
    quotient = f.small_quotient(a, b);
  } else if (dividend.low >= 0 && divisor.low >= 0) {
    // Code outside an empty loop may see a divisor of 0.
    b = divisor.low > 0 ? b : f.larger(b, llvm::ConstantInt::get(type, 1));
    // No vector instruction divides integers.
    quotient = type->isVectorTy() && !atom.uses(SymbolKind::Indirect) ? f.small_quotient(a, b) : f.CreateUDiv(a, b);
  } else if (divisor.low > 0 && !type->isVectorTy()) {
    // For a negative a, floor(a / b) = ~(~a / b).
    Value* sign = f.CreateAShr(a, 63);
    quotient = f.CreateXor(f.CreateUDiv(f.CreateXor(a, sign), b), sign);
  } else {
    Value* remainder = emit_elementwise(f, target, {ScalarOp::Mod, DType::Int64, DType::Int64}, {a, b});
    if (atom.kind == AtomKind::Mod) return remainder;
    quotient = emit_elementwise(f, target, {ScalarOp::Div, DType::Int64, DType::Int64}, {f.CreateSub(a, remainder), b});
  }
  return atom.kind == AtomKind::Mod ? f.CreateSub(a, f.CreateMul(quotient, b)) : quotient;
}

}  // namespace symfuse::codegen::cpu
