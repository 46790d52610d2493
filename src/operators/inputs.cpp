#include "operators/inputs.h"

#include <algorithm>
#include <cstdlib>

#include "base/algorithm.h"

namespace symfuse::ops {
namespace {

using prim::Form;
using Source = SymbolSource;

sym::Range range_of(DType dtype) {
  if (is_float(dtype) || dtype == DType::UInt64) return {};
  return {lowest_scalar(dtype), highest_scalar(dtype)};
}

/// A name from a model as an identifier, so that expressions over it stay readable.
std::string identifier(std::string_view name) {
  constexpr size_t kMostLetters = 48;
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  std::string text;
  for (const char letter : name.substr(name.size() - std::min(name.size(), kMostLetters))) {
    if (is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      text += letter;
    } else if (!text.empty() && text.back() != '_') {
      text += '_';
    }
  }
  return text.empty() || is_digit(text[0]) ? "v" + text : text;
}

}  // namespace

prim::Value InputBinder::bind(int input, Need need, bool as_constant) {
  const PartInput& declared = part_.inputs[input];
  const Datum& example = input_at(examples_, input);
  InputSignature& signature = signature_.emplace_back();
  if (declared.value == graph::kNoValue) return {};
  if (const auto* sequence = std::get_if<Sequence>(&example)) {
    DType dtype = sequence->empty() ? declared.type.element : sequence->front().dtype();
    if (dtype == DType::Undefined) dtype = model_.values[declared.value].type.element;
    signature = {Form::Sequence, dtype};
    return builder_.input(input, {dtype, {}, Form::Sequence});
  }
  const auto* tensor = std::get_if<Tensor>(&example);
  if (tensor == nullptr) {
    return part_.takes_feeds && model_.values[declared.value].constant ? prim::Value() : builder_.none();
  }
  signature = {Form::Tensor, tensor->dtype(), tensor->rank()};
  if (as_constant) return builder_.constant(*tensor);

  sym::ShapeEnv& env = builder_.env();
  env.set_context(format("input '{}'", name_of(input)));
  const sym::Shape shape = shape_of(input, *tensor);
  const bool is_fixed = !declared.elements.empty() && all_of(declared.elements, [](auto e) { return e.has_value(); });
  if (is_fixed) return elements_of(input, *tensor, shape);
  if (need >= Need::Elements && is_numeric(tensor->dtype())) {
    if (tensor->element_count() <= kMostValueSymbols) return elements_of(input, *tensor, shape);
    env.decide(sym::less(kMostValueSymbols, sym::product(shape)));
  }
  if (need != Need::Contents) return builder_.input(input, {tensor->dtype(), shape});
  signature.contents = Tensor::copy_of(tensor->view());
  return builder_.constant(*signature.contents);
}

sym::Expr InputBinder::sum_of(int input) {
  return create_symbol("sum_" + name_of(input), {Source::Kind::Sum, input}, range_of(signature_[input].dtype));
}

sym::Expr InputBinder::element_of(int input, int position) {
  const std::string name = format("{}_{}{}", name_of(input), position < 0 ? "back" : "", std::abs(position));
  return create_symbol(name, {Source::Kind::Element, input, position}, range_of(signature_[input].dtype));
}

sym::Expr InputBinder::create_symbol(std::string_view name, Source source, sym::Range range) {
  std::string unique = identifier(name);
  while (!names_.insert(unique).second) unique += format("_{}", names_.size());
  return builder_.env().create_symbol({std::move(unique), source, read_symbol(source, examples_)}, range);
}

sym::Shape InputBinder::shape_of(int input, const Tensor& example) {
  const auto declared = part_.inputs[input].type.shape.value_or(std::vector<graph::Dimension>(example.rank()));
  // A scalar may be fed as one element of any rank.
  if (declared.empty()) return {example.shape().begin(), example.shape().end()};
  ensure(count_of(declared) == example.rank(), "an input has the rank that is known of it");
  return mapped(iota_range(0, example.rank()), [&](int axis) {
    const auto& [size, name, denotation] = declared[axis];
    if (size >= 0) return sym::Expr(size);
    return create_symbol(name.empty() ? format("{}_dim{}", name_of(input), axis) : name,
                         {Source::Kind::Dimension, input, axis}, sym::kSizeRange);
  });
}

prim::Value InputBinder::elements_of(int input, const Tensor& example, const sym::Shape& shape) {
  for (const sym::Expr& size : shape) builder_.env().specialize(size);
  const auto& fixed = part_.inputs[input].elements;
  const auto element = [&](int k) {
    if (k < count_of(fixed) && fixed[k]) return sym::Expr(fixed[k].value_or(0));
    return create_symbol(example.rank() == 0 ? name_of(input) : format("{}_{}", name_of(input), k),
                         {Source::Kind::Element, input, k}, range_of(example.dtype()));
  };
  return builder_.symbolic(example.dtype(), example.shape(),
                           mapped(iota_range(0, static_cast<int>(example.element_count())), element));
}

}  // namespace symfuse::ops
