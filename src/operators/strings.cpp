// Operators on strings, and those that turn labels and tokens into features.
#include "operators/strings.h"

#include "operators/families.h"
#include "operators/scores.h"

namespace symfuse::ops {
namespace {

Value string_input(const Context& c, int k) {
  check(holds_strings(c.input(k)), "expected input {} to hold strings, but got {}", k, to_string(c.input(k).dtype()));
  return c.input(k);
}

/// The numbers from `first` on, in the shape of the value.
Value numbered(Value value, const Expr& first) {
  const Shape strides = sym::dense_strides(value.shape());
  return value.builder().iota(value.shape(), [&](const Index& at) { return first + sym::linear_offset(at, strides); });
}

/// Both inputs in the shape that they broadcast to.
Values broadcast_strings(const Context& c) {
  const Shape shape = c.builder.broadcast_shapes(string_input(c, 0).shape(), string_input(c, 1).shape());
  return mapped(Values{c.input(0), c.input(1)}, [&](Value x) {
    return x.shape() == shape ? x : picked_strings(broadcast_to(numbered(x, 1), shape), {x});
  });
}

Values elementwise_step(const Context& c, const char* step, const Values& operands, DType result) {
  graph::Attributes attributes = c.attributes();
  return c.builder.call(step, attributes.set("to", static_cast<int64_t>(result)), operands,
                        {{result, operands[0].shape()}});
}

Values string_concat(Context& c) { return elementwise_step(c, "concat_strings", broadcast_strings(c), DType::String); }

Values regex_full_match(Context& c) { return elementwise_step(c, "match_strings", {string_input(c, 0)}, DType::Bool); }

Values string_split(Context& c) {
  const Value x = string_input(c, 0);
  return c.builder.call("split_strings", c.attributes(), {x},
                        {{DType::String, {}, prim::Form::Pending}, {DType::Int64, x.shape()}});
}

Values string_normalizer(Context& c) {
  const Value x = with_rank(string_input(c, 0), 1, 2, "the input");
  if (x.rank() == 2) c.env().require(sym::equal(x.size(0), 1), "a matrix of strings must have one row");
  choice(c, "case_change_action", {"NONE", "LOWER", "UPPER"});
  return c.builder.call("normalize_strings", c.attributes(), {x}, {{DType::String, {}, prim::Form::Pending}});
}

Values tokenizer(Context& c) {
  const Value x = with_rank(string_input(c, 0), 1, 2, "the input");
  check(c.attributes().get<int64_t>("mincharnum") > 0, "expected the attribute 'mincharnum' to be positive");
  check(!list_or_empty<std::string>(c, "separators").empty() || !c.string_or("tokenexp", "").empty(),
        "expected one of the attributes 'separators' and 'tokenexp'");
  return c.builder.call("tokenize", c.attributes(), {x}, {{DType::String, {}, prim::Form::Pending}});
}

Values murmur_hash(Context& c) {
  check(holds_strings(c.input(0)) || element_size(number_input(c).dtype()) >= sizeof(uint32_t),
        "cannot hash {} elements", to_string(c.input(0).dtype()));
  return elementwise_step(c, "murmur_hash", {c.input(0)}, c.flag("positive", true) ? DType::UInt32 : DType::Int32);
}

/// The one of the attributes PREFIX_tensor, PREFIX_strings, PREFIX_int64s and PREFIX_floats that the node has.
Tensor list_attribute(const Context& c, const std::string& prefix) {
  const graph::Attributes& attributes = c.attributes();
  if (attributes.has(prefix + "_tensor")) {
    const auto& tensor = attributes.get<Tensor>(prefix + "_tensor");
    return tensor.reshaped({tensor.element_count()});
  }
  if (const auto strings = attributes.get_or<std::vector<std::string>>(prefix + "_strings", {}); !strings.empty()) {
    return tensor_of(DType::String, strings);
  }
  if (attributes.has(prefix + "_floats")) {
    return tensor_of<double, float>(DType::Float32, attributes.get<std::vector<double>>(prefix + "_floats"));
  }
  return tensor_of(DType::Int64, attributes.get<std::vector<int64_t>>(prefix + "_int64s"));
}

/// The input, if it can be looked up among these keys.
Value comparable_input(const Context& c, const Tensor& keys) {
  const Value x = c.input(0);
  if (is_integer(x.dtype()) && keys.dtype() == DType::Int64) return cast(x, DType::Int64);
  check(x.dtype() == keys.dtype(), "cannot look {} up among {} keys", to_string(x.dtype()), to_string(keys.dtype()));
  return x;
}

Values tf_idf_vectorizer(Context& c) {
  const Tensor pool = list_attribute(c, "pool");
  const Value x = with_rank(comparable_input(c, pool), 1, 2, "the input");
  const auto columns = c.ints_or("ngram_indexes");
  check(!columns.empty() && all_of(columns, [](int64_t column) { return column >= 0 && column < INT32_MAX; }),
        "expected the attribute 'ngram_indexes' to hold positions");
  const int64_t width = std::ranges::max(columns) + 1;
  Shape shape = x.shape();
  shape.back() = width;
  graph::Attributes attributes = c.attributes();
  Value counts = c.builder.call("count_ngrams", attributes.set("keys", pool).set("width", width), {x},
                                {{DType::Float32, shape}})[0];
  const std::string_view mode = choice(c, "mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = minimum(counts, 1.0);
  const auto weights = attributes.get_or<std::vector<double>>("weights", {});
  if (mode == "TF" || weights.empty()) return {counts};
  check(weights.size() == columns.size(), "expected {} weights, but got {}", columns.size(), weights.size());
  std::vector<double> by_column(width);
  for (size_t k = 0; k < columns.size(); ++k) by_column[columns[k]] = weights[k];
  return {counts * c.builder.constant(tensor_of<double, float>(DType::Float32, by_column))};
}

/// In opset 1, a label's number is its position in the list of classes.
std::pair<Tensor, Tensor> keys_and_values(const Context& c) {
  if (c.opset() > 1) return {list_attribute(c, "keys"), list_attribute(c, "values")};
  const Tensor classes = tensor_of(DType::String, c.attributes().get<std::vector<std::string>>("classes_strings"));
  const Tensor numbers = tensor_of<int, int64_t>(DType::Int64, iota_range(0, classes.element_count()));
  return holds_strings(c.input(0)) ? std::pair(classes, numbers) : std::pair(numbers, classes);
}

Values label_encoder(Context& c) {
  const auto [keys, listed] = keys_and_values(c);
  const Value x = comparable_input(c, keys);
  const Value values = with_shape(c.builder.constant(listed), {keys.element_count()}, "the values");
  const DType dtype = values.dtype();
  Value fallback;
  if (c.attributes().has("default_tensor")) {
    fallback = c.builder.constant(list_attribute(c, "default"));
  } else if (dtype == DType::String) {
    fallback = c.builder.constant(tensor_of(dtype, std::vector{c.string_or("default_string", "_Unused")}));
  } else {
    fallback = is_float(dtype) ? c.builder.scalar(c.float_or("default_float", -0.0), dtype)
                               : c.builder.size_scalar(c.int_or("default_int64", -1), dtype);
  }
  check(fallback.dtype() == dtype, "expected a default of the values' type, {}", to_string(dtype));
  const Values table{values, reshape(fallback, {1})};
  const Value found =
      c.builder.call("look_up", graph::Attributes().set("keys", keys), {x}, {{DType::Int64, x.shape()}})[0];
  return {dtype == DType::String ? picked_strings(found + 1.0, table) : take(c.builder.concat(table, 0), found, 0)};
}

Values array_feature_extractor(Context& c) {
  const Value x = c.input(0).rank() == 1 ? unsqueeze(c.input(0), 0) : c.input(0);
  const Value columns = refusing_negatives(reshape(c.input(1), {c.input(1).element_count()}), x.size(-1));
  return {holds_strings(x) ? picked_strings(take(numbered(x, 1), columns, -1), {x}) : take(x, columns, -1)};
}

Values binarizer(Context& c) {
  const Value x = c.input(0);
  return {cast(convert(x, DType::Float64) > c.float_or("threshold", 0), x.dtype())};
}

}  // namespace

Value picked_strings(Value numbers, Values sources) {
  sources.insert(sources.begin(), numbers);
  return numbers.builder().call("pick_strings", {}, sources, {{DType::String, numbers.shape()}})[0];
}

Values moved_strings(const Operator& entry, const Context& c) {
  check(c.string_or("reduction", "none") == "none", "a reduction is not defined on string tensors");
  Context on_numbers = c;
  Expr next = 1;
  for (int k = 0; k < c.input_count(); ++k) {
    if (!holds_strings(c.inputs[k])) continue;
    check(!contains(entry.value_inputs, k), "input {} cannot hold strings", k);
    on_numbers.inputs[k] = numbered(c.inputs[k], next);
    next += c.inputs[k].element_count();
  }
  return mapped(entry.lower(on_numbers), [&](Value numbers) {
    check(numbers.dtype() == DType::Int64, "strings cannot be mixed with {}", to_string(numbers.dtype()));
    return picked_strings(numbers, filtered(c.inputs, holds_strings));
  });
}

Values equal_strings(const Context& c) {
  return elementwise_step(c, "equal_strings", broadcast_strings(c), DType::Bool);
}

Value cast_strings(const Context& c, DType to) {
  check(is_numeric(to) || is_numeric(c.input(0).dtype()), "strings can only be cast from and to real numbers");
  return elementwise_step(c, to == DType::String ? "format_numbers" : "parse_numbers", {c.input(0)}, to)[0];
}

Table string_operators() {
  return {
      {"RegexFullMatch", regex_full_match, 1, {"pattern"}},
      {"StringConcat", string_concat, 2},
      {"StringNormalizer", string_normalizer, 1, {"case_change_action", "is_case_sensitive", "locale", "stopwords"}},
      {"StringSplit", string_split, 1, {"delimiter", "maxsplit"}},
      {"TfIdfVectorizer",
       tf_idf_vectorizer,
       1,
       {"max_gram_length", "max_skip_count", "min_gram_length", "mode", "ngram_counts", "ngram_indexes", "pool_int64s",
        "pool_strings", "weights"}},
      {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor, 2},
      {"ai.onnx.ml.Binarizer", binarizer, 1, {"threshold"}},
      {"ai.onnx.ml.LabelEncoder",
       label_encoder,
       1,
       {before(2, "classes_strings"), since(2, "default_float"), "default_int64", "default_string",
        since(4, "default_tensor"), since(2, "keys_floats"), since(2, "keys_int64s"), since(2, "keys_strings"),
        since(4, "keys_tensor"), since(2, "values_floats"), since(2, "values_int64s"), since(2, "values_strings"),
        since(4, "values_tensor")}},
      {"com.microsoft.MurmurHash3", murmur_hash, 1, {"positive", "seed"}},
      {"com.microsoft.Tokenizer", tokenizer, 1, {"mark", "mincharnum", "pad_value", "separators", "tokenexp"}},
  };
}

}  // namespace symfuse::ops
