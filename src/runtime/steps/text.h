#pragma once

#include <functional>
#include <string>
#include <string_view>

/// Unicode text, whatever the locale of the process.
namespace symfuse::runtime {

/// UTF-8 in lower or upper case. Bytes that are no UTF-8 stay as they are.
std::string with_case(std::string_view text, bool upper);

/// Tells whether a whole text matches a pattern in RE2's syntax, in time linear in the text.
std::function<bool(std::string_view)> compile_pattern(std::string_view pattern);

/// Gives the first longest match of a pattern in a text from a position on, as a part of the text. Its `data` is null
/// if there is none.
using Search = std::function<std::string_view(std::string_view text, size_t from)>;
Search compile_search(std::string_view pattern);

}  // namespace symfuse::runtime
