#include "jit/feeds.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/signature.h"
#include "runtime/gpu/device.h"

namespace symfuse::jit {
namespace {

using graph::DeclaredType;
using graph::Dimension;
using Sizes = std::vector<int64_t>;

std::string declared_text(const DeclaredType& type) {
  if (type.is_map()) {
    return format("a {} from {} to {}", type.sequence ? "sequence of maps" : "map", to_string(type.map_key),
                  to_string(type.element));
  }
  if (type.sequence) return format("a sequence of {}", to_string(type.element));
  const auto size = [](const Dimension& d) {
    if (d.size >= 0) return format("{}", d.size);
    return d.name.empty() ? "?" : d.name;
  };
  return format("a tensor{}{}", type.element == DType::Undefined ? "" : format(" of {}", to_string(type.element)),
                type.shape ? format(" with shape [{}]", join(*type.shape, ", ", size)) : "");
}

bool shape_fits(const DeclaredType& type, const Sizes& sizes) {
  const auto fits = [](const Dimension& declared, int64_t size) { return declared.size < 0 || declared.size == size; };
  return !type.shape || std::ranges::equal(*type.shape, sizes, fits);
}

void check_device_tensor(const Tensor& tensor, const runtime::Backend* backend) {
  if (backend == nullptr || backend->location() != tensor.location() || !is_numeric(tensor.dtype())) {
    fail(ErrorCode::InvalidArgument,
         "it is on the device '{}', where this call cannot take it; copy it to the CPU first",
         runtime::gpu::name_of(tensor.location()));
  }
  backend->check_tensor(tensor);
}

void check_feed(const graph::Value& input, const Datum& feed, bool need_data, const runtime::Backend* backend) {
  const DeclaredType& type = input.type;
  const auto check = [&](bool holds) {
    if (holds) return;
    fail(ErrorCode::InvalidArgument, "input '{}': expected {}, but got {}", input.name, declared_text(type),
         describe(feed));
  };
  const auto check_elements = [&](const Tensor& tensor, DType expected) {
    check(tensor.dtype() != DType::Undefined && (expected == DType::Undefined || tensor.dtype() == expected));
    if (tensor.placement() != Placement::Host) {
      with_context([&] { return format("input '{}'", input.name); },
                   [&] { check_device_tensor(tensor, type.is_list() ? nullptr : backend); });
    }
    if (need_data && tensor.data() == nullptr && tensor.element_count() > 0) {
      fail(ErrorCode::InvalidArgument, "input '{}' has no data", input.name);
    }
  };
  if (const auto* tensor = std::get_if<Tensor>(&feed)) {
    const bool stands_for_scalar = type.shape && type.shape->empty() && tensor->element_count() == 1;
    check(!type.is_list() && (stands_for_scalar || shape_fits(type, tensor->shape())));
    check_elements(*tensor, type.element);
  } else if (const auto* parts = type.is_map() ? std::get_if<Sequence>(&feed) : nullptr) {
    check(type.sequence ? is_map_sequence(feed) : is_map(feed));
    for (size_t k = 0; k < parts->size(); ++k) check_elements((*parts)[k], k % 2 == 0 ? type.element : type.map_key);
  } else if (const auto* sequence = std::get_if<Sequence>(&feed)) {
    check(type.sequence);
    for (const Tensor& element : *sequence) {
      check_elements(element, type.element);
      if (element.dtype() == sequence->front().dtype()) continue;
      fail(ErrorCode::InvalidArgument, "input '{}' is a sequence of more than one element type", input.name);
    }
  } else {
    check(type.optional || input.constant);
  }
}

const Hint* hint_for(const std::vector<Hint>& hints, int input) {
  const auto found = std::ranges::find(hints, input, &Hint::input);
  return found == hints.end() ? nullptr : &*found;
}

/// The shape of this many elements: the first open dimension takes what the fixed ones leave, and the others 1.
std::optional<Sizes> shape_with_count(const DeclaredType& type, int64_t count) {
  if (!type.shape) return Sizes{count};
  Sizes sizes = mapped(*type.shape, [](const Dimension& d) { return d.size < 0 ? 1 : d.size; });
  const int64_t fixed = checked_element_count(sizes);
  const auto open = std::ranges::find_if(*type.shape, [](const Dimension& d) { return d.size < 0; });
  if (open != type.shape->end() && fixed > 0) sizes[open - type.shape->begin()] = count / fixed;
  return checked_element_count(sizes) == count ? std::optional(sizes) : std::nullopt;
}

void check_shape_hint(const DeclaredType& type, const Hint& hint) {
  double count = 1;
  for (const int64_t size : hint.numbers) {
    if (size < 0) fail(ErrorCode::InvalidArgument, "a size is negative");
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (type.is_list() || !shape_fits(type, hint.numbers)) {
    fail(ErrorCode::InvalidArgument, "the input is {}", declared_text(type));
  }
  if (count >= static_cast<double>(sym::kSizeRange.high))
    fail(ErrorCode::InvalidArgument, "the element count overflows");
}

void check_value_hint(const DeclaredType& type, const Hint& hint, const Hint* shape_hint) {
  if (type.is_list() || (!is_integer(type.element) && type.element != DType::Bool)) {
    fail(ErrorCode::InvalidArgument, "only a tensor of integers takes one, but the input is {}", declared_text(type));
  }
  for (const int64_t number : hint.numbers) {
    if (convert(number, DType::Int64, type.element) == number && (number >= 0 || is_signed(type.element))) continue;
    fail(ErrorCode::InvalidArgument, "{} does not fit the input's type, {}", number, to_string(type.element));
  }
  const int64_t count = std::ssize(hint.numbers);
  if (shape_hint != nullptr && checked_element_count(shape_hint->numbers) != count) {
    fail(ErrorCode::InvalidArgument, "it has {} elements, but the shape hint is '{}'", count, shape_hint->text);
  }
  if (!shape_with_count(type, count)) {
    fail(ErrorCode::InvalidArgument, "it has {} elements, but the input is {}", count, declared_text(type));
  }
}

/// What is made up where there is no hint.
struct Defaults {
  int64_t size = 0;  // one for all open dimensions, so that those that an operator needs equal are
  int64_t first_element = 0;
  int64_t other_elements = 0;
};

class ExampleMaker {
 public:
  ExampleMaker(const graph::Model& model, const ops::Part& part, const GraphSettings& settings,
               std::span<const Datum> given)
      : model_(model), part_(part), settings_(settings), given_(given) {
    for (const Hint& hint : settings.hint_shapes) {
      const auto& shape = part.inputs[hint.input].type.shape;
      for (size_t k = 0; shape && k < shape->size(); ++k) sizes_by_name_.emplace((*shape)[k].name, hint.numbers[k]);
    }
    sizes_by_name_.erase("");
  }

  Datum example(int input, ops::Need need, const Defaults& defaults) {
    const Datum& given = input_at(given_, input);
    if (!given_.empty() && (!lacks_data(given) || need == ops::Need::Nothing)) return given;
    const graph::Value& value = model_.values[part_.inputs[input].value];
    const Hint* values = hint_for(settings_.hint_values, input);
    if (value.type.is_list()) return Sequence();
    if (value.constant && given_.empty() && values == nullptr && hint_for(settings_.hint_shapes, input) == nullptr) {
      return {};
    }
    Sizes shape = given_.empty() ? shape_of(input, need, values, defaults.size) : std::get<Tensor>(given).shape();
    const DType dtype = value.type.element == DType::Undefined ? DType::Float32 : value.type.element;
    if (need == ops::Need::Nothing) return Tensor(dtype, std::move(shape), nullptr, nullptr);

    Tensor tensor(dtype, std::move(shape));
    const bool is_hinted = values != nullptr && std::ssize(values->numbers) == tensor.element_count();
    if (!is_hinted) note_default(input, made_up_values_);
    for (int64_t k = 0; k < tensor.element_count() && is_numeric(dtype); ++k) {
      int64_t number = k == 0 ? defaults.first_element : defaults.other_elements;
      if (is_float(dtype)) number = 1;  // a scale or a step, as a rule
      store_scalar(tensor.data(), k, dtype, convert(is_hinted ? values->numbers[k] : number, DType::Int64, dtype));
    }
    return tensor;
  }

  const std::vector<std::string>& defaulted() const { return defaulted_; }
  bool made_up_sizes() const { return made_up_sizes_; }
  bool made_up_values() const { return made_up_values_; }

 private:
  void note_default(int input, bool& made_up) {
    add_unique(defaulted_, model_.values[part_.inputs[input].value].name);
    made_up = true;
  }

  Sizes shape_of(int input, ops::Need need, const Hint* values, int64_t default_size) {
    const DeclaredType& type = part_.inputs[input].type;
    if (const Hint* hint = hint_for(settings_.hint_shapes, input)) return hint->numbers;
    if (values != nullptr) return shape_with_count(type, std::ssize(values->numbers)).value_or(Sizes());
    const bool is_list = need >= ops::Need::Elements;
    return mapped(type.shape.value_or(std::vector<Dimension>(is_list ? 1 : 2)), [&](const Dimension& dimension) {
      if (dimension.size >= 0) return dimension.size;
      if (const auto named = sizes_by_name_.find(dimension.name); named != sizes_by_name_.end()) return named->second;
      note_default(input, made_up_sizes_);
      return is_list ? int64_t{2} : default_size;
    });
  }

  const graph::Model& model_;
  const ops::Part& part_;
  const GraphSettings& settings_;
  std::span<const Datum> given_;
  std::map<std::string, int64_t> sizes_by_name_;
  std::vector<std::string> defaulted_;
  bool made_up_sizes_ = false;
  bool made_up_values_ = false;
};

}  // namespace

bool lacks_data(const Datum& feed) {
  const auto* tensor = std::get_if<Tensor>(&feed);
  return tensor != nullptr && tensor->data() == nullptr && tensor->element_count() > 0;
}

void check_feeds(const graph::Model& model, const ops::Part& part, std::span<const Datum> feeds, bool need_data,
                 const runtime::Backend* backend) {
  if (feeds.size() > part.inputs.size()) {
    fail(ErrorCode::InvalidArgument, "expected at most {} inputs, but got {}", part.inputs.size(), feeds.size());
  }
  for (size_t k = 0; k < part.inputs.size(); ++k) {
    check_feed(model.values[part.inputs[k].value], input_at(feeds, k), need_data, backend);
  }
}

void resolve_hints(const graph::Model& model, const ops::Part& part, GraphSettings& settings) {
  const auto names = mapped(part.inputs, [&](const ops::PartInput& input) { return model.values[input.value].name; });
  const auto check_each = [&](std::string_view option, std::vector<Hint>& hints, const auto& check) {
    with_context([&] { return format("the option '{}'", option); }, [&] { find_hinted_inputs(hints, names); });
    for (const Hint& hint : hints) {
      with_context([&] { return format("the option '{}': the entry '{}'", option, hint.text); },
                   [&] { check(model.values[part.inputs[hint.input].value].type, hint); });
    }
  };
  check_each(kHintShapeOption, settings.hint_shapes, check_shape_hint);
  check_each(kHintValueOption, settings.hint_values, [&](const DeclaredType& type, const Hint& hint) {
    check_value_hint(type, hint, hint_for(settings.hint_shapes, hint.input));
  });
}

Examples make_examples(const graph::Model& model, const ops::Part& part, std::span<const ops::Need> needs,
                       const GraphSettings& settings, std::span<const Datum> given) {
  ExampleMaker maker(model, part, settings, given);
  Examples examples;
  const auto add = [&](const Defaults& defaults) -> const std::vector<Datum>& {
    return examples.candidates.emplace_back(mapped(
        iota_range(0, count_of(needs)), [&](int input) { return maker.example(input, needs[input], defaults); }));
  };
  // No size is 0 or 1. Many numbers divide the first; the others suit a model with a short table of positions.
  for (const int64_t size : {96, 8, 2}) {
    const auto& first = add({size, size, size});
    if (maker.made_up_values()) {
      // A Reshape's target has to hold the element count of some input.
      const auto data = std::ranges::find_if(first, lacks_data);
      if (data != first.end()) add({size, std::get<Tensor>(*data).element_count(), 1});
      for (const Defaults& defaults : {Defaults{size, 1, 1}, Defaults{size, -1, 1}, Defaults{size, 0, 0}})
        add(defaults);
    }
    if (!maker.made_up_sizes()) break;
  }
  examples.defaulted = maker.defaulted();
  return examples;
}

}  // namespace symfuse::jit
