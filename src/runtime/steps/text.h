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

}  // namespace symfuse::runtime
