#include "primitives/builder.h"

#include <array>
#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "primitives/integer_products.h"
#include "primitives/type_error.h"

namespace symfuse::prim {
namespace {

using sym::SymbolKind;

Shape to_shape(const std::vector<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

void require_same_type(Value a, Value b) {
  if (a.dtype() == b.dtype()) return;
  throw TypeError(
      format("expected operands of one type, but got {} and {}", to_string(a.dtype()), to_string(b.dtype())));
}

void require_defined(ScalarOp op, DType dtype) {
  if (!accepts(op, dtype)) throw TypeError(format("{} is not defined on {}", info(op).name, to_string(dtype)));
}

void require_numeric(DType dtype) {
  if (!is_numeric(dtype))
    fail(ErrorCode::Unsupported, "this operation is not supported on {} tensors", to_string(dtype));
}

const Node& tensor_node(Value value) {
  if (!value) fail(ErrorCode::InvalidGraph, "a required input is missing");
  if (value.form() != Form::Tensor) fail(ErrorCode::InvalidGraph, "expected a tensor, but got a sequence or no value");
  return value.builder().nodes()[value.id()];
}

}  // namespace

Form Value::form() const { return builder_ == nullptr ? Form::None : builder_->nodes()[id_].type.form; }

Shape Value::shape() const {
  const Node& node = tensor_node(*this);
  return builder_->env().simplify(node.shape());
}

int Value::rank() const { return count_of(tensor_node(*this).shape()); }

int Value::axis(int64_t axis) const {
  const int count = rank();
  if (axis < -count || axis >= count) fail(ErrorCode::InvalidGraph, "axis {} is out of range for rank {}", axis, count);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Expr Value::size(int64_t axis) const {
  const Expr& size = tensor_node(*this).shape()[this->axis(axis)];
  return builder_->env().simplify(size);
}

void Builder::begin_operator(Origin origin) {
  env_.set_context(origin.description);
  origin_ = nodes_.add_origin(std::move(origin));
}

Graph Builder::finish(const std::vector<Value>& outputs) {
  const auto stored_by_its_operator = [&](Value output) {
    origin_ = nodes_[output.id()].origin;
    return stored(output);
  };
  return nodes_.finish(mapped(outputs, stored_by_its_operator));
}

Id Builder::add(Operation operation, Type type, std::vector<Id> inputs) {
  if (count_of(type.shape) > kMostDimensions) {
    fail(ErrorCode::Unsupported, "rank {} is past the limit of {}", type.shape.size(), kMostDimensions);
  }
  for (const Expr& size : type.shape) {
    if (size.range().low < 0) env_.require(sym::less_equal(0, size), "a size cannot be negative");
  }
  Node node{std::move(operation), std::move(type), std::move(inputs), origin_};
  transform_exprs(node, [&](const Expr& expr) { return env_.simplify(expr); });
  return nodes_.add(std::move(node));
}

Value Builder::input(int index, Type type) {
  const DType dtype = type.dtype;
  return {this, add(Input{index}, std::move(type), {}), dtype};
}

Value Builder::constant(Tensor tensor) {
  const DType dtype = tensor.dtype();
  const bool may_be_sizes = dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool;
  if (may_be_sizes && tensor.element_count() <= kFoldLimit) {
    return symbolic(dtype, tensor.shape(), mapped(iota_range(0, static_cast<int>(tensor.element_count())), [&](int k) {
                      return Expr(load_scalar(tensor.data(), k, dtype));
                    }));
  }
  Type type{dtype, to_shape(tensor.shape())};
  return {this, add(Constant{std::move(tensor)}, std::move(type), {}), dtype};
}

Value Builder::none() { return {this, add(Symbolic{}, {.form = Form::None}, {}), DType::Undefined}; }

Value Builder::symbolic(DType dtype, const std::vector<int64_t>& shape, std::vector<Expr> elements) {
  ensure(sym::product(to_shape(shape)) == count_of(elements), "a symbolic tensor has as many elements as its shape");
  return {this, add(Symbolic{std::move(elements)}, {dtype, to_shape(shape)}, {}), dtype};
}

Value Builder::sizes(std::vector<Expr> elements) {
  const int64_t count = count_of(elements);
  return symbolic(DType::Int64, {count}, std::move(elements));
}

Value Builder::scalar(double value, DType dtype) {
  require_numeric(dtype);
  const DType held = compute_type(dtype);
  return {this, symbolic(held, {}, {scalar_from_double(value, held)}).id(), dtype};
}

Value Builder::size_scalar(const Expr& value, DType dtype) {
  return convert(symbolic(DType::Int64, {}, {value}), dtype);
}

Value Builder::iota(const Shape& shape, const std::function<Expr(const Index&)>& value) {
  return {this, add(Iota{value(sym::identity_index(env_.simplify(shape)))}, {DType::Int64, shape}, {}), DType::Int64};
}

std::optional<std::vector<Expr>> Builder::elements(Value value) {
  if (value.form() != Form::Tensor || !nodes_.elements(value.id())) return std::nullopt;
  return nodes_.elements(stored(value));
}

Id Builder::held_as(Value value, DType dtype) {
  if (held_type(value) == dtype) return value.id();
  return add(Map{ScalarOp::Cast}, {dtype, value.shape()}, {value.id()});
}

Value Builder::convert(Value value, DType to) {
  if (value.dtype() == to) return value;
  require_numeric(value.dtype());
  require_numeric(to);
  const bool stays_wide = to == DType::Float16 || to == DType::BFloat16;
  const Value wide(this, widened(value), value.dtype());
  return {this, held_as(wide, stays_wide ? DType::Float32 : to), to};
}

Value Builder::cast(Value value, DType to) {
  if (value.dtype() == to) return value;
  require_numeric(value.dtype());
  require_numeric(to);
  if (value.dtype() == DType::Int64 && (to == DType::Int32 || to == DType::UInt32)) {
    // Sizes that are known to fit stay plain expressions, which can be compared with others.
    for (const Expr& element : nodes_.elements(value.id()).value_or(std::vector<Expr>())) {
      env_.decide(sym::less_equal(element, highest_scalar(to)));
    }
  }
  return {this, held_as(value, to), to};
}

Value Builder::bitcast(Value value, DType to) {
  if (value.dtype() == to) return value;
  require_numeric(value.dtype());
  require_numeric(to);
  if (info(value.dtype()).bits != info(to).bits) {
    fail(ErrorCode::InvalidGraph, "{} and {} differ in size", to_string(value.dtype()), to_string(to));
  }
  // A bool is a byte only in memory.
  if (value.dtype() == DType::Bool) return bitcast(cast(value, DType::UInt8), to);
  if (to == DType::Bool) return cast(bitcast(value, DType::UInt8), to);
  return {this, add(Map{ScalarOp::Bitcast}, {to, value.shape()}, {stored(value)}), to};
}

std::optional<Value> Builder::simplified_power(Value base, Value exponent) {
  if (exponent.element_count() != 1 || exponent.rank() > base.rank()) return std::nullopt;
  const auto known = elements(exponent);
  if (!known || !known->front().is_constant()) return std::nullopt;
  const double power = scalar_to_double(known->front().constant_term(), exponent.dtype());
  const auto times = [&](Value a, Value b) { return map(ScalarOp::Mul, {a, b}); };
  const auto inverse = [&](Value a) { return map(ScalarOp::Div, {scalar(1, a.dtype()), a}); };
  if (power == 1) return base;
  if (power == 2) return times(base, base);
  if (power == 3) return times(times(base, base), base);
  if (power == 4) return times(times(base, base), times(base, base));
  if (power == -1 && is_float(base.dtype())) return inverse(base);
  if (std::abs(power) != 0.5) return std::nullopt;
  // Unlike a square root, a power drops the sign of -0 and of -infinity.
  const Value is_lowest = map(ScalarOp::Equal, {base, scalar(-HUGE_VAL, base.dtype())});
  const Value root = map(ScalarOp::Sqrt, {map(ScalarOp::Select, {is_lowest, scalar(HUGE_VAL, base.dtype()), base})});
  const Value magnitude = map(ScalarOp::Abs, {root});
  return power > 0 ? magnitude : inverse(magnitude);
}

Value Builder::map(ScalarOp op, std::vector<Value> operands) {
  ensure(count_of(operands) == info(op).arity && !is_conversion(op), "a function gets as many operands as it takes");
  for (const Value& operand : operands) tensor_node(operand);
  const DType dtype = operands.back().dtype();
  const bool selects = op == ScalarOp::Select;
  if (selects && operands[0].dtype() != DType::Bool) {
    throw TypeError(format("expected a bool condition, but got {}", to_string(operands[0].dtype())));
  }
  require_same_type(operands[selects ? 1 : 0], operands.back());
  require_numeric(dtype);
  require_defined(op, dtype);
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  if (op == ScalarOp::Pow) {
    if (const auto simpler = simplified_power(operands[0], operands[1])) return *simpler;
  }
  const auto inputs = mapped(operands, [&](Value operand) {
    return broadcast_to({this, widened(operand), compute_type(operand.dtype())}, shape).id();
  });
  const DType result = is_comparison(op) ? DType::Bool : dtype;
  return {this, add(Map{op}, {compute_type(result), shape}, inputs), result};
}

Value Builder::moved(Value source, Operation operation, const Shape& shape, const std::vector<Id>& more_inputs) {
  std::vector<Id> inputs{source.id()};
  append(inputs, more_inputs);
  return {this, add(std::move(operation), {held_type(source), shape}, std::move(inputs)), source.dtype()};
}

Value Builder::reshape(Value value, const Shape& shape) {
  env_.require(sym::equal(value.element_count(), sym::product(shape)), "a reshape must keep the element count");
  return moved(value, Reshape{}, shape);
}

Value Builder::view(Value value, const Shape& shape, const IndexMap& source_index) {
  require_numeric(value.dtype());
  View view{source_index(sym::identity_index(env_.simplify(shape))), {}};
  ensure(count_of(view.index) == value.rank(), "a view gives an index for each axis of its source");
  return moved(value, std::move(view), shape);
}

Value Builder::padded_view(Value value, const Shape& shape, const IndexMap& source_index, Value fill) {
  require_numeric(value.dtype());
  require_same_type(value, fill);
  View view{source_index(sym::identity_index(env_.simplify(shape))), {}};
  const Shape source = value.shape();
  ensure(view.index.size() == source.size(), "a view gives an index for each axis of its source");
  for (size_t k = 0; k < source.size(); ++k)
    append(view.conditions, std::vector{view.index[k], source[k] - 1 - view.index[k]});
  return moved(value, std::move(view), shape, {held_as(reshape(fill, {}), held_type(value))});
}

namespace {

constexpr int64_t kSizeCount = sym::kSizeRange.high + 1;

/// Of two sizes that broadcast together, the result is the one of greater precedence. That of 1 is 0.
Expr precedence(const Expr& size) { return sym::mod(size - 1, kSizeCount); }

/// That the size is 1 or the whole.
sym::Condition stretches_to(const Expr& size, const Expr& whole) {
  return sym::less_equal(sym::min(precedence(size), sym::max(size - whole, whole - size)), 0);
}

/// The size that two broadcast to, whichever of them are 1. Nothing unless it keeps changing which are.
std::optional<Expr> general_broadcast(sym::ShapeEnv& env, const Expr& a, const Expr& b) {
  if ((!env.is_unsettled(a) && !env.is_unsettled(b)) || env.proves(sym::equal(a, b))) return std::nullopt;
  Expr whole = sym::mod(sym::max(precedence(a), precedence(b)) + 1, kSizeCount);
  if (a.is_constant() || env.proves(stretches_to(b, a))) whole = a;
  if (b.is_constant() || env.proves(stretches_to(a, b))) whole = b;
  const std::array conditions = {stretches_to(a, whole), stretches_to(b, whole)};
  if (!all_of(conditions, [&](const sym::Condition& each) { return env.holds_for_hints(each); })) return std::nullopt;
  for (const sym::Condition& condition : conditions) env.decide(condition);
  return whole;
}

/// How far an index into an axis of this size moves for each position of the whole: 0 if it is stretched, else 1.
Expr broadcast_step(sym::ShapeEnv& env, const Expr& size, const Expr& whole) {
  const auto same = sym::equal(size, whole);
  if (!size.is_constant() && (env.is_unsettled(size) || env.is_unsettled(whole)) && !env.proves(same) &&
      env.holds_for_hints(stretches_to(size, whole))) {
    env.decide(stretches_to(size, whole));
    return sym::min(precedence(size), 1);
  }
  // Expecting a size of 1, rather than unequal sizes, also serves the runs in which both are 1.
  if (!env.holds_for_hints(same) && env.hint(size) == 1) env.specialize(size);
  if (!env.proves(sym::equal(size, 1)) && env.decide(same)) return 1;
  env.require(sym::equal(size, 1), "only a size of 1 can be broadcast");
  return 0;
}

}  // namespace

Shape Builder::broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (size_t k = 0; k < b.size(); ++k) {
    Expr& size = result[a.size() - b.size() + k];
    if (size == b[k] || env_.proves(sym::equal(b[k], 1))) continue;
    if (env_.proves(sym::equal(size, 1))) {
      size = b[k];
    } else if (const auto whole = general_broadcast(env_, size, b[k])) {
      size = *whole;
    } else if (env_.holds_for_hints(sym::equal(size, b[k]))) {
      env_.decide(sym::equal(size, b[k]));
    } else if (env_.hint(size) == 1) {
      env_.specialize(std::exchange(size, b[k]));
    } else if (env_.hint(b[k]) == 1) {
      env_.specialize(b[k]);
    } else {
      // Fixed sizes are also found when a model opens, where the hints are made up.
      const bool is_fixed = size.is_constant() && b[k].is_constant();
      const auto text = [&](const Shape& shape) {
        if (is_fixed) return sym::to_string(shape, env_.names());
        return shape_text(mapped(shape, [&](const Expr& e) { return env_.hint(e); }));
      };
      const std::string message = format("the shapes {} and {} cannot be broadcast together", text(a), text(b));
      if (is_fixed) throw sym::FixedSizesError(message);
      fail(ErrorCode::InvalidArgument, "{}", message);
    }
  }
  return env_.simplify(result);
}

Value Builder::broadcast_to(Value value, const Shape& shape) {
  const Shape source = value.shape();
  if (source == shape) return value;
  if (source.size() > shape.size()) {
    fail(ErrorCode::InvalidGraph, "cannot broadcast rank {} to rank {}", source.size(), shape.size());
  }
  const size_t added = shape.size() - source.size();
  const auto axes = iota_range(0, count_of(source));
  const Shape steps = mapped(axes, [&](int k) { return broadcast_step(env_, source[k], shape[added + k]); });
  return view(value, shape, [&](const Index& position) {
    return mapped(axes, [&](int k) { return position[added + k] * steps[k]; });
  });
}

Index Builder::pick(const std::vector<Value>& indices, const std::vector<Expr>& bounds, const Shape& shape,
                    std::vector<Id>& inputs) {
  Index picked;
  for (int k = 0; k < count_of(indices); ++k) {
    if (!is_integer(indices[k].dtype())) {
      throw TypeError(format("expected integer indices, but got {}", to_string(indices[k].dtype())));
    }
    // After a bad index a kernel reads element 0, so there has to be one.
    if (!env_.proves(sym::less(0, bounds[k]))) {
      env_.require(sym::less_equal(sym::min(sym::product(shape), 1), bounds[k]), "an index is out of range");
    }
    picked.push_back(Expr::index({SymbolKind::Indirect, k}, bounds[k]));
    inputs.push_back(broadcast_to(cast(indices[k], DType::Int64), shape).id());
  }
  return picked;
}

Value Builder::gather(Value data, const Shape& shape, const std::vector<Value>& indices,
                      const std::vector<Expr>& bounds, const PickedIndexMap& source_index) {
  require_numeric(data.dtype());
  std::vector<Id> inputs;
  const Index picked = pick(indices, bounds, shape, inputs);
  Gather gather{source_index(sym::identity_index(env_.simplify(shape)), picked), bounds};
  ensure(count_of(gather.index) == data.rank(), "a gather gives an index for each axis of its source");
  return moved(data, std::move(gather), shape, inputs);
}

Value Builder::update(Value data, Value updates, const UpdateSite& site, std::optional<ScalarOp> combine) {
  const DType dtype = data.dtype();
  const Shape shape = updates.shape();
  require_numeric(dtype);
  require_same_type(data, updates);
  if (combine) require_defined(*combine, dtype);
  std::vector<Id> inputs{stored(data), stored(updates)};
  const Index picked = pick(site.indices, site.bounds, shape, inputs);
  const Index position = sym::identity_index(env_.simplify(shape));
  Update update{site.index(position, picked), site.bounds, {}, combine};
  if (site.conditions) update.conditions = site.conditions(position, picked);
  if (const auto* input = site.stand_in ? nodes_[site.stand_in.id()].as<Input>() : nullptr)
    update.stand_in = input->index;
  ensure(count_of(update.index) == data.rank(), "an update gives an index for each axis of its data");
  return {this, add(std::move(update), {dtype, data.shape()}, std::move(inputs)), dtype};
}

Value Builder::concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorCode::InvalidGraph, "there is nothing to concatenate");
  const Value first = parts.front();
  require_numeric(first.dtype());
  const int along = first.axis(axis);
  Shape shape = first.shape();
  std::vector<sym::Term> lengths;  // added up at once, since each addition copies the sum
  for (const Value& part : parts) {
    require_same_type(first, part);
    const Shape sizes = part.shape();
    if (sizes.size() != shape.size()) {
      fail(ErrorCode::InvalidGraph, "cannot concatenate rank {} with rank {}", shape.size(), sizes.size());
    }
    for (int k = 0; k < count_of(shape); ++k) {
      if (k != along)
        env_.require(sym::equal(sizes[k], shape[k]), format("the parts must agree in the size of axis {}", k));
    }
    append(lengths, sizes[along].terms());
    lengths.push_back({sizes[along].constant_term(), {}});
  }
  shape[along] = Expr(0, std::move(lengths));
  const bool all_stored = all_of(parts, [&](Value part) { return held_type(part) == part.dtype(); });
  const DType held = all_stored ? first.dtype() : compute_type(first.dtype());
  return {this, add(Concat{along}, {held, shape}, mapped(parts, [&](Value part) { return held_as(part, held); })),
          first.dtype()};
}

Value Builder::reduce(ScalarOp op, Value value, const std::vector<int>& axes, bool keep_axes) {
  require_numeric(value.dtype());
  require_defined(op, value.dtype());
  const auto reduced = mapped(axes, [&](int axis) { return value.axis(axis); });
  const Shape source = value.shape();
  Reduce reduce{op, {}};
  Shape folded;
  Shape result;
  for (int k = 0; k < count_of(source); ++k) {
    const bool is_reduced = contains(reduced, k);
    if (is_reduced && source[k] != 1) {
      reduce.axes.push_back(k);
    } else {
      folded.push_back(source[k]);
    }
    if (!is_reduced || keep_axes) result.push_back(is_reduced ? Expr(1) : source[k]);
  }
  if (reduce.axes.empty()) return moved(value, Reshape{}, result);
  const Id total = add(std::move(reduce), {compute_type(value.dtype()), folded}, {widened(value)});
  return moved({this, total, value.dtype()}, Reshape{}, result);
}

Value Builder::contract(Value a, Value b, int reduced_rank, Contraction kind) {
  require_same_type(a, b);
  if (!accepts(ScalarOp::Mul, a.dtype())) throw TypeError(format("cannot multiply {}", to_string(a.dtype())));
  const Shape whole = broadcast_shapes(a.shape(), b.shape());
  ensure(reduced_rank <= count_of(whole), "a contraction has the axes that it sums over");
  const DType held = compute_type(a.dtype());
  const auto operand = [&](Value value) { return broadcast_to({this, widened(value), held}, whole).id(); };
  const Shape shape(whole.begin(), whole.end() - reduced_rank);
  const std::vector operands{operand(a), operand(b)};
  // Under this guard their product can run on integers.
  if (is_float(held) && all_of(operands, [&](Id id) { return reads_dequantized_bytes(nodes_.graph(), id); }))
    env_.decide(sym::less_equal(sym::product(std::span(whole).subspan(shape.size())), kDeepestByteProduct));
  if (held != a.dtype() && is_float(held)) kind.declared = a.dtype();
  return {this, add(kind, {held, shape}, operands), a.dtype()};
}

std::vector<Value> Builder::call(std::string name, Attributes attributes, const std::vector<Value>& operands,
                                 const std::vector<Type>& results, std::shared_ptr<const Graph> cell) {
  Call call{std::move(name), std::make_shared<const Attributes>(std::move(attributes)), count_of(results),
            std::move(cell)};
  const auto inputs = mapped(operands, [&](Value operand) {
    if (!operand) return none().id();
    ensure(operand.form() != Form::Pending, "nothing reads a value before its shape is known");
    return operand.form() == Form::Tensor ? stored(operand) : operand.id();
  });
  const Id id = add(std::move(call), {.form = Form::None}, inputs);
  return mapped(iota_range(0, count_of(results)),
                [&](int k) { return Value(this, add(Result{k}, results[k], {id}), results[k].dtype); });
}

}  // namespace symfuse::prim
