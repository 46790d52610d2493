#include "base/hints.h"

#include <set>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/text.h"

namespace symfuse {
namespace {

Hint parse_entry(std::string_view entry) {
  const size_t colon = entry.find(':');
  if (colon == 0 || colon == std::string_view::npos) {
    fail(ErrorCode::InvalidArgument, "the input index is missing; expected the form index:[n, n, ...]");
  }
  const int64_t input = parse_integer(entry.substr(0, colon));
  if (input < 0) fail(ErrorCode::InvalidArgument, "the input index is negative");
  if (input > INT32_MAX) fail(ErrorCode::InvalidArgument, "the input index overflows");
  std::string_view list = trimmed(entry.substr(colon + 1));
  if (!list.starts_with('[') || !list.ends_with(']')) {
    fail(ErrorCode::InvalidArgument, "brackets are missing; expected the form index:[n, n, ...]");
  }
  list = trimmed(list.substr(1, list.size() - 2));
  Hint hint{static_cast<int>(input), {}, std::string(entry)};
  if (!list.empty()) hint.numbers = mapped(split(list, ','), parse_integer);
  return hint;
}

}  // namespace

std::vector<Hint> parse_hints(std::string_view text) {
  std::vector<Hint> hints;
  std::set<int> seen;
  for (const std::string_view entry : split(text, ';')) {
    if (entry.empty()) continue;
    with_context([&] { return format("the entry '{}'", entry); },
                 [&] {
                   const int input = hints.emplace_back(parse_entry(entry)).input;
                   if (!seen.insert(input).second) fail(ErrorCode::InvalidArgument, "input {} is repeated", input);
                 });
  }
  return hints;
}

}  // namespace symfuse
