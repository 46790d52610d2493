#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace symfuse {

std::string_view trimmed(std::string_view text);

/// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Refuses, as INVALID_ARGUMENT, text that is no whole number or overflows.
int64_t parse_integer(std::string_view text);

/// The candidate that the fewest edits turn the text into. There must be one.
std::string_view nearest(std::string_view text, const std::vector<std::string_view>& candidates);

}  // namespace symfuse
