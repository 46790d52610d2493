// Lowers a model for made-up sizes, and keeps the errors that would come with any others too.
#include "operators/fit.h"

#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/algorithm.h"
#include "operators/registry.h"
#include "primitives/type_error.h"

namespace symfuse::ops {
namespace {

using graph::ValueId;

/// Each stands for all open sizes in turn. Many numbers divide them, so that most operators take them.
constexpr int64_t kMadeUpSize = 96;
constexpr int64_t kOtherMadeUpSize = 192;
constexpr int kMadeUpRank = 2;

bool is_expected(const sym::Guard& guard) { return guard.kind == sym::Guard::Kind::Expectation; }

/// Whether the guard makes a size a number, or rules one out. Ranks and sizes may then follow from the made-up size.
bool pins_a_size(const sym::Guard& guard) {
  const auto& [left, relation, right] = guard.condition;
  return is_expected(guard) && relation != sym::Relation::LessEqual &&
         (relation == sym::Relation::NotEqual || left.is_constant() || right.is_constant());
}

/// Such as that an input is not empty, which for some operators means that it is given.
bool bounds_a_size(const sym::Guard& guard) {
  return is_expected(guard) && guard.condition.relation == sym::Relation::LessEqual;
}

using Dimensions = std::vector<graph::Dimension>;

/// What is certain of the shape of a result that only a run can size, given the rank of the node's first input.
std::optional<Dimensions> data_dependent_shape(const graph::Node& node, int result, int rank) {
  if (node.op_type == "NonZero") return Dimensions{{rank}, {}};
  if (node.op_type == "NonMaxSuppression") return Dimensions{{}, {3}};
  if (node.op_type != "Compress" && node.op_type != "Unique") return std::nullopt;
  return Dimensions(result == 0 && node.attributes.has("axis") ? rank : 1);
}

/// Undefined unless a step has made the value as maps, from values and keys.
DType key_of_maps(Value value) {
  const prim::NodeTable& nodes = value.builder().nodes();
  if (!nodes[value.id()].is<prim::Result>()) return DType::Undefined;
  const prim::Node& call = nodes[nodes[value.id()].inputs[0]];
  return call.as<prim::Call>()->name == "zip_maps" ? nodes[call.inputs[1]].type.dtype : DType::Undefined;
}

class FitCheck {
 public:
  FitCheck(const graph::Model& model, int64_t made_up_size)
      : model_(model), made_up_size_(made_up_size), builder_(env_) {}

  std::optional<Error> first_misfit(const Part& part) {
    declare_inputs(part);
    for (const PartNode& item : part.nodes) {
      if (auto misfit = take(model_.nodes[item.node])) return misfit;
    }
    if (auto misfit = find_element_types(part)) return misfit;
    for (const ValueId id : part.outputs) {
      const graph::Value& output = model_.values[id];
      const Value found = value_of(id);
      const DType declared = output.type.element;
      if (found.form() != prim::Form::Tensor || declared == DType::Undefined || declared == found.dtype()) continue;
      return prim::TypeError(format("the output '{}' is declared as {}, but is computed as {}", output.name,
                                    to_string(declared), to_string(found.dtype())));
    }
    return std::nullopt;
  }

  std::vector<graph::DeclaredType> output_types(const Part& part) {
    declare_inputs(part);
    const auto shapes = find_shapes(part);
    trusts_declarations_ = true;
    find_element_types(part);
    return mapped(part.outputs, [&](ValueId id) {
      graph::DeclaredType type = model_.values[id].type;
      if (const Value found = value_of(id); found && type.element == DType::Undefined) {
        type.element = found.dtype();
        type.sequence = type.sequence || found.form() == prim::Form::Sequence;
        type.map_key = key_of_maps(found);
      }
      if (const auto shape = shapes.find(id); shape != shapes.end() && !type.shape) type.shape = shape->second;
      return type;
    });
  }

 private:
  void declare_inputs(const Part& part) {
    for (const PartInput& input : part.inputs) known_[input.value] = declared_input(input.type);
  }

  /// Of the outputs whose ranks are certain. Their sizes are open too, once a guard has assumed anything of the feeds.
  std::unordered_map<ValueId, Dimensions> find_shapes(const Part& part) {
    const auto name_of = [&](const Expr& size) {
      const auto symbol = size.as_symbol();
      return symbol && env_.symbols()[symbol->id].name != "?" ? env_.symbols()[symbol->id].name : "";
    };
    const auto is_declared = [&](const sym::Guard& guard) {
      const auto& [left, relation, right] = guard.condition;
      return !is_expected(guard) || (!pins_a_size(guard) && !name_of(left).empty() && name_of(left) == name_of(right));
    };
    std::unordered_map<ValueId, Dimensions> shapes;
    const auto note = [&](ValueId id) {
      const Value found = contains(part.outputs, id) ? value_of(id) : Value();
      if (found.form() != prim::Form::Tensor || is_guessing_) return;
      const bool is_certain = all_of(env_.guards(), is_declared);
      shapes.emplace(id, mapped(found.shape(), [&](const Expr& size) {
                       if (!is_certain) return graph::Dimension();
                       return graph::Dimension{size.is_constant() ? size.constant_term() : -1, name_of(size)};
                     }));
    };
    for (const ValueId id : part.outputs) note(id);
    for (const PartNode& item : part.nodes) {
      const graph::Node& node = model_.nodes[item.node];
      take(node);
      for (int k = 0; k < count_of(node.outputs); ++k) {
        note(node.outputs[k]);
        if (auto shape = pending_shape(node, k); shape && !is_guessing_) shapes.emplace(node.outputs[k], *shape);
      }
    }
    return shapes;
  }

  std::optional<Dimensions> pending_shape(const graph::Node& node, int result) {
    if (value_of(node.outputs[result]).form() != prim::Form::Pending || node.inputs.empty()) return std::nullopt;
    const Value first = value_of(node.inputs[0]);
    return first.form() == prim::Form::Tensor ? data_dependent_shape(node, result, first.rank()) : std::nullopt;
  }

  /// Goes into subgraphs and past what only a run can tell, with made-up tensors in its place.
  std::optional<Error> find_element_types(const Part& part) {
    is_guessing_ = true;
    const auto is_open = [&](ValueId id) {
      return id != graph::kNoValue && (!value_of(id) || value_of(id).form() == prim::Form::Pending);
    };
    for (const PartNode& item : part.nodes) {
      const graph::Node& node = model_.nodes[item.node];
      const auto is_unknown = [&](ValueId id) { return id != graph::kNoValue && !value_of(id); };
      auto misfit = any_of(node.outputs, is_unknown) ? take(node) : std::nullopt;
      for (const int64_t first : {1, -1}) {  // a Reshape needs the second
        if (!misfit && any_of(node.outputs, is_unknown)) misfit = take_with_made_up_values(node, first);
      }
      for (const graph::GraphId subgraph : subgraphs_of(node.attributes)) {
        if (!misfit) misfit = take_subgraph(node, subgraph);
      }
      if (misfit && !trusts_declarations_) return misfit;
      for (int k = 0; k < count_of(node.outputs); ++k) {
        if (!is_open(node.outputs[k])) continue;
        known_[node.outputs[k]] =
            declared_input({.element = open_element_type(node, k), .shape = pending_shape(node, k)});
      }
    }
    return std::nullopt;
  }

  std::optional<Error> take_subgraph(const graph::Node& node, graph::GraphId subgraph) {
    const Part body = nested_part(model_, subgraph);
    for (const PartInput& input : body.inputs) known_[input.value] = declared_input(model_.values[input.value].type);
    const auto misfit = find_element_types(body);
    if (!misfit) return std::nullopt;
    return Error(misfit->code(), format("{}: {}", describe(node), misfit->what()));
  }

  /// The inputs whose contents decide shapes hold `first` and then ones.
  std::optional<Error> take_with_made_up_values(const graph::Node& node, int64_t first) {
    std::vector<std::pair<ValueId, Value>> real;
    for (const int input : find_operator(node)->value_inputs) {
      const Value given = input < count_of(node.inputs) ? value_of(node.inputs[input]) : Value();
      if (given.form() != prim::Form::Tensor || !is_numeric(given.dtype())) continue;
      if (model_.values[node.inputs[input]].constant) continue;
      const Expr count = given.element_count();
      const int64_t length = count.is_constant() && count.constant_term() <= kMadeUpSize ? count.constant_term() : 1;
      const Tensor made_up(given.dtype(), given.rank() == 0 ? std::vector<int64_t>() : std::vector{length});
      for (int64_t k = 0; k < length; ++k) {
        store_scalar(made_up.data(), k, made_up.dtype(), convert(k == 0 ? first : 1, DType::Int64, made_up.dtype()));
      }
      real.emplace_back(node.inputs[input], std::exchange(known_[node.inputs[input]], builder_.constant(made_up)));
    }
    auto misfit = real.empty() ? std::nullopt : take(node);
    for (; !real.empty(); real.pop_back()) known_[real.back().first] = real.back().second;
    return misfit;
  }

  /// Undefined unless the result is known to be a tensor.
  DType open_element_type(const graph::Node& node, int result) {
    const ValueId id = node.outputs[result];
    if (value_of(id)) return value_of(id).dtype();
    const graph::DeclaredType* type = &model_.values[id].type;
    std::vector<DType> computed;
    for (const graph::GraphId subgraph : subgraphs_of(node.attributes)) {
      if (node.op_type == "SequenceMap") break;
      const std::vector<ValueId>& inner = model_.graphs[subgraph.index].outputs;
      const int at = node.op_type == "Loop" ? result + 1 : result;  // after the condition
      if (at >= count_of(inner)) return DType::Undefined;
      if (type->element == DType::Undefined) type = &model_.values[inner[at]].type;
      const Value found = value_of(inner[at]);
      add_unique(computed, found.form() == prim::Form::Tensor ? found.dtype() : DType::Undefined);
    }
    if (type->is_list() || type->optional) return DType::Undefined;
    if (computed.size() == 1 && computed[0] != DType::Undefined) return computed[0];
    return trusts_declarations_ ? type->element : DType::Undefined;
  }

  Value declared_input(const graph::DeclaredType& type) {
    const int index = input_count_++;
    if (type.is_list() || type.optional || type.element == DType::Undefined) return {};
    const auto shape = type.shape.value_or(std::vector<graph::Dimension>(kMadeUpRank));
    if (count_of(shape) > prim::Builder::kMostDimensions) return {};
    is_guessing_ = is_guessing_ || !type.shape;
    const auto size = [&](const graph::Dimension& dimension) {
      if (dimension.size >= 0) return Expr(dimension.size);
      return env_.create_symbol({dimension.name.empty() ? "?" : dimension.name, {}, made_up_size_});
    };
    return builder_.input(index, {type.element, mapped(shape, size)});
  }

  /// Nothing if the value is unknown.
  Value value_of(ValueId id) {
    if (id == graph::kNoValue) return {};
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const auto& constant = model_.values[id].constant;
    if (!constant || constant->rank() > prim::Builder::kMostDimensions) return {};
    return known_[id] = builder_.constant(*constant);
  }

  /// The node's results stay unknown where only a run can tell.
  std::optional<Error> take(const graph::Node& node) {
    const auto is_known = [&](ValueId id) { return value_of(id) && value_of(id).form() != prim::Form::Pending; };
    if (!subgraphs_of(node.attributes).empty() || !all_of(values_read(model_, {node.id}), is_known)) return {};
    Context context{builder_, model_, node, mapped(node.inputs, [&](ValueId id) { return value_of(id); }), {}};
    const size_t earlier_guards = env_.guards().size();
    const auto added = [&](auto kind) { return any_of(std::span(env_.guards()).subspan(earlier_guards), kind); };
    try {
      const Values results = lower_operator(*find_operator(node), context);
      for (size_t k = 0; k < node.outputs.size(); ++k) {
        if (node.outputs[k] == graph::kNoValue) continue;
        if (k >= results.size()) throw prim::TypeError(format("it has no output {}", k));
        known_[node.outputs[k]] = results[k];
      }
    } catch (const NeedsData&) {  // NOLINT(bugprone-empty-catch): the results stay unknown
    } catch (const Error& error) {
      const bool is_unsupported = error.code() == ErrorCode::Unsupported;
      const bool is_of_model = is_unsupported || error.code() == ErrorCode::InvalidGraph ||
                               dynamic_cast<const sym::FixedSizesError*>(&error) != nullptr;
      const bool is_sure = !is_guessing_ && !added(pins_a_size) && !added(bounds_a_size);
      if ((is_of_model && is_sure) || dynamic_cast<const prim::TypeError*>(&error) != nullptr) {
        return Error(is_unsupported ? error.code() : ErrorCode::InvalidGraph,
                     format("{}: {}", describe(node), error.what()));
      }
    }
    is_guessing_ = is_guessing_ || added(pins_a_size);
    return std::nullopt;
  }

  const graph::Model& model_;
  int64_t made_up_size_;
  int input_count_ = 0;
  sym::ShapeEnv env_;
  prim::Builder builder_;
  std::unordered_map<ValueId, Value> known_;
  /// From then on, only the element types are certain.
  bool is_guessing_ = false;
  /// Whether `value_info` fills in what cannot be computed. It may be wrong, so no model is refused on its word.
  bool trusts_declarations_ = false;
};

}  // namespace

void check_fit(const graph::Model& model, const Part& part) {
  const auto misfit = FitCheck(model, kMadeUpSize).first_misfit(part);
  // A made-up size that happens to be one of the model's own can make an open size seem fixed.
  if (misfit && FitCheck(model, kOtherMadeUpSize).first_misfit(part)) throw Error(*misfit);
}

std::vector<graph::DeclaredType> infer_output_types(const graph::Model& model, const Part& part) {
  auto types = mapped(part.outputs, [&](ValueId id) { return model.values[id].type; });
  const auto is_whole = [](const auto& type) {
    return type.element != DType::Undefined && (type.shape || type.is_list());
  };
  return all_of(types, is_whole) ? types : FitCheck(model, kMadeUpSize).output_types(part);
}

}  // namespace symfuse::ops
