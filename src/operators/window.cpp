#include "operators/window.h"

#include "operators/arguments.h"

namespace symfuse::ops {
namespace {

std::string_view auto_pad(const Context& c) {
  // Some exporters write an empty string for the default.
  if (c.string_or("auto_pad", "").empty()) return "NOTSET";
  return choice(c, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// Everything but the sizes of the input and output, and automatic padding.
Window given_window(const Context& c, const Shape& kernel) {
  const int rank = count_of(kernel);
  const auto strides = per_axis(c, "strides", rank, 1);
  const auto dilations = per_axis(c, "dilations", rank, 1);
  const auto pads = auto_pad(c) == "NOTSET" ? per_axis(c, "pads", 2 * rank, 0) : std::vector<int64_t>(2L * rank);
  return mapped(iota_range(0, rank), [&](int k) {
    c.env().require(sym::less(0, kernel[k]), "a kernel cannot be empty");
    return WindowAxis{.kernel = c.env().simplify(kernel[k]),
                      .stride = strides[k],
                      .dilation = dilations[k],
                      .pad_begin = pads[k],
                      .pad_end = pads[rank + k]};
  });
}

/// Pads so that `positions` windows just cover `covered` elements.
void pad_to_cover(WindowAxis& axis, const Expr& positions, const Expr& covered, bool more_at_end) {
  const Expr total = sym::max((positions - 1) * axis.stride + axis.extent() - covered, 0);
  axis.pad_begin = sym::floor_div(more_at_end ? total : total + 1, 2);
  axis.pad_end = total - axis.pad_begin;
}

}  // namespace

Shape output_sizes(const Window& window) {
  return mapped(window, [](const WindowAxis& axis) { return axis.output; });
}

Shape kernel_sizes(const Window& window) {
  return mapped(window, [](const WindowAxis& axis) { return axis.kernel; });
}

Shape spatial_sizes(Value value) {
  check(value.rank() >= 3, "expected a batch, channels and at least one spatial axis, but got rank {}", value.rank());
  return sub_shape(value.shape(), 2, value.rank());
}

std::vector<int64_t> per_axis(const Context& c, std::string_view name, int count, int64_t lowest) {
  auto values = c.ints_or(name);
  if (values.empty()) values.resize(count, lowest);
  check(count_of(values) == count, "expected {} entries in the attribute '{}', but got {}", count, name, values.size());
  check(all_of(values, [&](int64_t value) { return value >= lowest && value <= INT32_MAX; }),
        "expected the attribute '{}' to lie between {} and {}, but got [{}]", name, lowest, INT32_MAX, join(values));
  return values;
}

Window sliding_window(const Context& c, const Shape& input, const Shape& kernel, bool keeps_short) {
  check(input.size() == kernel.size(), "the input has {} spatial axes, but the kernel has {}", input.size(),
        kernel.size());
  const std::string_view padding = auto_pad(c);
  Window window = given_window(c, kernel);
  for (int k = 0; k < count_of(window); ++k) {
    WindowAxis& axis = window[k];
    axis.input = input[k];
    const bool rounds_up = !padding.starts_with("SAME") && axis.stride > 1 && c.flag("ceil_mode");
    const Expr slack = axis.input + axis.pad_begin + axis.pad_end - axis.extent();
    if (padding.starts_with("SAME")) {
      axis.output = sym::floor_div(axis.input + axis.stride - 1, axis.stride);
      pad_to_cover(axis, axis.output, axis.input, padding == "SAME_UPPER");
    } else if (rounds_up) {
      // No window starts in the padding at the end.
      axis.output = sym::floor_div(sym::min(slack + axis.stride - 1, axis.input + axis.pad_begin - 1), axis.stride) + 1;
      axis.exceeds_pads = true;
    } else if (keeps_short && axis.stride > 1 && c.env().decide(sym::less(slack, 0))) {
      axis.output = sym::min(1 - sym::floor_div(-slack, axis.stride), axis.input);
      axis.exceeds_pads = true;
    } else {
      axis.output = sym::floor_div(slack, axis.stride) + 1;
    }
    c.env().require(sym::less_equal(0, axis.output), "the padded input must not be smaller than the kernel");
    axis.overhangs = axis.exceeds_pads || axis.pad_begin != 0 || axis.pad_end != 0;
  }
  return window;
}

Window transposed_window(const Context& c, const Shape& input, const Shape& kernel) {
  const int rank = count_of(input);
  check(count_of(kernel) == rank, "the input has {} spatial axes, but the kernel has {}", rank, kernel.size());
  const std::string_view padding = auto_pad(c);
  const auto extra = per_axis(c, "output_padding", rank, 0);
  // Some exporters include the batch and the channels.
  const int given = count_of(c.ints_or("output_shape"));
  const auto wanted = per_axis(c, "output_shape", given == rank + 2 ? given : rank, 0);
  Window window = given_window(c, kernel);
  for (int k = 0; k < rank; ++k) {
    WindowAxis& axis = window[k];
    axis.output = input[k];
    if (given > 0 || padding.starts_with("SAME")) {
      axis.input = given > 0 ? Expr(wanted[given - rank + k]) : input[k] * axis.stride;
      pad_to_cover(axis, axis.output, axis.input - extra[k], padding == "SAME_UPPER");
    } else {
      axis.input = (input[k] - 1) * axis.stride + axis.extent() + extra[k] - axis.pad_begin - axis.pad_end;
      c.env().require(sym::less_equal(0, axis.input), "the pads must not exceed the output");
    }
  }
  return window;
}

Value window_view(Value value, const Window& window, const Shape& shape, const prim::IndexMap& source_index,
                  Value fill) {
  const bool overhangs = any_of(window, [](const WindowAxis& axis) { return axis.overhangs; });
  prim::Builder& builder = value.builder();
  return overhangs ? builder.padded_view(value, shape, source_index, fill) : builder.view(value, shape, source_index);
}

std::vector<Expr> joined(std::initializer_list<std::vector<Expr>> lists) {
  std::vector<Expr> all;
  for (const auto& list : lists) append(all, list);
  return all;
}

}  // namespace symfuse::ops
