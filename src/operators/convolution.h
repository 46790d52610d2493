#pragma once

#include "operators/window.h"

namespace symfuse::ops {

/// Convolves the channels-first `x` with `weights` as the node's attributes say, without a bias.
Value convolve(const Context& c, Value x, Value weights);

/// The window that the node's attributes give to these weights.
Window convolution_window(const Context& c, Value x, Value weights);

/// The attribute that counts groups, which must be positive.
int64_t group_count(const Context& c, std::string_view name = "group");

/// A scalar, or a vector with one element for each channel, shaped to broadcast against the channels-first `x`.
Value along_channels(Value vector, Value x);

/// Adds the optional vector along the channels.
Value with_bias(Value x, Value bias);

/// The sums of a convolution, with the filters last and perhaps divided into groups.
Value convolve_windows(Value x, Value weights, const Window& window, int64_t groups);
/// The window is that of the convolution that this one transposes.
Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups);

}  // namespace symfuse::ops
