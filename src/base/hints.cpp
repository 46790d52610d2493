#include "base/hints.h"

#include <set>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/option_text.h"
#include "base/text.h"

namespace symfuse {
namespace {

Hint parse_entry(std::string_view entry) {
  // Names hold colons and brackets too, so this reads from the end.
  const size_t open = entry.rfind('[');
  if (open == std::string_view::npos || !entry.ends_with(']')) {
    fail(ErrorCode::InvalidArgument, "brackets are missing; expected the form input:[n, n, ...]");
  }
  const std::string_view head = trimmed(entry.substr(0, open));
  const bool has_input = head.ends_with(':') || head.ends_with('=');
  const std::string_view input = has_input ? unquoted(head.substr(0, head.size() - 1)) : "";
  if (input.empty()) {
    fail(ErrorCode::InvalidArgument, "the input's index or name is missing; expected the form input:[n, n, ...]");
  }
  Hint hint{.text = std::string(entry)};
  if (input.find_first_not_of("-0123456789") != std::string_view::npos) {
    hint.name = input;
  } else {
    const int64_t index = parse_integer(input);
    if (index < 0) fail(ErrorCode::InvalidArgument, "the input index is negative");
    if (index > INT32_MAX) fail(ErrorCode::InvalidArgument, "the input index overflows");
    hint.input = static_cast<int>(index);
  }
  const std::string_view list = trimmed(entry.substr(open + 1, entry.size() - open - 2));
  if (!list.empty()) hint.numbers = mapped(split(list, ','), parse_integer);
  return hint;
}

/// A comma or a space after a list separates entries as `;` does.
std::vector<std::string_view> entries_of(std::string_view text) {
  std::vector<std::string_view> entries;
  for (std::string_view rest : split(text, ';')) {
    for (size_t end = 1; end < rest.size(); ++end) {
      if (rest[end - 1] != ']' || (rest[end] != ',' && rest[end] != ' ' && rest[end] != '\n')) continue;
      entries.push_back(rest.substr(0, end));
      rest = trimmed(rest.substr(end + 1));
      end = 0;
    }
    if (!rest.empty()) entries.push_back(rest);
  }
  return entries;
}

template <typename Body>
decltype(auto) for_entry(std::string_view entry, const Body& body) {
  return with_context([&] { return format("the entry '{}'", entry); }, body);
}

}  // namespace

std::vector<Hint> parse_hints(std::string_view text) {
  if (word_of(text) == "none") return {};
  return mapped(entries_of(unquoted(text)),
                [](std::string_view entry) { return for_entry(entry, [&] { return parse_entry(entry); }); });
}

void find_hinted_inputs(std::vector<Hint>& hints, const std::vector<std::string>& input_names) {
  std::set<int> seen;
  for (Hint& hint : hints) {
    if (hint.input < 0) hint.input = index_of(input_names, hint.name);
    for_entry(hint.text, [&] {
      if (hint.input < 0) {
        fail(ErrorCode::InvalidArgument, "the model has no input '{}'; its inputs are '{}'", hint.name,
             join(input_names, "', '"));
      }
      if (hint.input >= count_of(input_names)) {
        fail(ErrorCode::InvalidArgument, "the model has only {} inputs", input_names.size());
      }
      if (!seen.insert(hint.input).second) fail(ErrorCode::InvalidArgument, "input {} is repeated", hint.input);
    });
  }
}

}  // namespace symfuse
