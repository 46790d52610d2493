#include "base/text.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse {
namespace {

int edit_distance(std::string_view a, std::string_view b) {
  std::vector<int> row = iota_range(0, count_of(b) + 1);
  for (const char letter : a) {
    int diagonal = row[0]++;
    for (size_t k = 1; k < row.size(); ++k) {
      const int best = std::min({row[k] + 1, row[k - 1] + 1, diagonal + (letter == b[k - 1] ? 0 : 1)});
      diagonal = std::exchange(row[k], best);
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

int64_t parse_integer(std::string_view text) {
  text = trimmed(text);
  int64_t number = 0;
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, number);
  if (error == std::errc::result_out_of_range) fail(ErrorCode::InvalidArgument, "'{}' overflows 64 bits", text);
  if (error != std::errc() || end != last) fail(ErrorCode::InvalidArgument, "'{}' is no whole number", text);
  return number;
}

std::string_view nearest(std::string_view text, const std::vector<std::string_view>& candidates) {
  constexpr size_t kMostCompared = 256;
  const auto distances = mapped(candidates, [&](std::string_view candidate) {
    return edit_distance(text.substr(0, kMostCompared), candidate.substr(0, kMostCompared));
  });
  return candidates[std::min_element(distances.begin(), distances.end()) - distances.begin()];
}

}  // namespace symfuse
