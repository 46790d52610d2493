#include "operators/fit.h"

#include <span>
#include <unordered_map>

#include "base/algorithm.h"
#include "operators/registry.h"

namespace symfuse::ops {
namespace {

using graph::ValueId;

/// Stands for every open size. Many numbers divide it, so that most operators take it.
constexpr int64_t kMadeUpSize = 96;

/// Whether the guard makes a size a number, or rules one out. Ranks and sizes may then follow from the made-up size.
bool pins_a_size(const sym::Guard& guard) {
  const auto& [left, relation, right] = guard.condition;
  return guard.kind == sym::Guard::Kind::Expectation && relation != sym::Relation::LessEqual &&
         (relation == sym::Relation::NotEqual || left.is_constant() || right.is_constant());
}

class FitCheck {
 public:
  explicit FitCheck(const graph::Model& model) : model_(model), builder_(env_) {}

  void run(const Part& part) {
    for (int k = 0; k < count_of(part.inputs); ++k)
      known_[part.inputs[k].value] = declared_input(k, part.inputs[k].type);
    for (const Step& step : part.steps) {
      const graph::Node& node = model_.nodes[step.node];
      const Values results = try_to_lower(node);
      if (is_guessing()) break;
      for (size_t k = 0; k < node.outputs.size() && k < results.size(); ++k) {
        if (node.outputs[k] != graph::kNoValue) known_[node.outputs[k]] = results[k];
      }
    }
    for (const ValueId id : part.outputs) check_output(model_.values[id], value_of(id));
  }

 private:
  Value declared_input(int index, const graph::DeclaredType& type) {
    if (!type.shape || type.sequence || type.optional || type.element == DType::Undefined) return {};
    if (count_of(*type.shape) > prim::Builder::kMostDimensions) return {};
    const auto size = [&](const graph::Dimension& dimension) {
      if (dimension.size >= 0) return Expr(dimension.size);
      return env_.create_symbol({dimension.name.empty() ? "?" : dimension.name, {}, kMadeUpSize});
    };
    return builder_.input(index, {type.element, mapped(*type.shape, size)});
  }

  /// Nothing if the value is unknown.
  Value value_of(ValueId id) {
    if (id == graph::kNoValue) return {};
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const auto& constant = model_.values[id].constant;
    if (!constant || constant->rank() > prim::Builder::kMostDimensions) return {};
    return known_[id] = builder_.constant(*constant);
  }

  bool is_guessing() {
    is_guessing_ = is_guessing_ || any_of(std::span(env_.guards()).subspan(guards_seen_), pins_a_size);
    guards_seen_ = env_.guards().size();
    return is_guessing_;
  }

  /// Gives no results where only a run can tell.
  Values try_to_lower(const graph::Node& node) {
    const auto is_known = [&](ValueId id) { return value_of(id) && value_of(id).form() != prim::Form::Pending; };
    if (!subgraphs_of(node.attributes).empty() || !all_of(values_read(model_, {node.id}), is_known)) return {};
    Context context{builder_, model_, node, mapped(node.inputs, [&](ValueId id) { return value_of(id); }), {}};
    try {
      return lower_operator(*find_operator(node), context);
    } catch (const NeedsData&) {
      return {};
    } catch (const Error& error) {
      const bool is_of_sizes = dynamic_cast<const sym::FixedSizesError*>(&error) != nullptr;
      const bool is_unsupported = error.code() == ErrorCode::Unsupported;
      if (is_guessing() || !(is_of_sizes || is_unsupported || error.code() == ErrorCode::InvalidGraph)) return {};
      fail(is_unsupported ? error.code() : ErrorCode::InvalidGraph, "{}: {}", describe(node), error.what());
    }
  }

  static void check_output(const graph::Value& output, Value found) {
    const DType declared = output.type.element;
    if (found.form() != prim::Form::Tensor || declared == DType::Undefined || declared == found.dtype()) return;
    fail(ErrorCode::InvalidGraph, "the output '{}' is declared as {}, but is computed as {}", output.name,
         to_string(declared), to_string(found.dtype()));
  }

  const graph::Model& model_;
  sym::ShapeEnv env_;
  prim::Builder builder_;
  std::unordered_map<ValueId, Value> known_;
  size_t guards_seen_ = 0;
  bool is_guessing_ = false;
};

}  // namespace

void check_fit(const graph::Model& model, const Part& part) { FitCheck(model).run(part); }

}  // namespace symfuse::ops
