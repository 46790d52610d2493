// Codes narrower than a byte: Pack, Unpack, and the block formats of GGUF.
#include <bit>

#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

Value shifted_left(Value x, double bits) { return map(ScalarOp::ShiftLeft, x, bits); }
Value shifted_right(Value x, double bits) { return map(ScalarOp::ShiftRight, x, bits); }
Value low_bits(Value x, int bits) { return map(ScalarOp::And, x, (1 << bits) - 1); }

/// How codes make up a group.
struct Radix {
  std::vector<Expr> place_values;
  int64_t base = 0;
  int64_t group_bits = 0;

  explicit Radix(const Context& c) {
    const bool in_bits = c.attributes().has("bits");
    const int64_t bits = c.int_or("bits", 1);
    check(in_bits != c.attributes().has("radix") && in_bits != c.attributes().has("group_size"),
          "expected either the attribute 'bits', or 'radix' and 'group_size'");
    check(bits >= 1 && bits <= 8, "expected 1 to 8 bits, but got {}", bits);
    base = c.int_or("radix", 1 << bits);
    const int64_t size = c.int_or("group_size", 1);
    check(base >= 2 && base <= 256 && size >= 1, "cannot pack groups of {} codes in radix {}", size, base);
    int64_t power = 1;
    for (int64_t k = 0; k < size; ++k) {
      place_values.emplace_back(power);
      check(!__builtin_mul_overflow(power, base, &power), "{} codes in radix {} do not fit in 63 bits", size, base);
    }
    group_bits = std::bit_width(static_cast<uint64_t>(power - 1));
  }

  int64_t group_size() const { return count_of(place_values); }
  Expr groups(const Expr& codes) const { return sym::ceil_div(codes, group_size()); }
  Expr words(const Expr& codes, DType word) const {
    check(word == DType::UInt8 || word == DType::UInt32, "cannot pack into {}", to_string(word));
    return sym::ceil_div(groups(codes) * group_bits, info(word).bits);
  }
};

/// The last axis as [count, width], whose element (i, j) is element (i * width + j) / repeats, or 0 past the end.
Value in_rows(Value x, const Expr& count, int64_t width, int64_t repeats) {
  Shape shape = x.shape();
  shape.back() = count;
  shape.emplace_back(width);
  const auto in_source = [&](Index at) {
    const Expr column = at.back();
    at.pop_back();
    at.back() = sym::floor_div(at.back() * width + column, repeats);
    return at;
  };
  return x.builder().padded_view(x, shape, in_source, like(x, 0));
}

/// Reads int64 words of `from` bits along the last axis as `count` words of `to` bits.
Value regrouped_bits(Value words, int64_t from, int64_t to, const Expr& count) {
  prim::Builder& builder = words.builder();
  const Value offsets = builder.iota({count, to}, [&](const Index& at) { return sym::mod(at[0] * to + at[1], from); });
  const Value bits = low_bits(map(ScalarOp::ShiftRight, in_rows(words, count, to, from), offsets), 1);
  return sum(map(ScalarOp::ShiftLeft, bits, arange(builder, to)), {-1}, false);
}

Values pack(Context& c) {
  const Radix radix(c);
  const int axis = c.input(0).axis(c.int_or("axis", -1));
  const DType word = type_attribute(c, "output_type", DType::UInt8);
  const Value codes = cast(swap_axes(c.input(0), axis, -1), DType::Int64);
  const Value digits = in_rows(codes, radix.groups(codes.size(-1)), radix.group_size(), 1);
  const Value groups = sum(digits * c.builder.sizes(radix.place_values), {-1}, false);
  const Expr count = radix.words(codes.size(-1), word);
  return {swap_axes(cast(regrouped_bits(groups, radix.group_bits, info(word).bits, count), word), axis, -1)};
}

Values unpack(Context& c) {
  const Radix radix(c);
  const Value x = c.input(0);
  const int axis = x.axis(c.int_or("axis", -1));
  const Expr count = integer(c, 1);
  c.env().require(sym::less_equal(0, count), "the count cannot be negative");
  c.env().require(sym::equal(x.size(axis), radix.words(count, x.dtype())), "the words must hold just `count` codes");
  const Value words = cast(swap_axes(x, axis, -1), DType::Int64);
  const Value groups = regrouped_bits(words, info(x.dtype()).bits, radix.group_bits, radix.groups(count));
  const Value digits =
      map(ScalarOp::Rem, unsqueeze(groups, -1) / c.builder.sizes(radix.place_values), static_cast<double>(radix.base));
  return {swap_axes(cast(slice(merge_axes(digits, -2), -1, 0, count), DType::UInt8), axis, -1)};
}

/// The fields of quantized blocks. Each has one row for each block.
struct Blocks {
  Value all;

  Value bytes(int64_t offset, int64_t count) const { return slice(all, 1, offset, count); }
  Value signed_bytes(int64_t offset, int64_t count) const {
    return all.builder().bitcast(bytes(offset, count), DType::Int8);
  }
  Value half(int64_t offset) const {
    const auto byte = [&](int64_t at) { return cast(bytes(at, 1), DType::UInt16); };
    return convert(all.builder().bitcast(byte(offset) | shifted_left(byte(offset + 1), 8), DType::Float16),
                   DType::Float32);
  }
  /// Each run of bytes gives first the lowest `width` bits of all its bytes, then the next, and so on.
  Value planes(int64_t offset, int64_t count, int width, int64_t run) const {
    const Value runs = reshape(bytes(offset, count), {all.size(0), count / run, 1, run});
    const Value shifts = all.builder().iota({8 / width, 1}, [&](const Index& at) { return at[0] * width; });
    return reshape(low_bits(map(ScalarOp::ShiftRight, runs, cast(shifts, DType::UInt8)), width),
                   {all.size(0), count * 8 / width});
  }
  Value nibbles(int64_t offset) const { return planes(offset, 16, 4, 16); }
  Value five_bits(int64_t offset) const { return nibbles(offset + 4) | shifted_left(planes(offset, 4, 1, 1), 4); }
};

Value real(Value codes) { return convert(codes, DType::Float32); }

/// Each column of `factors` applies to an equal share of the 256 columns.
Value per_share(Value factors) {
  return merge_axes(
      broadcast_to(unsqueeze(factors, 2), {factors.size(0), factors.size(1), sym::floor_div(256, factors.size(1))}), 1);
}

Value looked_up(Value codes, std::vector<Expr> table) {
  return take(real(codes.builder().sizes(std::move(table))), codes, 0);
}

Value nonlinear(Value codes) {
  return looked_up(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

Value mxfp4(const Blocks& b) {
  // Half of the scale, for a table of doubled values; the two least are subnormal.
  const Value exponent = cast(b.bytes(0, 1), DType::UInt32);
  const Value bits =
      select(exponent < 2.0, map(ScalarOp::ShiftLeft, 1 << 21, exponent), shifted_left(exponent - 1.0, 23));
  return b.all.builder().bitcast(bits, DType::Float32) *
         looked_up(b.nibbles(1), {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Value q2_k(const Blocks& b) {
  return per_share(b.half(80) * real(low_bits(b.bytes(0, 16), 4))) * real(b.planes(16, 64, 2, 32)) -
         per_share(b.half(82) * real(shifted_right(b.bytes(0, 16), 4)));
}

Value q3_k(const Blocks& b) {
  const Value scales = real(b.planes(96, 8, 4, 8) | shifted_left(b.planes(104, 4, 2, 4), 4)) - 32.0;
  return per_share(b.half(108) * scales) *
         (real(b.planes(32, 64, 2, 32) | shifted_left(b.planes(0, 32, 1, 32), 2)) - 4.0);
}

/// With the eight 6-bit scales and minimums that Q4_K and Q5_K share.
Value with_six_bit_scales(const Blocks& b, Value codes) {
  const auto factors = [&](int64_t offset, Value last_nibbles) {
    const Value first = b.bytes(offset, 4);
    return real(
        b.all.builder().concat({low_bits(first, 6), last_nibbles | shifted_left(shifted_right(first, 6), 4)}, 1));
  };
  return per_share(b.half(0) * factors(4, low_bits(b.bytes(12, 4), 4))) * real(codes) -
         per_share(b.half(2) * factors(8, shifted_right(b.bytes(12, 4), 4)));
}

Value q5_k(const Blocks& b) {
  return with_six_bit_scales(b, b.planes(48, 128, 4, 32) | shifted_left(b.planes(16, 32, 1, 32), 4));
}

Value q6_k(const Blocks& b) {
  const Value codes = b.planes(0, 128, 4, 64) | shifted_left(b.planes(128, 64, 2, 32), 4);
  return per_share(b.half(208) * real(b.signed_bytes(192, 16))) * (real(codes) - 32.0);
}

Value iq4_xs(const Blocks& b) {
  const Value scales = real(b.planes(4, 4, 4, 1) | shifted_left(b.planes(2, 2, 2, 1), 4)) - 32.0;
  return per_share(b.half(0) * scales) * nonlinear(b.planes(8, 128, 4, 16));
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const Blocks&);
};

constexpr BlockFormat kBlockFormats[] = {
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * (real(b.nibbles(2)) - 8.0); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * real(b.nibbles(4)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * (real(b.five_bits(2)) - 16.0); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * real(b.five_bits(4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * real(b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * real(b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.planes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * nonlinear(b.nibbles(2)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},
};

Values dequantize_packed(Context& c) {
  const auto& name = c.attributes().get<std::string>("format");
  const auto* format = std::ranges::find(kBlockFormats, name, &BlockFormat::name);
  if (format == std::end(kBlockFormats)) {
    fail(ErrorCode::Unsupported, "the format '{}' is not among those supported: {}", name,
         join(kBlockFormats, ", ", [](const BlockFormat& entry) { return entry.name; }));
  }
  const Shape shape = integers(c, "shape", -1).value_or(Shape());
  check(!shape.empty() && sym::mod(shape.back(), format->elements) == 0,
        "expected a shape whose last size is a multiple of {}", format->elements);
  check(c.input(0).dtype() == DType::UInt8, "expected uint8 blocks, but got {}", to_string(c.input(0).dtype()));
  const Expr count = sym::floor_div(sym::product(shape), format->elements);
  const Blocks blocks{reshape(with_shape(c.input(0), {count * format->bytes}, "the blocks"), {count, format->bytes})};
  return {convert(reshape(format->decode(blocks), shape), type_attribute(c, "output_dtype", DType::Float32))};
}

}  // namespace

Table packing_operators() {
  return {
      {"DequantizePacked", dequantize_packed, 1, {"format", "output_dtype", "shape"}},
      {"Pack", pack, 1, {"axis", "bits", "group_size", "output_type", "radix"}},
      {"Unpack", unpack, 2, {"axis", "bits", "group_size", "radix"}, {1}},
  };
}

}  // namespace symfuse::ops
