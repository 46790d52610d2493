// Steps on strings, and lookups of strings or numbers.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <string>
#include <unordered_map>

#include "base/algorithm.h"
#include "base/scalar.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"
#include "runtime/steps/text.h"

namespace symfuse::runtime {
namespace {

constexpr std::string_view kWhitespace = " \t\n\v\f\r";

const std::string& string_at(const Tensor& tensor, int64_t k) { return tensor.elements<std::string>()[k]; }

/// A tensor in the shape of x whose k-th element is `element(k)`.
template <typename Element>
Results each(const Tensor& x, DType dtype, const RunContext& context, Element element) {
  const Tensor result = context.allocate(dtype, x.shape());
  for (int64_t k = 0; k < x.element_count(); ++k) {
    if constexpr (std::is_same_v<decltype(element(k)), std::string>) {
      result.elements<std::string>()[k] = element(k);
    } else {
      store_scalar(result.data(), k, dtype, element(k));
    }
  }
  return {result};
}

Results pick_strings(Operands operands, const RunContext& context) {
  const Tensor numbers = tensor_at(operands, 0);
  const std::string empty;
  std::vector<std::span<const std::string>> sources{{&empty, 1}};
  std::vector<int64_t> starts{0, 1};
  for (const Datum& source : operands.subspan(1)) {
    sources.emplace_back(std::get<Tensor>(source).elements<std::string>());
    starts.push_back(starts.back() + std::ssize(sources.back()));
  }
  return each(numbers, DType::String, context, [&](int64_t k) {
    const int64_t number = checked_index(numbers.elements<int64_t>()[k], starts.back());
    const auto source = std::ranges::upper_bound(starts, number) - starts.begin() - 1;
    return sources[source][number - starts[source]];
  });
}

template <DType Result, typename Function>
Results combine_strings(Operands operands, const RunContext& context) {
  const Tensor a = tensor_at(operands, 0);
  const Tensor b = tensor_at(operands, 1);
  return each(a, Result, context, [&](int64_t k) { return Function()(string_at(a, k), string_at(b, k)); });
}

/// The shortest text that reads back as the number.
std::string number_text(Scalar value, DType dtype) {
  if (dtype == DType::UInt64) return std::to_string(static_cast<uint64_t>(value));
  if (!is_float(dtype)) return std::to_string(value);
  const double number = float_value(value);
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-INF" : "INF";
  return dtype == DType::Float64 ? format("{}", number) : format("{}", static_cast<float>(number));
}

Results format_numbers(Operands operands, const RunContext& context) {
  const Tensor x = tensor_at(operands, 0);
  return each(x, DType::String, context,
              [&](int64_t k) { return number_text(load_scalar(x.data(), k, x.dtype()), x.dtype()); });
}

struct ParseNumbers {
  DType to;
  explicit ParseNumbers(const Attributes& attributes) : to(static_cast<DType>(attributes.get<int64_t>("to"))) {}

  template <typename T>
  static std::optional<T> parsed(std::string_view text) {
    T number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
  }

  Scalar parse(const std::string& given) const {
    std::string_view text = given;
    text.remove_suffix(text.size() - (text.find_last_not_of(kWhitespace) + 1));
    text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
    if (text.starts_with('+')) text.remove_prefix(1);
    if (is_integer(to)) {
      if (const auto whole = parsed<int64_t>(text)) return convert(*whole, DType::Int64, to);
      if (const auto whole = parsed<uint64_t>(text)) return convert(static_cast<Scalar>(*whole), DType::UInt64, to);
    }
    if (const auto real = parsed<double>(text)) return scalar_from_double(*real, to);
    fail(ErrorCode::InvalidArgument, "cannot read '{}' as {}", given, to_string(to));
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    return each(x, to, context, [&](int64_t k) { return parse(string_at(x, k)); });
  }
};

struct MatchStrings {
  std::function<bool(std::string_view)> matches;
  explicit MatchStrings(const Attributes& attributes)
      : matches(compile_pattern(attributes.get<std::string>("pattern"))) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    return each(x, DType::Bool, context, [&](int64_t k) { return matches(string_at(x, k)); });
  }
};

struct SplitStrings {
  std::string delimiter;  // empty for runs of whitespace
  uint64_t most_splits;
  explicit SplitStrings(const Attributes& attributes)
      : delimiter(attributes.get_or<std::string>("delimiter", "")),
        most_splits(attributes.get_or<int64_t>("maxsplit", -1)) {}

  std::vector<std::string_view> split(std::string_view text) const {
    std::vector<std::string_view> parts;
    if (delimiter.empty()) text.remove_suffix(text.size() - (text.find_last_not_of(kWhitespace) + 1));
    while (true) {
      if (delimiter.empty()) {
        if (text.empty()) return parts;
        text.remove_prefix(text.find_first_not_of(kWhitespace));
      }
      const size_t found = delimiter.empty() ? text.find_first_of(kWhitespace) : text.find(delimiter);
      const size_t end = parts.size() == most_splits ? std::string_view::npos : found;
      parts.push_back(text.substr(0, end));
      if (end == std::string_view::npos) return parts;
      text.remove_prefix(end + delimiter.size());
    }
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const auto rows = mapped(x.elements<std::string>(), [&](const std::string& text) { return split(text); });
    const auto counts = mapped(rows, [](const auto& parts) { return std::ssize(parts); });
    std::vector<int64_t> shape = x.shape();
    shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
    const Tensor parts = context.allocate(DType::String, shape);
    for (size_t k = 0; k < rows.size(); ++k)
      std::ranges::copy(rows[k], parts.elements<std::string>().data() + k * shape.back());
    return {parts, vector_of(counts, context).reshaped(x.shape())};
  }
};

struct NormalizeStrings {
  bool heeds_case;
  std::string action;
  std::vector<std::string> stop_words;  // sorted
  explicit NormalizeStrings(const Attributes& attributes)
      : heeds_case(attributes.get_or<int64_t>("is_case_sensitive", 0) != 0),
        action(attributes.get_or<std::string>("case_change_action", "NONE")),
        stop_words(attributes.get_or<std::vector<std::string>>("stopwords", {})) {
    for (std::string& word : stop_words) word = comparable(word);
    std::ranges::sort(stop_words);
  }

  std::string comparable(const std::string& word) const { return heeds_case ? word : with_case(word, false); }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    std::vector<std::string> kept;
    for (const std::string& word : x.elements<std::string>()) {
      if (std::ranges::binary_search(stop_words, comparable(word))) continue;
      kept.push_back(action == "NONE" ? word : with_case(word, action == "UPPER"));
    }
    const int64_t count = std::max<int64_t>(std::ssize(kept), 1);
    const Tensor result = context.allocate(DType::String, with_size(x.shape(), x.rank() - 1, count));
    std::ranges::move(kept, result.elements<std::string>().begin());
    return {result};
  }
};

/// Gives each element's position among the keys: the last of equal ones, or the number of keys if it is none.
class LookUp {
 public:
  explicit LookUp(const Attributes& attributes) : is_required_(attributes.get_or<int64_t>("is_required", 0) != 0) {
    const auto& keys = attributes.get<Tensor>("keys");
    if (keys.dtype() != DType::String && !is_numeric(keys.dtype())) {
      fail(ErrorCode::Unsupported, "cannot look up {} keys", to_string(keys.dtype()));
    }
    for (; key_count_ < keys.element_count(); ++key_count_) positions_[key_of(keys, key_count_)] = key_count_;
  }

  int64_t position(const Tensor& x, int64_t k) const {
    const auto found = positions_.find(key_of(x, k));
    if (found != positions_.end()) return found->second;
    if (!is_required_) return key_count_;
    fail(ErrorCode::InvalidArgument, "the category '{}' is unknown",
         x.dtype() == DType::String ? string_at(x, k) : number_text(load_scalar(x.data(), k, x.dtype()), x.dtype()));
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    return each(x, DType::Int64, context, [&](int64_t k) { return position(x, k); });
  }

 private:
  using Key = std::variant<Scalar, std::string>;

  static Key key_of(const Tensor& x, int64_t k) {
    if (x.dtype() == DType::String) return string_at(x, k);
    const Scalar value = load_scalar(x.data(), k, x.dtype());
    if (!is_float(x.dtype())) return value;
    // All NaNs are one key, and so are the two zeros.
    return float_bits(std::isnan(float_value(value)) ? NAN : float_value(value) + 0.0);
  }

  bool is_required_;
  std::unordered_map<Key, int64_t> positions_;
  int64_t key_count_ = 0;
};

/// Counts the n-grams of a pool in each row of tokens.
class CountNgrams {
 public:
  explicit CountNgrams(const Attributes& attributes)
      : tokens_(attributes),
        shortest_(attributes.get<int64_t>("min_gram_length")),
        longest_(attributes.get<int64_t>("max_gram_length")),
        most_skipped_(attributes.get<int64_t>("max_skip_count")),
        width_(attributes.get<int64_t>("width")) {
    const auto& pool = attributes.get<Tensor>("keys");
    const auto& columns = attributes.get<std::vector<int64_t>>("ngram_indexes");
    auto starts = attributes.get<std::vector<int64_t>>("ngram_counts");
    starts.push_back(pool.element_count());
    const auto require = [](bool holds) {
      if (!holds) fail(ErrorCode::InvalidGraph, "the lengths, counts and indexes of the n-grams do not fit their pool");
    };
    require(shortest_ >= 1 && longest_ >= shortest_ && most_skipped_ >= 0);
    require(starts[0] >= 0 && std::ranges::is_sorted(starts));
    longest_ = std::min(longest_, std::ssize(starts) - 1);
    auto column = columns.begin();
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      for (int64_t start = starts[length - 1]; start < starts[length]; start += length) {
        require(start + length <= starts[length] && column != columns.end());
        std::vector<int64_t> gram(length);
        for (int64_t k = 0; k < length; ++k) gram[k] = tokens_.position(pool, start + k);
        columns_[gram] = *column++;
      }
    }
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const AxisSplit rows = split_at(x.shape(), x.rank() - 1);
    const Tensor counts = context.allocate(DType::Float32, with_size(x.shape(), x.rank() - 1, width_));
    std::ranges::fill(counts.elements<float>(), 0);
    std::vector<int64_t> tokens(rows.size);
    for (int64_t row = 0; row < rows.outer; ++row) {
      for (int64_t k = 0; k < rows.size; ++k) tokens[k] = tokens_.position(x, row * rows.size + k);
      count(tokens, &counts.elements<float>()[row * width_]);
    }
    return {counts};
  }

 private:
  void count(const std::vector<int64_t>& tokens, float* counts) const {
    const int64_t size = std::ssize(tokens);
    std::vector<int64_t> gram;
    for (int64_t skipped = 0; skipped <= most_skipped_ && skipped < size; ++skipped) {
      // A single token skips nothing, and counts once.
      const int64_t shortest = std::max<int64_t>(shortest_, skipped > 0 ? 2 : 1);
      for (int64_t start = 0; start < size; ++start) {
        gram.clear();
        for (int64_t at = start; at < size && std::ssize(gram) < longest_; at += skipped + 1) {
          gram.push_back(tokens[at]);
          const auto found = std::ssize(gram) >= shortest ? columns_.find(gram) : columns_.end();
          if (found != columns_.end()) ++counts[found->second];
        }
      }
    }
  }

  LookUp tokens_;
  int64_t shortest_, longest_, most_skipped_, width_;
  std::map<std::vector<int64_t>, int64_t> columns_;
};

}  // namespace

LibraryTable string_steps() {
  return {
      {"concat_strings", make_step<combine_strings<DType::String, std::plus<>>>},
      {"count_ngrams", make_step<CountNgrams>},
      {"equal_strings", make_step<combine_strings<DType::Bool, std::equal_to<>>>},
      {"format_numbers", make_step<format_numbers>},
      {"look_up", make_step<LookUp>},
      {"match_strings", make_step<MatchStrings>},
      {"normalize_strings", make_step<NormalizeStrings>},
      {"parse_numbers", make_step<ParseNumbers>},
      {"pick_strings", make_step<pick_strings>},
      {"split_strings", make_step<SplitStrings>},
  };
}

}  // namespace symfuse::runtime
