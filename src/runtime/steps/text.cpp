// Keeps the recursion of <regex> over its states well within a stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 4096  // NOLINT(bugprone-reserved-identifier): the library reads this name

#include "runtime/steps/text.h"

#include <bit>
#include <clocale>
#include <cwctype>
#include <regex>

#include "base/error.h"

namespace symfuse::runtime {
namespace {

/// A stray byte decodes to this plus its value: a surrogate, which no valid text holds.
constexpr wchar_t kStrayByte = 0xdc00;

std::wstring decode(std::string_view text) {
  std::wstring letters;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const size_t length = std::countl_one(lead);
    bool valid = length >= 2 && length <= 4 && length <= text.size();
    wchar_t letter = lead & (0x7f >> length);
    for (size_t k = 1; valid && k < length; ++k) {
      valid = (text[k] & 0xc0) == 0x80;
      letter = letter << 6 | (text[k] & 0x3f);
    }
    letters += valid || length == 0 ? letter : kStrayByte + lead;
    text.remove_prefix(valid ? length : 1);
  }
  return letters;
}

void encode(wchar_t letter, std::string& text) {
  if (letter < 0x80 || (letter & ~0xff) == kStrayByte) return text.push_back(static_cast<char>(letter));
  const int following = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xff80 >> following | letter >> 6 * following));
  for (int k = following; k-- > 0;) text.push_back(static_cast<char>(0x80 | (letter >> 6 * k & 0x3f)));
}

[[noreturn]] void refuse(std::string_view pattern, std::string_view why) {
  fail(ErrorCode::Unsupported, "the pattern '{}' is not supported: {}", pattern, why);
}

/// The pattern in ECMAScript's syntax. An escape that would silently mean something else there is refused.
std::wstring translated(std::string_view pattern) {
  constexpr std::wstring_view kSharedEscapes = L"bBdDsSwWfnrtvx";
  const std::wstring letters = decode(pattern);
  std::wstring result;
  bool in_class = false;
  for (std::wstring_view rest = letters; !rest.empty();) {
    size_t taken = 1;
    if (rest[0] == '\\' && rest.size() > 1) {
      if (rest[1] < 0x80 && std::iswalnum(rest[1]) != 0 && kSharedEscapes.find(rest[1]) == std::wstring_view::npos) {
        refuse(pattern, format("it holds the escape \\{}", static_cast<char>(rest[1])));
      }
      taken = 2;
    } else if (in_class && rest.starts_with(L"[:") && rest.find(L":]") != std::wstring_view::npos) {
      taken = rest.find(L":]") + 2;
    } else if (!in_class && (rest.starts_with(L"[]") || rest.starts_with(L"[^]"))) {
      refuse(pattern, "a bracket in a class must be escaped");
    } else if (!in_class && rest.starts_with(L"(?") && !rest.starts_with(L"(?:")) {
      refuse(pattern, "it holds flags, a named group or a lookahead");
    } else if (rest[0] == '[' || rest[0] == ']') {
      in_class = rest[0] == '[';
    }
    result += !in_class && rest[0] == '.' ? L"[^\\n]" : rest.substr(0, taken);
    rest.remove_prefix(taken);
  }
  return result;
}

}  // namespace

std::string with_case(std::string_view text, bool upper) {
  static const locale_t kUnicode = [] {
    const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return unicode != nullptr ? unicode : newlocale(LC_CTYPE_MASK, "C", nullptr);
  }();
  std::string result;
  for (const wchar_t letter : decode(text)) {
    encode(static_cast<wchar_t>(upper ? towupper_l(letter, kUnicode) : towlower_l(letter, kUnicode)), result);
  }
  return result;
}

std::function<bool(std::string_view)> compile_pattern(std::string_view pattern) {
  // The library recurses over the pattern.
  constexpr size_t kLongestPattern = 2048;
  if (pattern.size() > kLongestPattern) refuse(pattern, format("it is longer than {} bytes", kLongestPattern));
  // Without backtracking, no text can take exponential time or overflow the stack.
  auto flags = std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
  const bool ignores_case = pattern.starts_with("(?i)");
  if (ignores_case) pattern.remove_prefix(4);
  if (ignores_case && decode(pattern).size() != pattern.size()) refuse(pattern, "case is only ignored in ASCII");
  std::wregex compiled;
  compiled.imbue(std::locale::classic());
  try {
    compiled.assign(translated(pattern), ignores_case ? flags | std::regex::icase : flags);
  } catch (const std::regex_error& error) {
    fail(ErrorCode::InvalidGraph, "cannot compile the pattern '{}': {}", pattern, error.what());
  }
  return [compiled](std::string_view text) { return std::regex_match(decode(text), compiled); };
}

}  // namespace symfuse::runtime
