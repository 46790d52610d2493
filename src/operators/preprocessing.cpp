// What comes before and after the models of ai.onnx.ml: scaling, encoding, and maps.
#include <cmath>

#include "operators/families.h"
#include "operators/scores.h"
#include "operators/strings.h"

namespace symfuse::ops {
namespace {

using prim::Form;

/// A vector with one number for all features, or one for each.
Value per_feature(Value vector, Value x, std::string_view what) {
  return vector.size(0) == 1 ? reshape(vector, {}) : with_shape(vector, {x.size(-1)}, what);
}

Values scaler(Context& c) {
  const DType dtype = number_input(c).dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  Value x = cast(c.input(0), dtype);
  const auto numbers = [&](const char* name) {
    return per_feature(cast(float_list(c, name), dtype), x, format("the attribute '{}'", name));
  };
  if (!list_or_empty<double>(c, "offset").empty()) x = x - numbers("offset");
  if (!list_or_empty<double>(c, "scale").empty()) x = x * numbers("scale");
  return {cast(x, DType::Float32)};
}

Values imputer(Context& c) {
  const Value x = number_input(c);
  const char* name = is_float(x.dtype()) ? "imputed_value_floats" : "imputed_value_int64s";
  const Value imputed =
      is_float(x.dtype()) ? float_list(c, name) : c.builder.constant(tensor_of(DType::Int64, c.ints_or(name)));
  check(imputed.size(0) != 0, "an input of {} needs the attribute '{}'", to_string(x.dtype()), name);
  Value is_missing;
  if (is_float(x.dtype())) {
    const double replaced = c.float_or("replaced_value_float", 0);
    is_missing = std::isnan(replaced) ? is_nan(x) : equal(x, replaced);
  } else {
    is_missing = equal(cast(x, DType::Int64), c.builder.size_scalar(c.int_or("replaced_value_int64", 0)));
  }
  return {select(is_missing, per_feature(cast(imputed, x.dtype()), x, "the imputed values"), x)};
}

Values normalizer(Context& c) {
  const Value x = cast(with_rank(number_input(c), 1, 2, "the input"), DType::Float32);
  const std::vector<int> last{x.rank() - 1};
  const std::string_view kind = choice(c, "norm", {"MAX", "L1", "L2"});
  Value norm;
  if (kind == "MAX") {
    norm = reduce_max(select(is_nan(x), -kInfinity, x), last);
  } else {
    norm = kind == "L1" ? sum(abs(x), last) : sqrt(sum(x * x, last));
  }
  return {select(equal(norm, 0.0), x, x / norm)};
}

Values feature_vectorizer(Context& c) {
  const auto widths = c.ints_or("inputdimensions");
  check(count_of(widths) == c.input_count(), "expected a dimension for each of {} inputs, but got {}", c.input_count(),
        widths.size());
  const auto part = [&](int k) {
    check(widths[k] >= 0 && widths[k] <= INT32_MAX, "an input cannot have the dimension {}", widths[k]);
    const Value x = cast(number_input(c, k), DType::Float32);
    const int leading = x.rank() > 1 ? 1 : 0;
    const Shape matrix{count_between(x.shape(), 0, leading), count_between(x.shape(), leading, x.rank())};
    return pad_end(reshape(x, matrix), 1, widths[k], 0);
  };
  return {c.builder.concat(mapped(iota_range(0, c.input_count()), part), 1)};
}

/// Each element's position among the keys, or their number if it is none of them.
Value position_among(Value x, const Tensor& keys, bool must_be_there = false) {
  check(x.form() == Form::Tensor && x.dtype() == keys.dtype(), "cannot look {} up among {} keys", to_string(x.dtype()),
        to_string(keys.dtype()));
  return x.builder().call("look_up", graph::Attributes().set("keys", keys).set("is_required", int64_t{must_be_there}),
                          {x}, {{DType::Int64, x.shape()}})[0];
}

Values one_hot_encoder(Context& c) {
  Tensor categories = strings_or_integers(c, "cats_strings", "cats_int64s");
  Value x = c.input(0);
  if (is_integer(x.dtype())) x = cast(x, DType::Int64);
  if (is_float(x.dtype()) && categories.dtype() == DType::Int64) {
    // Truncated, but still as floats, so that NaN is in no category.
    x = cast(x, DType::Float64);
    x = select(x < 0.0, -floor(-x), floor(x));
    categories = tensor_of<int64_t, double>(DType::Float64, c.ints_or("cats_int64s"));
  }
  const Value found = position_among(x, categories, !c.flag("zeros", true));
  return {cast(equal(unsqueeze(found, -1), arange(c.builder, categories.element_count())), DType::Float32)};
}

Values category_mapper(Context& c) {
  auto strings = c.attributes().get_or<std::vector<std::string>>("cats_strings", {});
  auto numbers = c.ints_or("cats_int64s");
  check(strings.size() == numbers.size(), "there are {} strings for {} integers", strings.size(), numbers.size());
  if (holds_strings(c.input(0))) {
    numbers.push_back(c.int_or("default_int64", -1));
    return {labels_at(position_among(c.input(0), tensor_of(DType::String, strings)), tensor_of(DType::Int64, numbers))};
  }
  strings.push_back(c.string_or("default_string", "_Unused"));
  return {labels_at(position_among(c.input(0), tensor_of(DType::Int64, numbers)), tensor_of(DType::String, strings))};
}

/// As in ONNX Runtime, the keys of the maps are in order.
Values zip_map(Context& c) {
  const Tensor labels = strings_or_integers(c, "classlabels_strings", "classlabels_int64s");
  Value rows = feature_rows(c, DType::Float32);
  c.env().require(sym::equal(rows.size(1), labels.element_count()), "the input must have a column for each label");
  std::vector<int64_t> order;
  const auto in_order = [&]<typename Key>(std::span<Key> keys) {
    std::map<Key, int64_t> columns;
    for (int64_t k = 0; k < std::ssize(keys); ++k) columns[keys[k]] = k;
    order = mapped(columns, [](const auto& entry) { return entry.second; });
    return tensor_of(labels.dtype(), mapped(order, [&](int64_t k) { return keys[k]; }));
  };
  const Tensor keys =
      labels.dtype() == DType::String ? in_order(labels.elements<std::string>()) : in_order(labels.elements<int64_t>());
  if (!std::ranges::equal(order, iota_range(0, labels.element_count()))) {
    rows = take(rows, c.builder.constant(tensor_of(DType::Int64, order)), 1);
  }
  return c.builder.call("zip_maps", {}, {rows, c.builder.constant(keys)}, {{DType::Float32, {}, Form::Sequence}});
}

Value map_input(const Context& c) {
  check(c.input(0).form() == Form::Sequence, "expected input 0 to be a map");
  return c.input(0);
}

/// A row with the value of the map for each of the keys, or else a zero or an empty string.
Value values_for(Value map, const Tensor& keys) {
  return map.builder().call("values_for_keys", graph::Attributes().set("keys", keys), {map},
                            {{map.dtype(), {1, keys.element_count()}}})[0];
}

Values dict_vectorizer(Context& c) {
  return {values_for(map_input(c), strings_or_integers(c, "string_vocabulary", "int64_vocabulary"))};
}

Values cast_map(Context& c) {
  const std::string_view target = choice(c, "cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType to = target == "TO_FLOAT" ? DType::Float32 : (target == "TO_STRING" ? DType::String : DType::Int64);
  const bool is_sparse = choice(c, "map_form", {"DENSE", "SPARSE"}) == "SPARSE";
  const int64_t width = c.int_or("max_map", 1);
  check(!is_sparse || (width > 0 && width <= INT32_MAX), "the attribute 'max_map' cannot be {}", width);
  graph::Attributes attributes;
  attributes.set("to", static_cast<int64_t>(to)).set("width", is_sparse ? width : -1);
  return c.builder.call("cast_map", attributes, {map_input(c)},
                        {is_sparse ? prim::Type{to, {1, width}} : prim::Type{to, {}, Form::Pending}});
}

}  // namespace

Table preprocessing_operators() {
  return {
      {"ai.onnx.ml.CastMap", cast_map, 1, {"cast_to", "map_form", "max_map"}, {}, NeedsWholeGraph},
      {"ai.onnx.ml.CategoryMapper",
       category_mapper,
       1,
       {"cats_int64s", "cats_strings", "default_int64", "default_string"}},
      {"ai.onnx.ml.DictVectorizer", dict_vectorizer, 1, {"int64_vocabulary", "string_vocabulary"}, {}, NeedsWholeGraph},
      {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer, kAnyCount, {"inputdimensions"}},
      {"ai.onnx.ml.Imputer",
       imputer,
       1,
       {"imputed_value_floats", "imputed_value_int64s", "replaced_value_float", "replaced_value_int64"}},
      {"ai.onnx.ml.Normalizer", normalizer, 1, {"norm"}},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encoder, 1, {"cats_int64s", "cats_strings", "zeros"}},
      {"ai.onnx.ml.Scaler", scaler, 1, {"offset", "scale"}},
      {"ai.onnx.ml.ZipMap", zip_map, 1, {"classlabels_int64s", "classlabels_strings"}, {}, NeedsWholeGraph},
  };
}

}  // namespace symfuse::ops
