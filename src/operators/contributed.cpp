// The smaller operators of com.microsoft. Most are standard ones under another name, or a few of them in a row.
#include "operators/attention.h"
#include "operators/convolution.h"
#include "operators/delegation.h"
#include "operators/families.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

/// Those that ONNX Runtime's optimizer joins with a product, and their attributes in the order of FusedConv's list.
struct Activation {
  std::string_view name;
  std::vector<std::string> parameters;
};

const Activation& activation_of(const Context& c) {
  static const std::vector<Activation> kActivations = {
      {"Celu", {"alpha"}},
      {"Clip", {"min", "max"}},
      {"Elu", {"alpha"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish"},
      {"Identity"},
      {"LeakyRelu", {"alpha"}},
      {"ParametricSoftplus", {"alpha", "beta"}},
      {"Relu"},
      {"ScaledTanh", {"alpha", "beta"}},
      {"Selu", {"alpha", "gamma"}},
      {"Sigmoid"},
      {"Softplus"},
      {"Softsign"},
      {"Tanh"},
      {"ThresholdedRelu", {"alpha"}},
  };
  const std::string name = c.string_or("activation", "");
  const auto found = std::ranges::find(kActivations, name.empty() ? "Identity" : name, &Activation::name);
  if (found == kActivations.end()) fail(ErrorCode::Unsupported, "the activation '{}' is not supported", name);
  return *found;
}

Values activated(const Context& c, Value x, graph::Attributes parameters) {
  constexpr int kClipHasAttributes = 10;
  return lower_as(c, activation_of(c).name, {x}, std::move(parameters), kClipHasAttributes);
}

Values fused_conv(Context& c) {
  Value y = with_bias(convolve(c, c.input(0), c.input(1)), c.optional_input(2));
  if (c.has_input(3)) y = y + with_shape(c.input(3), y.shape(), "the addend");
  const auto& names = activation_of(c).parameters;
  const auto given = c.attributes().get_or<std::vector<double>>("activation_params", {});
  check(given.size() >= names.size(), "the activation needs {} parameters, but has {}", names.size(), given.size());
  graph::Attributes parameters;
  for (size_t k = 0; k < names.size(); ++k) parameters.set(names[k], given[k]);
  return activated(c, y, std::move(parameters));
}

Values fused_gemm(Context& c) {
  graph::Attributes parameters;
  for (const std::string& name : activation_of(c).parameters) {
    if (c.attributes().has("activation_" + name)) parameters.set(name, c.float_or("activation_" + name, 0));
  }
  return activated(c, lower_as(c, "Gemm", c.inputs, c.attributes())[0], std::move(parameters));
}

/// The standard operator of the same name, as it was when it came.
template <int kOpset>
Values standard(Context& c) {
  return lower_as(c, c.node.op_type, c.inputs, c.attributes(), kOpset);
}

Values expand_dims(Context& c) { return lower_as(c, "Unsqueeze", {c.input(0), c.input(1)}); }

Values contributed_range(Context& c) {
  return lower_as(c, "Range", {c.input(0), c.input(1), c.has_input(2) ? c.input(2) : like(c.input(0), 1)});
}

Values transpose_matmul(Context& c) {
  const auto operand = [&](int k, std::string_view flag) {
    return c.flag(flag) && c.input(k).rank() > 1 ? swap_axes(c.input(k), -1, -2) : c.input(k);
  };
  return {scaled(matmul(operand(0, "transA"), operand(1, "transB")), c.float_or("alpha", 1))};
}

Values conv_transpose_with_dynamic_pads(Context& c) {
  graph::Attributes attributes = c.attributes();
  if (c.has_input(2)) attributes.set("pads", fixed_integers(c, 2));
  return lower_as(c, "ConvTranspose", {c.input(0), c.input(1), c.optional_input(3)}, std::move(attributes));
}

/// From the differences themselves, which keeps the distance of near points accurate.
Values distances(Context& c) {
  const Value a = with_rank(c.input(0), 2, "A");
  const Value difference = unsqueeze(a, 1) - with_shape(c.input(1), {c.input(1).size(0), a.size(1)}, "B");
  const Value squares = sum(difference * difference, {2}, false);
  return {choice(c, "metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? sqrt(squares) : squares};
}

Values inverse(Context& c) {
  const Value x = with_rank(c.input(0), 2, prim::Builder::kMostDimensions, "the input");
  check(is_float(x.dtype()), "expected an input of floats, but got {}", to_string(x.dtype()));
  c.env().require(sym::equal(x.size(-1), x.size(-2)), "the matrices must be square");
  return {
      convert(c.builder.call("invert", {}, {cast(x, DType::Float64)}, {{DType::Float64, x.shape()}})[0], x.dtype())};
}

Values unfold_tensor(Context& c) {
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("dim", -1));
  const int64_t size = c.attributes().get<int64_t>("size");
  const int64_t step = c.int_or("step", 1);
  check(size > 0 && step > 0, "expected a positive size and step, but got {} and {}", size, step);
  c.env().require(sym::less_equal(size, x.size(axis)), "a window must fit the axis");
  Shape shape = x.shape();
  shape[axis] = sym::floor_div(shape[axis] - size, step) + 1;
  shape.emplace_back(size);
  return {c.builder.view(x, shape, [&](const Index& at) {
    Index index(at.begin(), at.end() - 1);
    index[axis] = at[axis] * step + at.back();
    return index;
  })};
}

Values gated_add(Context& c) {
  if (c.has_input(3)) fail(ErrorCode::Unsupported, "the input 'gate_weight' is not supported");
  const Value x = c.input(0);
  Shape rows = x.shape();
  rows[x.axis(-1)] = 1;
  return {x + cast(with_shape(c.input(1), x.shape(), "Y") * with_shape(c.input(2), rows, "the gate"), x.dtype())};
}

Values scaled_silu(Context& c) {
  const Value x = convert(c.input(0), compute_type(c.input(0).dtype()));
  const Value factor =
      c.has_input(1) ? convert(as_scalar(c.input(1), "the scale"), x.dtype()) : like(x, c.float_or("alpha", 1));
  const Value z = cast(x * factor, c.input(0).dtype());
  return {z * cast(sigmoid(z), z.dtype())};
}

/// Each group in the last axis, scaled to a mean square of 1.
Value normalized_groups(const Context& c, Value groups) {
  return standardize(groups, {groups.rank() - 1}, c.float_or("epsilon", 1e-5), false).value;
}

Values gated_rms_norm(Context& c) {
  const Value x = c.input(0);
  const Value scale = convert(with_rank(c.input(1), 1, "the scale"), x.dtype());
  const Value gate = with_shape(c.input(2), x.shape(), "the gate");
  c.env().require(sym::less(0, scale.size(0)), "the scale cannot be empty");
  const Expr heads = divide_evenly(c.env(), x.size(-1), scale.size(0), "the scale's length must divide the last axis");
  const Value y = reshape(normalized_groups(c, split_axis(x, x.axis(-1), heads, scale.size(0))) * scale, x.shape());
  return {y * (choice(c, "activation", {"silu", "swish", "sigmoid"}) == "sigmoid" ? sigmoid(gate) : swish(gate, 1))};
}

Values branchwise_rms_norm(Context& c) {
  Value x = c.input(0);
  const int64_t branches = c.int_or("num_branches", 0);
  check(branches >= 0, "there cannot be {} branches", branches);
  if (branches > 0) {
    x = split_axis(x, x.axis(-1), branches,
                   divide_evenly(c.env(), x.size(-1), branches, "the branches must divide the last axis"));
  }
  Value y = normalized_groups(c, with_rank(x, 2, prim::Builder::kMostDimensions, "the input"));
  if (c.has_input(1)) {
    const Value scale = convert(c.input(1), x.dtype());
    const bool is_shared = c.env().decide(sym::equal(scale.element_count(), x.size(-1)));
    y = y * reshape(scale, is_shared ? Shape{x.size(-1)} : Shape{x.size(-2), x.size(-1)});
  }
  return {reshape(y, c.input(0).shape())};
}

void refuse_unless(const Context& c, std::string_view attribute, int64_t usual) {
  if (c.int_or(attribute, usual) == usual) return;
  fail(ErrorCode::Unsupported, "the attribute '{}' is supported only as {}", attribute, usual);
}

Values contributed_linear_attention(Context& c) {
  refuse_unless(c, "state_window", 0);
  return standard<27>(c);
}

Values linear_attention_gate(Context& c) {
  const Value a = convert(c.input(0), DType::Float32);
  const auto per_head = [&](int k) { return with_shape(c.input(k), {a.size(-1)}, "a vector over the heads"); };
  const Value decay = per_head(2) * lower_as(c, "Softplus", {a + per_head(1)})[0];
  return {convert(decay, c.input(0).dtype()), c.has_input(3) ? sigmoid(c.input(3)) : Value()};
}

Values contributed_causal_conv(Context& c) {
  for (const char* name : {"channels_last", "input_channel_offset", "input_channels", "state_length",
                           "state_update_capacity", "state_window"}) {
    refuse_unless(c, name, 0);
  }
  refuse_unless(c, "ndim", 1);
  refuse_unless(c, "state_channels_last", -1);
  return standard<29>(c);
}

/// Each pair of features is turned by the position in time, height or width.
Values multimodal_rotary_embedding(Context& c) {
  refuse_unless(c, "is_packed_batching", 0);
  const Value x = with_rank(c.input(0), 3, 4, "the input");
  const auto sections = c.ints_or("mrope_section");
  check(sections.size() == 3 && all_of(sections, [](int64_t size) { return size >= 0 && size <= INT16_MAX; }),
        "expected three sizes in 'mrope_section', but got [{}]", join(sections));
  const int64_t pairs = sections[0] + sections[1] + sections[2];
  const int64_t layout = c.int_or("mrope_layout", 0);
  check(layout == 0 || layout == 1, "the layout {} is unknown", layout);
  check(contains(std::array{int64_t{0}, 2 * pairs}, c.int_or("rotary_embedding_dim", 0)),
        "the sections must add up to half of 'rotary_embedding_dim'");
  const auto streams = mapped(iota_range(0, static_cast<int>(pairs)), [&](int k) -> int64_t {
    if (layout == 1) return k < 3 * sections[k % 3] ? k % 3 : 0;
    return (k >= sections[0] ? 1 : 0) + (k >= sections[0] + sections[1] ? 1 : 0);
  });
  const int64_t count = c.int_or("num_heads", 0);
  const Value heads =
      x.rank() == 4
          ? x
          : split_heads(x, count > 0 ? Expr(count) : sym::floor_div(x.size(2), std::max<int64_t>(2 * pairs, 1)));
  const Value given = with_shape(c.input(1), {3, heads.size(0), heads.size(2)}, "the positions");
  const Value at =
      merge_axes(take(transpose(given, {1, 2, 0}), c.builder.constant(tensor_of(DType::Int64, streams)), 2), 0);
  const auto angles = [&](int k) {
    const Value table = with_shape(c.input(k), {c.input(2).size(0), pairs}, "a table of angles");
    const Value found = take_along(table, refusing_negatives(at, table.size(0)), 0);
    return scaled(reshape(found, {heads.size(0), heads.size(2), pairs}), c.float_or("scale", 1));
  };
  const Value result = rotate(heads, angles(2), angles(3), c.flag("interleaved"));
  return {x.rank() == 4 ? result : merge_heads(result)};
}

Values matmul_integer16(Context& c) {
  check(is_integer(c.input(0).dtype()) && is_integer(c.input(1).dtype()), "expected two inputs of integers");
  const DType dtype = is_signed(c.input(0).dtype()) || is_signed(c.input(1).dtype()) ? DType::Int32 : DType::UInt32;
  return {matmul(cast(c.input(0), dtype), cast(c.input(1), dtype))};
}

Values contributed_unique(Context& c) {
  const Values found =
      lower_as(c, "Unique", {with_rank(c.input(0), 1, "the input")}, graph::Attributes().set("sorted", 0));
  return {found[0], found[2], found[3]};
}

/// As in TensorFlow, a box is top, left, bottom and right, from 0 at the first pixel to 1 at the last.
Values crop_and_resize(Context& c) {
  const Value x = with_rank(c.input(0), 4, "the input");
  const Expr count = with_rank(c.input(2), 1, "the batch indices").size(0);
  const Value boxes = with_shape(c.input(1), {count, 4}, "the boxes");
  const auto sizes = fixed_integers(c, 3);
  check(sizes.size() == 2 && sizes[0] > 0 && sizes[1] > 0, "expected a height and a width, but got [{}]", join(sizes));
  const bool is_nearest = choice(c, "mode", {"bilinear", "nearest"}) == "nearest";
  const Shape shape{count, x.size(1), sizes[0], sizes[1]};
  Values places;
  Value is_inside = c.builder.scalar(1, DType::Bool);
  for (int k = 0; k < 2; ++k) {
    const Value last = c.builder.size_scalar(x.size(2 + k) - 1, boxes.dtype());
    const Value from = with_trailing_ones(slice(boxes, 1, k, 1), 4);
    const Value to = with_trailing_ones(slice(boxes, 1, 2 + k, 1), 4);
    const Value step = cast(positions(c.builder, shape, 2 + k), boxes.dtype());
    const auto steps = static_cast<double>(sizes[k] - 1);
    const Value place = steps == 0
                            ? (from + to) * 0.5 * last
                            : select(equal(step, steps), to * last, from * last + step * ((to - from) * last / steps));
    const Value fits = (place >= 0.0) & (place <= last);
    is_inside = is_inside & fits;
    places.push_back(select(fits, place, 0.0));
  }
  const Value images = refusing_negatives(with_trailing_ones(c.input(2), 4), x.size(0));
  const auto pixel = [&](Value row, Value column) {
    return c.builder.gather(
        x, shape, {images, cast(row, DType::Int64), cast(column, DType::Int64)}, {x.size(0), x.size(2), x.size(3)},
        [](const Index& at, const Index& picked) { return Index{picked[0], at[1], picked[1], picked[2]}; });
  };
  const auto between = [](Value place, const auto& read) {
    const Value low = read(floor(place));
    return low + (read(map(ScalarOp::Ceil, place)) - low) * (place - floor(place));
  };
  const auto along_row = [&](Value row) {
    return between(places[1], [&](Value column) { return pixel(row, column); });
  };
  const Value y = is_nearest ? pixel(floor(places[0] + 0.5), floor(places[1] + 0.5)) : between(places[0], along_row);
  return {select(is_inside, y, c.float_or("extrapolation_value", 0))};
}

}  // namespace

Table contributed_operators() {
  return {
      {"com.microsoft.BranchwiseRMSNorm", branchwise_rms_norm, 2, {"epsilon", "num_branches"}},
      {"com.microsoft.CDist", distances, 2, {"metric"}},
      {"com.microsoft.CausalConvWithState",
       contributed_causal_conv,
       4,
       {"activation", "channels_last", "dilation", "input_channel_offset", "input_channels", "ndim",
        "state_channels_last", "state_length", "state_update_capacity", "state_window"}},
      {"com.microsoft.ConvTransposeWithDynamicPads",
       conv_transpose_with_dynamic_pads,
       4,
       {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "strides"},
       {2},
       {},
       FusionKind::Conv},
      {"com.microsoft.CropAndResize", crop_and_resize, 4, {"extrapolation_value", "mode"}, {3}},
      {"com.microsoft.ExpandDims", expand_dims, 2, {}, {1}},
      {"com.microsoft.FusedConv",
       fused_conv,
       4,
       {"activation", "activation_params", "auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"},
       {},
       {},
       FusionKind::Conv},
      {"com.microsoft.FusedGemm",
       fused_gemm,
       3,
       {"activation", "activation_alpha", "activation_beta", "activation_gamma", "alpha", "beta", "transA", "transB"}},
      {"com.microsoft.GatedAdd", gated_add, 4},
      {"com.microsoft.GatedRMSNorm", gated_rms_norm, 3, {"activation", "epsilon"}},
      {"com.microsoft.GatherND", standard<11>, 2},
      {"com.microsoft.GridSample", standard<16>, 2, {"align_corners", "mode", "padding_mode"}},
      {"com.microsoft.Inverse", inverse, 1},
      {"com.microsoft.LinearAttention",
       contributed_linear_attention,
       6,
       {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "state_window", "update_rule"}},
      {"com.microsoft.LinearAttentionGate", linear_attention_gate, 4},
      {"com.microsoft.MRotaryEmbedding",
       multimodal_rotary_embedding,
       4,
       {"interleaved", "is_packed_batching", "mrope_layout", "mrope_section", "num_heads", "rotary_embedding_dim",
        "scale"}},
      {"com.microsoft.MatMulInteger16", matmul_integer16, 2},
      {"com.microsoft.Pad", standard<11>, 3, {"mode"}, {1}},
      {"com.microsoft.Range", contributed_range, 3, {}, {0, 1, 2}},
      {"com.microsoft.ScaledSiLU", scaled_silu, 2, {"alpha"}},
      {"com.microsoft.TransposeMatMul", transpose_matmul, 2, {"alpha", "transA", "transB"}},
      {"com.microsoft.Trilu", standard<14>, 2, {"upper"}},
      {"com.microsoft.UnfoldTensor", unfold_tensor, 1, {"dim", "size", "step"}},
      {"com.microsoft.Unique", contributed_unique, 1},
  };
}

}  // namespace symfuse::ops
