// Steps that cut texts into tokens, and hash them.
#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "base/algorithm.h"
#include "base/protobuf.h"
#include "runtime/steps/families.h"
#include "runtime/steps/operands.h"
#include "runtime/steps/text.h"

namespace symfuse::runtime {
namespace {

using Tokens = std::vector<std::string_view>;

bool begins_letter(char byte) { return (byte & 0xc0) != 0x80; }

size_t after_letter(std::string_view text, size_t at) {
  for (++at; at < text.size() && !begins_letter(text[at]);) ++at;
  return at;
}

class Tokenize {
 public:
  explicit Tokenize(const Attributes& attributes)
      : marks_(attributes.get<int64_t>("mark") != 0),
        least_letters_(attributes.get<int64_t>("mincharnum")),
        padding_(attributes.get<std::string>("pad_value")) {
    const auto separators = attributes.get_or<std::vector<std::string>>("separators", {});
    if (separators.empty() || (separators.size() == 1 && separators[0].empty())) {
      const std::string pattern = separators.empty() ? attributes.get<std::string>("tokenexp") : ".";
      token_ = compile_search(pattern == "." ? "(?s:.)" : pattern);
    } else {
      separators_ = mapped(separators, compile_search);
    }
  }

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    std::vector<int64_t> shape = x.shape();
    if (x.element_count() == 0) return {context.allocate(DType::String, with_size(shape, x.rank() - 1, 0))};
    const auto rows = mapped(x.elements<std::string>(), [&](const std::string& text) { return tokens_of(text); });
    const int64_t most = std::ranges::max(mapped(rows, [](const Tokens& row) { return std::ssize(row); }));
    const int64_t width = most > 0 && marks_ ? most + 2 : most;
    shape.push_back(width);
    const Tensor result = context.allocate(DType::String, shape);
    for (int64_t k = 0; k < std::ssize(rows) && width > 0; ++k) {
      const auto row = result.elements<std::string>().subspan(k * width, width);
      auto next = row.begin();
      if (marks_) *next++ = "\x02";
      next = std::ranges::copy(rows[k], next).out;
      if (marks_) *next++ = "\x03";
      std::fill(next, row.end(), padding_);
    }
    return {result};
  }

 private:
  bool is_long_enough(std::string_view token) const {
    return std::ranges::count_if(token, begins_letter) >= least_letters_;
  }

  Tokens tokens_of(std::string_view text) const {
    if (as_utf8(text) != text) fail(ErrorCode::InvalidArgument, "the text '{}' is not UTF-8", as_utf8(text));
    if (token_) return matches(text);
    Tokens parts{text};
    for (const Search& separator : separators_) {
      for (const std::string_view part : std::exchange(parts, {})) split(part, separator, parts);
    }
    return parts;
  }

  Tokens matches(std::string_view text) const {
    Tokens tokens;
    for (size_t from = 0; from < text.size();) {
      const std::string_view match = token_(text, from);
      if (match.data() == nullptr) break;
      const size_t start = match.data() - text.data();
      if (is_long_enough(match)) tokens.push_back(match);
      from = is_long_enough(match) ? start + match.size() : after_letter(text, start);
    }
    return tokens;
  }

  /// A separator that matches nothing takes the letter after it.
  void split(std::string_view text, const Search& separator, Tokens& parts) const {
    for (size_t from = 0; from < text.size();) {
      const std::string_view match = separator(text, from);
      const size_t end = match.data() == nullptr ? text.size() : match.data() - text.data();
      if (const std::string_view part = text.substr(from, end - from); is_long_enough(part)) parts.push_back(part);
      from = match.empty() ? after_letter(text, end) : end + match.size();
    }
  }

  bool marks_;
  int64_t least_letters_;
  std::string padding_;
  Search token_;
  std::vector<Search> separators_;
};

/// The 32-bit form of MurmurHash3, over the bytes of each element.
class MurmurHash {
 public:
  explicit MurmurHash(const Attributes& attributes)
      : seed_(static_cast<uint32_t>(attributes.get_or<int64_t>("seed", 0))),
        to_(static_cast<DType>(attributes.get<int64_t>("to"))) {}

  Results operator()(Operands operands, const RunContext& context) const {
    const Tensor x = tensor_at(operands, 0);
    const Tensor result = context.allocate(to_, x.shape());
    const size_t size = element_size(x.dtype());
    for (int64_t k = 0; k < x.element_count(); ++k) {
      result.elements<uint32_t>()[k] = x.dtype() == DType::String
                                           ? hash(x.elements<std::string>()[k])
                                           : hash({static_cast<const char*>(x.data()) + k * size, size});
    }
    return {result};
  }

 private:
  uint32_t hash(std::string_view bytes) const {
    uint32_t state = seed_;
    for (size_t at = 0; at < bytes.size(); at += sizeof(state)) {
      const std::string_view piece = bytes.substr(at, sizeof(state));
      uint32_t word = 0;
      std::memcpy(&word, piece.data(), piece.size());
      state ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
      if (piece.size() == sizeof(state)) state = std::rotl(state, 13) * 5 + 0xe6546b64U;
    }
    state ^= static_cast<uint32_t>(bytes.size());
    state = (state ^ state >> 16) * 0x85ebca6bU;
    state = (state ^ state >> 13) * 0xc2b2ae35U;
    return state ^ state >> 16;
  }

  uint32_t seed_;
  DType to_;
};

}  // namespace

LibraryTable token_steps() {
  return {
      {"murmur_hash", make_step<MurmurHash>},
      {"tokenize", make_step<Tokenize>},
  };
}

}  // namespace symfuse::runtime
