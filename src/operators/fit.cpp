// Lowers a model for made-up sizes, and keeps the errors that would come with any others too.
#include "operators/fit.h"

#include <optional>
#include <span>
#include <unordered_map>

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

class FitCheck {
 public:
  FitCheck(const graph::Model& model, int64_t made_up_size)
      : model_(model), made_up_size_(made_up_size), builder_(env_) {}

  std::optional<Error> first_misfit(const Part& part) {
    for (int k = 0; k < count_of(part.inputs); ++k)
      known_[part.inputs[k].value] = declared_input(k, part.inputs[k].type);
    for (const PartNode& item : part.nodes) {
      if (auto misfit = take(model_.nodes[item.node])) return misfit;
    }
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

 private:
  Value declared_input(int index, const graph::DeclaredType& type) {
    if (type.sequence || type.optional || type.element == DType::Undefined) return {};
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
      for (size_t k = 0; k < node.outputs.size() && k < results.size(); ++k) {
        if (node.outputs[k] != graph::kNoValue) known_[node.outputs[k]] = results[k];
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
  sym::ShapeEnv env_;
  prim::Builder builder_;
  std::unordered_map<ValueId, Value> known_;
  /// From then on, only the element types are certain.
  bool is_guessing_ = false;
};

}  // namespace

void check_fit(const graph::Model& model, const Part& part) {
  const auto misfit = FitCheck(model, kMadeUpSize).first_misfit(part);
  // A made-up size that happens to be one of the model's own can make an open size seem fixed.
  if (misfit && FitCheck(model, kOtherMadeUpSize).first_misfit(part)) throw Error(*misfit);
}

}  // namespace symfuse::ops
