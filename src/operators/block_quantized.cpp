// ONNX Runtime's operators on weights that are quantized in blocks. The weights are decoded where they are read.
#include "operators/families.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

constexpr int kByteBits = 8;
constexpr int kLevelOfInt8 = 4;  // of MatMulNBits' `accuracy_level`, the lowest precision that activations may have

int code_bits(const Context& c) {
  const int64_t bits = c.int_or("bits", 4);
  if (bits != 2 && bits != 4 && bits != kByteBits)
    fail(ErrorCode::Unsupported, "{}-bit weights are not supported", bits);
  return static_cast<int>(bits);
}

/// The first `count` elements of an axis.
Value leading(Value x, int axis, const Expr& count) {
  x.builder().env().require(sym::less_equal(count, x.size(axis)), "the scales and zero points must cover the weights");
  return slice(x, axis, 0, count);
}

/// The codes in the bytes of the last axis, the low bits first.
Value unpack(Value bytes, int bits) {
  check(bytes.dtype() == DType::UInt8, "expected packed codes as uint8, but got {}", to_string(bytes.dtype()));
  if (bits == kByteBits) return bytes;
  Shape shape = bytes.shape();
  shape.push_back(kByteBits / bits);
  const Value shifts =
      cast(bytes.builder().iota(shape, [&](const Index& at) { return at.back() * bits; }), DType::UInt8);
  return merge_axes(map(ScalarOp::ShiftRight, unsqueeze(bytes, -1), shifts) & like(bytes, (1 << bits) - 1), -2);
}

Values matmul_n_bits(Context& c) {
  if (c.flag("weight_prepacked")) fail(ErrorCode::Unsupported, "weights that are packed for a GPU are not supported");
  const DType dtype = c.input(0).dtype();
  const int bits = code_bits(c);
  const Expr depth = c.attributes().get<int64_t>("K");
  const Expr columns = c.attributes().get<int64_t>("N");
  const int64_t block = c.attributes().get<int64_t>("block_size");
  check(block > 0 && block % kByteBits == 0, "the block size must be a positive multiple of 8, but is {}", block);
  const auto with_bias = [&](Value y) {
    return c.has_input(5) ? y + with_shape(c.input(5), {columns}, "the bias") : y;
  };
  // Empty weights stand for a projection that was left out.
  if (c.env().decide(sym::equal(c.input(1).element_count(), 0))) {
    c.env().require(sym::equal(c.input(0).size(-1), depth), "the inner sizes must agree");
    Shape shape = c.input(0).shape();
    shape.back() = columns;
    return {with_bias(filled(c.builder, shape, 0, dtype))};
  }
  const Expr blocks = sym::ceil_div(depth, block);
  const Value codes = unpack(reshape(c.input(1), {columns, blocks, block / kByteBits * bits}), bits);
  // A number for each block, which either serves that block or is chosen for each row by g_idx.
  const auto for_each_code = [&](Value numbers) {
    numbers = convert(numbers, dtype);
    if (!c.has_input(4)) return broadcast_to(unsqueeze(numbers, 2), codes.shape());
    const Value groups = pad_end(with_rank(c.input(4), 1, "g_idx"), 0, blocks * block, 0);
    return reshape(take(numbers, refusing_negatives(groups, blocks), 1), codes.shape());
  };
  Value zeros = like(c.input(0), 1 << (bits - 1));
  if (c.has_input(3) && c.input(3).dtype() == DType::UInt8) {
    const Value bytes = reshape(c.input(3), {columns, sym::ceil_div(blocks * bits, kByteBits)});
    zeros = for_each_code(leading(unpack(bytes, bits), 1, blocks));
  } else if (c.has_input(3)) {
    zeros = for_each_code(reshape(c.input(3), {columns, blocks}));
  }
  const Value weights = (convert(codes, dtype) - zeros) * for_each_code(reshape(c.input(2), {columns, blocks}));
  const prim::Contraction kind{.may_quantize = c.int_or("accuracy_level", 0) == kLevelOfInt8};
  return {with_bias(matmul(c.input(0), swap_axes(leading(merge_axes(weights, 1), 1, depth), 0, 1), kind))};
}

/// The numbers that the codes of bitsandbytes stand for: floats of four bits, or quantiles of a normal distribution.
std::vector<float> code_book(int64_t type) {
  check(type == 0 || type == 1, "the quantization type {} is unknown", type);
  if (type == 1) {
    return {-1.0F,      -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
            0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,   1.0F};
  }
  std::vector<float> numbers;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float size : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F}) numbers.push_back(sign * size / 12);
  }
  return numbers;
}

/// The blocks run through the rows of the weights, and the high bits of a byte come first.
Values matmul_bnb4(Context& c) {
  const DType dtype = c.input(0).dtype();
  const int64_t depth = c.attributes().get<int64_t>("K");
  const int64_t columns = c.attributes().get<int64_t>("N");
  const int64_t block = c.attributes().get<int64_t>("block_size");
  check(block > 0 && depth >= 0 && depth <= INT32_MAX && columns >= 0 && columns <= INT32_MAX,
        "the attributes K, N and block_size cannot be {}, {} and {}", depth, columns, block);
  check(c.input(1).dtype() == DType::UInt8, "expected packed codes as uint8, but got {}",
        to_string(c.input(1).dtype()));
  const Expr count = depth * columns;
  const auto flat = [&](int k, int64_t shared_by) {
    return leading(reshape(c.input(k), {c.input(k).element_count()}), 0, sym::ceil_div(count, shared_by));
  };
  const auto for_each_weight = [&](Value numbers, int64_t shared_by) {
    return c.builder.view(numbers, {columns, depth},
                          [&](const Index& at) { return Index{sym::floor_div(at[0] * depth + at[1], shared_by)}; });
  };
  const Value shifts =
      c.builder.iota({columns, depth}, [&](const Index& at) { return 4 - sym::mod(at[0] * depth + at[1], 2) * 4; });
  const Value bytes = for_each_weight(flat(1, 2), 2);
  const Value codes = map(ScalarOp::ShiftRight, bytes, cast(shifts, DType::UInt8)) & like(bytes, 15);
  const Value book =
      c.builder.constant(tensor_of(DType::Float32, code_book(c.attributes().get<int64_t>("quant_type"))));
  const Value weights =
      convert(take(book, cast(codes, DType::Int32), 0), dtype) * convert(for_each_weight(flat(2, block), block), dtype);
  return {matmul(c.input(0), c.flag("transB", true) ? swap_axes(weights, 0, 1) : weights)};
}

Values gather_block_quantized(Context& c) {
  const Value data = c.input(0);
  const Value scales = with_rank(c.input(2), data.rank(), "the scales");
  const int along = data.axis(c.int_or("gather_axis", 0));
  const int blocked = data.axis(c.int_or("quantize_axis", 1));
  const bool in_bytes = data.dtype() == DType::UInt8;
  const int bits = in_bytes ? code_bits(c) : kByteBits;
  check(bits == kByteBits || along != data.rank() - 1, "the axis of packed codes cannot be gathered from");
  const Expr extent = data.size(blocked) * (blocked == data.rank() - 1 ? kByteBits / bits : 1);
  const int64_t given_block = c.int_or("block_size", 128);
  check(given_block >= 0, "the block size cannot be negative");
  const Expr block = given_block == 0 ? sym::max(extent, 1) : Expr(given_block);

  // An index out of range gives zeros.
  const Value size = c.builder.size_scalar(data.size(along));
  const Value given = convert(c.input(1), DType::Int64);
  const Value is_valid = (given >= -size) & (given < size);
  const Value indices = select(is_valid, select(given < 0.0, given + size, given), 0.0);
  const Value picked = take(data, indices, along);
  const Value codes = convert(in_bytes ? unpack(picked, bits) : picked, scales.dtype());

  const auto pick_rows = [&](Value x) {
    if (along == blocked) return take(x, indices / c.builder.size_scalar(block), along);
    return take(x, x.size(along) == 1 ? indices * 0.0 : indices, along);
  };
  const auto for_each_code = [&](Value numbers) {
    if (along == blocked) return broadcast_to(numbers, codes.shape());
    const int axis = blocked < along ? blocked : blocked + indices.rank() - 1;
    const Value apart = unsqueeze(numbers, axis + 1);
    Shape shape = apart.shape();
    shape[axis + 1] = block;
    return broadcast_to(leading(merge_axes(broadcast_to(apart, shape), axis), axis, extent), codes.shape());
  };
  const Value factors = pick_rows(scales);
  Value zeros = like(scales, in_bytes ? 1 << (bits - 1) : 0);
  if (c.has_input(3)) {
    zeros = pick_rows(with_rank(c.input(3), data.rank(), "the zero points"));
    if (in_bytes) zeros = leading(unpack(zeros, bits), -1, factors.size(-1));
    zeros = for_each_code(convert(zeros, scales.dtype()));
  }
  return {select(with_trailing_ones(is_valid, codes.rank() - along), (codes - zeros) * for_each_code(factors), 0.0)};
}

}  // namespace

Table block_quantized_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized",
       gather_block_quantized,
       4,
       {"bits", "block_size", "gather_axis", "quantize_axis"}},
      {"com.microsoft.MatMulBnb4", matmul_bnb4, 3, {"K", "N", "block_size", "quant_type", "training_mode", "transB"}},
      {"com.microsoft.MatMulNBits",
       matmul_n_bits,
       6,
       {"K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"}},
  };
}

}  // namespace symfuse::ops
