#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "operators/value_dependence.h"
#include "primitives/builder.h"

namespace symfuse::ops {

/// What a lowering assumed of an input, beyond the guards on its symbols.
struct InputSignature {
  prim::Form form = prim::Form::None;
  DType dtype = DType::Undefined;
  int rank = 0;
  /// Of an input whose contents decide a shape, and that cannot be had as symbols.
  std::optional<Tensor> contents;

  bool matches(const Datum& input) const;
};

/// Such as "a tensor of float32 with shape [2, 3]".
std::string describe(const Datum& datum);
std::string describe(const InputSignature& signature);

/// An input past the end of the list counts as omitted.
inline const Datum& input_at(std::span<const Datum> inputs, size_t index) {
  static const Datum kOmitted;
  return index < inputs.size() ? inputs[index] : kOmitted;
}

/// The value of a symbol, for inputs that match the signature. An element past the end reads as 0: the guards on the
/// input's sizes come first, and fail.
int64_t read_symbol(const sym::SymbolSource& source, std::span<const Datum> inputs);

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

  const std::vector<InputSignature>& signature() const { return signature_; }

 private:
  sym::Expr create_symbol(std::string_view name, sym::SymbolSource source, sym::Range range);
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
