#include "base/protobuf.h"

#include <array>

namespace symfuse {
namespace {

/// The bytes of the character that `text` starts with, or 0 if they are not well formed.
size_t character_length(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((static_cast<uint8_t>(next) & 0xc0U) != 0x80U) return 0;
    code = code << 6U | (static_cast<uint8_t>(next) & 0x3fU);
  }
  constexpr std::array<uint32_t, 5> kLeastCode = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeastCode[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string_view describe_encoding_fault(const protozero::exception& fault) {
  const bool cut_short = dynamic_cast<const protozero::end_of_buffer_exception*>(&fault) != nullptr;
  return cut_short ? "a field runs past the end, so it is truncated or of another format"
                   : "it is damaged or of another format";
}

std::string as_utf8(std::string_view text) {
  std::string result(text);
  for (size_t at = 0; at < text.size();) {
    const size_t length = character_length(text.substr(at));
    if (length == 0) result[at++] = '?';
    at += length;
  }
  return result;
}

}  // namespace symfuse
