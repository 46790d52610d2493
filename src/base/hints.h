#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace symfuse {

/// One entry of `ge.inputHintShape` or `ge.inputHintValue`.
struct Hint {
  int input = 0;
  std::vector<int64_t> numbers;
  std::string text;  // as written, for errors
};

/// Parses entries such as "0:[4, 500];1:[]". Errors quote the entry. Whether it fits its input is checked later.
std::vector<Hint> parse_hints(std::string_view text);

}  // namespace symfuse
