#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/signature.h"
#include "operators/value_dependence.h"
#include "primitives/builder.h"

namespace symfuse::ops {

/// Turns the inputs of a part into values over new symbols, whose hints are read from example inputs.
class InputBinder {
 public:
  InputBinder(prim::Builder& builder, const graph::Model& model, const Part& part, std::span<const Datum> examples)
      : builder_(builder), model_(model), part_(part), examples_(examples) {}

  /// Call it for each input in turn. Gives no value for an omitted input that has an initializer.
  /// With `as_constant`, a tensor becomes a constant and gets no symbol.
  prim::Value bind(int input, Need need, bool as_constant);
  /// A symbol for the total of an integer input.
  sym::Expr sum_of(int input);
  /// A symbol for an element of a vector. A negative position counts from the end.
  sym::Expr element_of(int input, int position);

  const std::vector<InputSignature>& signature() const { return signature_; }

 private:
  sym::Expr create_symbol(std::string_view name, SymbolSource source, sym::Range range);
  sym::Shape shape_of(int input, const Tensor& example);
  prim::Value elements_of(int input, const Tensor& example, const sym::Shape& shape);
  const std::string& name_of(int input) const { return model_.values[part_.inputs[input].value].name; }

  prim::Builder& builder_;
  const graph::Model& model_;
  const Part& part_;
  std::span<const Datum> examples_;
  std::vector<InputSignature> signature_;
  std::set<std::string> names_;
};

}  // namespace symfuse::ops
