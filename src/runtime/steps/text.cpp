#include "runtime/steps/text.h"

#include <re2/re2.h>

#include <bit>
#include <clocale>
#include <cwctype>
#include <memory>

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

std::shared_ptr<const RE2> compile(std::string_view pattern, bool takes_longest) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(takes_longest);
  auto compiled = std::make_shared<const RE2>(pattern, options);
  if (!compiled->ok()) fail(ErrorCode::InvalidGraph, "cannot compile the pattern '{}': {}", pattern, compiled->error());
  return compiled;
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
  return [compiled = compile(pattern, false)](std::string_view text) { return RE2::FullMatch(text, *compiled); };
}

Search compile_search(std::string_view pattern) {
  return [compiled = compile(pattern, true)](std::string_view text, size_t from) {
    re2::StringPiece match;
    const bool is_found = compiled->Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);
    return is_found ? std::string_view(match.data(), match.size()) : std::string_view();
  };
}

}  // namespace symfuse::runtime
