#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace symfuse {

std::string format_packed(std::string_view pattern, fmt::format_args arguments);

/// fmt::format, with the formatting code compiled in one file only. It is an object, since a call of a function would
/// also find std::format through its arguments.
inline constexpr auto format = [](std::string_view pattern, const auto&... arguments) -> std::string {
  return format_packed(pattern, fmt::make_format_args(arguments...));
};

/// The texts of all items, with a separator between them.
template <typename Items, typename ToText>
std::string join(const Items& items, std::string_view separator, ToText to_text) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += to_text(item);
    first = false;
  }
  return text;
}

template <typename Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return symfuse::format("{}", item); });
}

/// Such as "[2, 3]".
inline std::string shape_text(std::span<const int64_t> shape) { return "[" + join(shape) + "]"; }

}  // namespace symfuse
