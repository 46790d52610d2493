#include "fusion/call_lowering.h"

#include <cmath>
#include <utility>

#include "base/algorithm.h"
#include "loop/queries.h"
#include "loop/rewrite.h"

namespace symfuse::fusion {
namespace {

using loop::Edge;
using sym::Expr;

/// Writes a call that works along one axis of its first operand. Axis `i` walks the results, and `j` what goes into
/// each.
class RowCallLowering {
 public:
  RowCallLowering(const prim::Graph& graph, prim::Id call)
      : graph_(graph), call_(graph[call]), attributes_(*call_.as<prim::Call>()->attributes), loops_(region_.graph) {
    const prim::Node& operand = graph[call_.inputs[0]];
    const std::span shape(operand.shape());
    const auto axis = attributes_.get<int64_t>("axis");
    const auto add_axis = [&](const char* name, const Expr& size) {
      return loops_.axis(loops_.create_axis(name, size));
    };
    outer_ = add_axis("outer", sym::product(shape.first(axis)));
    i_ = add_axis("i", shape[axis]);
    j_ = add_axis("j", shape[axis]);
    inner_ = add_axis("inner", sym::product(shape.subspan(axis + 1)));
    data_ = loops_.add(loop::Data{0}, operand.type.dtype);
    region_.inputs = {storage_of(graph, call_.inputs[0])};
    region_.origins = {call_.origin};
  }

  void running_total(loop::Reduction kind, prim::Id result, bool has_float64) {
    const DType dtype = loops_.type_of(data_);
    const DType wide = is_float(dtype) && has_float64 ? DType::Float64 : dtype;
    const auto place = [&](const loop::Axis& axis) {
      return flag("reverse") ? axis.size - 1 - axis.index() : axis.index();
    };
    const Edge identity = loops_.add(loop::ScalarValue{reduction_identity(loop::combiner_of(kind), wide)}, wide);
    const Edge term =
        apply(ScalarOp::Select, {comes_first(flag("exclusive") ? 1 : 0), converted(load(place(j_)), wide), identity});
    const Edge total = loops_.add(loop::Reduce{kind, {j_.id}}, wide, {term});
    store(result, {offset(place(i_), i_.size), stored_axes()}, {converted(total, dtype)});
  }

  void top_k(const std::vector<prim::Id>& results) {
    const Edge element = load(i_.index());
    const std::vector keys = {key_of(load(j_.index())), key_of(element)};
    const Edge wins =
        apply(ScalarOp::Select, {comes_first(1), apply(ScalarOp::LessEqual, keys), apply(ScalarOp::Less, keys)});
    const Edge rank =
        loops_.add(loop::Reduce{loop::Reduction::Sum, {j_.id}}, DType::Int64, {converted(wins, DType::Int64)});
    const Edge index = loops_.add(loop::Index{i_.size}, DType::Int64, {rank});
    region_.check_origins = {call_.origin};
    const Expr place = Expr::index({sym::SymbolKind::Indirect, 0}, i_.size);
    for (const prim::Id result : results) {
      const Expr kept = graph_[result].shape()[attributes_.get<int64_t>("axis")];
      const bool wants_positions = graph_[result].as<prim::Result>()->index == 1;
      store(result, {offset(place, kept), stored_axes(), {kept - 1 - place}},
            {wants_positions ? loops_.add(loop::ScalarValue{i_.index()}, DType::Int64) : element, index});
    }
  }

  FusedKernel finish() && {
    loops_ = loop::simplify_loops(std::move(loops_));
    auto sizes = abstract_sizes(loops_);
    return {std::move(region_), std::move(sizes)};
  }

 private:
  bool flag(std::string_view name) const { return attributes_.get_or<int64_t>(name, 0) != 0; }
  std::vector<loop::AxisId> stored_axes() const { return {outer_.id, i_.id, inner_.id}; }
  Expr offset(const Expr& place, const Expr& length) const {
    return (outer_.index() * length + place) * inner_.size + inner_.index();
  }
  Edge load(const Expr& place) {
    return loops_.add(loop::Load{offset(place, i_.size)}, loops_.type_of(data_), {data_});
  }
  void store(prim::Id result, loop::Store operation, std::vector<Edge> inputs) {
    const DType dtype = graph_[result].type.dtype;
    const Edge stored = loops_.add(std::move(operation), dtype, std::move(inputs));
    loops_.add(loop::Output{add_unique(region_.outputs, result)}, dtype, {stored});
  }
  Edge comes_first(int gap) { return loops_.add(loop::Predicate{{i_.index() - j_.index() - gap}}, DType::Bool); }
  Edge apply(ScalarOp op, std::vector<Edge> inputs) {
    const DType dtype = is_comparison(op) ? DType::Bool : loops_.type_of(inputs.back());
    return loops_.add(loop::Compute{op}, dtype, std::move(inputs));
  }
  Edge converted(Edge value, DType dtype, ScalarOp op = ScalarOp::Cast) {
    return loops_.type_of(value) == dtype ? value : loops_.add(loop::Compute{op}, dtype, {value});
  }

  /// An unsigned number that is least for the best element. The two zeros are equal, and NaN is above everything.
  Edge key_of(Edge element) {
    const DType dtype = loops_.type_of(element);
    const bool is_wide = info(dtype).bits == 64;
    const DType key_type = is_wide ? DType::UInt64 : DType::UInt32;
    const auto number = [&](Scalar value) { return loops_.add(loop::ScalarValue{value}, key_type); };
    const Scalar sign = is_wide ? INT64_MIN : Scalar{1} << 31;
    Edge key = is_float(dtype) ? converted(converted(element, compute_type(dtype)), key_type, ScalarOp::Bitcast)
                               : converted(element, key_type);
    if (is_signed(dtype)) key = apply(ScalarOp::Xor, {key, number(sign)});
    if (is_float(dtype)) {
      const Edge size = apply(ScalarOp::And, {key, number(is_wide ? INT64_MAX : INT32_MAX)});
      const Edge infinity = number(static_cast<Scalar>(encode_scalar(float_bits(HUGE_VAL), compute_type(dtype))));
      const Edge ordered =
          apply(ScalarOp::Select, {apply(ScalarOp::Equal, {size, key}), apply(ScalarOp::Add, {number(sign), size}),
                                   apply(ScalarOp::Sub, {number(sign), size})});
      key =
          apply(ScalarOp::Select, {apply(ScalarOp::Less, {infinity, size}), number(highest_scalar(key_type)), ordered});
    }
    return flag("largest") ? apply(ScalarOp::Not, {key}) : key;
  }

  const prim::Graph& graph_;
  const prim::Node& call_;
  const Attributes& attributes_;
  LoweredRegion region_;
  loop::Graph& loops_;
  loop::Axis outer_;
  loop::Axis i_;
  loop::Axis j_;
  loop::Axis inner_;
  Edge data_;
};

}  // namespace

void lower_calls(std::vector<KernelOrCall>& steps, const prim::Graph& graph, bool has_float64) {
  const auto consumers = prim::consumers_of(graph);
  for (KernelOrCall& step : steps) {
    if (!std::holds_alternative<prim::Id>(step)) continue;
    const prim::Id id = std::get<prim::Id>(step);
    const std::string& name = graph[id].as<prim::Call>()->name;
    if (name != "top_k" && name != "running_sum" && name != "running_product") continue;
    const DType dtype = graph[graph[id].inputs[0]].type.dtype;
    if (!is_numeric(dtype) || (dtype == DType::Float64 && !has_float64)) continue;
    RowCallLowering lowering(graph, id);
    if (name == "top_k") {
      lowering.top_k(consumers[id]);
    } else {
      lowering.running_total(name == "running_sum" ? loop::Reduction::Sum : loop::Reduction::Product,
                             consumers[id].front(), has_float64);
    }
    step = std::move(lowering).finish();
  }
}

}  // namespace symfuse::fusion
