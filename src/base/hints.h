#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace symfuse {

/// One entry of `ge.inputHintShape` or `ge.inputHintValue`.
struct Hint {
  int input = -1;  // negative while only its name is known
  std::string name;
  std::vector<int64_t> numbers;
  std::string text;  // as written, for errors
};

/// Parses entries such as "0:[4, 500];mask:[]". Errors quote the entry. Whether it fits its input is checked later.
std::vector<Hint> parse_hints(std::string_view text);

/// Gives each hint the index of its input, of which there must be one, with no other hint.
void find_hinted_inputs(std::vector<Hint>& hints, const std::vector<std::string>& input_names);

}  // namespace symfuse
