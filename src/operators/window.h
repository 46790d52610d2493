#pragma once

#include <vector>

#include "operators/context.h"

/// The geometry of the sliding windows that convolutions and pools share.
namespace symfuse::ops {

/// How a window slides along one spatial axis.
struct WindowAxis {
  Expr input;
  Expr kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr pad_begin;
  Expr pad_end;
  Expr output;
  /// Whether some window may reach outside the input.
  bool overhangs = true;
  /// Whether it may even reach past the pads.
  bool exceeds_pads = false;

  /// The distance that a window covers.
  Expr extent() const { return (kernel - 1) * dilation + 1; }
  /// Where a tap of the window at `position` lies in the input.
  Expr source(const Expr& position, const Expr& tap) const { return position * stride + tap * dilation - pad_begin; }
};

using Window = std::vector<WindowAxis>;

Shape output_sizes(const Window& window);
Shape kernel_sizes(const Window& window);

/// The sizes of a channels-first tensor after its batch and channel.
Shape spatial_sizes(Value value);

/// An attribute with `count` entries of at least `lowest`, which is also their default.
std::vector<int64_t> per_axis(const Context& c, std::string_view name, int count, int64_t lowest);

/// From the attributes strides, dilations, pads, auto_pad and ceil_mode. With `keeps_short`, as in pools, an input
/// that is shorter than the window by less than a stride still gives one position.
Window sliding_window(const Context& c, const Shape& input, const Shape& kernel, bool keeps_short = false);

/// The window of the convolution that this node transposes: its `output` is the node's input and the other way round.
/// From the attributes strides, dilations, pads, auto_pad, output_padding and output_shape.
Window transposed_window(const Context& c, const Shape& input, const Shape& kernel);

/// A view through the window, which gives `fill` outside the value.
Value window_view(Value value, const Window& window, const Shape& shape, const prim::IndexMap& source_index,
                  Value fill);

/// The lists one after another.
std::vector<Expr> joined(std::initializer_list<std::vector<Expr>> lists);

}  // namespace symfuse::ops
