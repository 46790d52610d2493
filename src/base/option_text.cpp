#include "base/option_text.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <cstdlib>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/text.h"

namespace symfuse {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kSeparators = " \t\r\n;,";
constexpr std::array<std::string_view, 4> kYes = {"true", "1", "on", "yes"};
constexpr std::array<std::string_view, 4> kNo = {"false", "0", "off", "no"};

struct Quoted {
  std::string_view inside;
  size_t length = 0;  // with the quotes; 0 if there are none
};

/// What stands in quotes at the start of the text.
Quoted leading_quotes(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 2>, 4> kPairs = {
      {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}};
  for (const auto& [open, close] : kPairs) {
    if (!text.starts_with(open)) continue;
    const size_t end = text.find(close, open.size());
    if (end == kNowhere) fail(ErrorCode::InvalidArgument, "the quote in '{}' is not closed", text);
    return {text.substr(open.size(), end - open.size()), end + close.size()};
  }
  return {};
}

std::string_view after_separators(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSeparators), text.size()));
}

/// The length of the value that the text starts with. Values hold spaces and commas, so those end one only before
/// another item. The same goes for the `;` between the entries of a hint.
size_t value_length(std::string_view text, bool is_hint) {
  const std::string_view bare = trimmed(text);
  const size_t quoted = leading_quotes(bare).length;
  size_t end = text.find_first_of(kSeparators, quoted == 0 ? 0 : text.find(bare) + quoted);
  while (end != kNowhere) {
    const std::string_view rest = after_separators(text.substr(end));
    const std::string_view gap = text.substr(end, text.size() - end - rest.size());
    if (rest.empty() || rest.starts_with("--") || rest.starts_with("\"--") || rest.starts_with("'--")) return end;
    if (!is_hint && gap.find_first_of(";\n") != kNowhere) return end;
    end = text.find_first_of(kSeparators, end + gap.size());
  }
  return text.size();
}

void add_flags(std::string_view flags, std::map<std::string, std::string>& options) {
  while (!(flags = after_separators(trimmed(flags))).empty()) {
    if (const Quoted items = leading_quotes(flags); items.length != 0) {
      add_flags(items.inside, options);
      flags.remove_prefix(items.length);
      continue;
    }
    const size_t equals = flags.find('=');
    const std::string_view key =
        flags.starts_with("--") && equals != kNowhere ? trimmed(flags.substr(2, equals - 2)) : "";
    if (key.empty() || key.find_first_of(kSeparators) != kNowhere) {
      fail(ErrorCode::InvalidArgument, "expected --key=value, but got '{}'",
           flags.substr(0, value_length(flags, false)));
    }
    flags.remove_prefix(equals + 1);
    const size_t length = value_length(flags, key.starts_with("ge.inputHint"));
    options[std::string(key)] = trimmed(flags.substr(0, length));
    flags.remove_prefix(length);
  }
}

/// The current user's for no name. Empty if there is none.
std::string home_of(const std::string& user) {
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): symfuse never changes the environment
  if (user.empty() && home != nullptr && *home != '\0') return home;
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> strings = {};
  user.empty() ? getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found)
               : getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

/// What a shell makes of `~user`, `$NAME` or `${NAME}`.
std::string expansion_of(std::string_view head) {
  std::string name(head.substr(1));
  if (head.starts_with('~')) {
    std::string home = home_of(name);
    if (home.empty()) fail(ErrorCode::InvalidArgument, "'{}' has no home folder", head);
    return home;
  }
  if (name.starts_with('{') && name.ends_with('}')) name = name.substr(1, name.size() - 2);
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') fail(ErrorCode::InvalidArgument, "the variable '{}' is not set", head);
  return value;
}

}  // namespace

std::string_view unquoted(std::string_view text) {
  text = trimmed(text);
  const Quoted quoted = leading_quotes(text);
  return quoted.length == text.size() ? trimmed(quoted.inside) : text;
}

std::string word_of(std::string_view text) {
  std::string word(unquoted(text));
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

std::map<std::string, std::string> parse_flags(std::string_view flags) {
  std::map<std::string, std::string> options;
  std::string joined(flags);
  // Inside single quotes, a shell leaves the backslash that continues a line.
  for (size_t at = 0; (at = joined.find("\\\n", at)) != kNowhere;) joined[at] = ' ';
  add_flags(joined, options);
  return options;
}

bool parse_switch(std::string_view text) {
  const std::string word = word_of(text);
  if (contains(kYes, word)) return true;
  if (contains(kNo, word)) return false;
  fail(ErrorCode::InvalidArgument, "expected true or false, but got '{}'", text);
}

std::string parse_folder(std::string_view text) {
  const std::string word = word_of(text);
  if (word == "none" || contains(kNo, word)) return {};
  const bool is_quoted = unquoted(text).size() != trimmed(text).size();
  text = unquoted(text);
  if (contains(kYes, word)) {
    fail(ErrorCode::InvalidArgument, "expected a folder, not a switch; for one named '{0}', write ./{0}", text);
  }
  if (leading_quotes(text).length != 0) fail(ErrorCode::InvalidArgument, "text follows the quotes in {}", text);
  if (!is_quoted &&
      (text.find(" #") != kNowhere || text.ends_with('"') || text.ends_with('\'') || text.ends_with('\\'))) {
    fail(ErrorCode::InvalidArgument,
         "{} has a comment, a stray quote or a backslash at its end; if that is the folder's name, put it in quotes",
         text);
  }
  if (text.find('\0') != kNowhere) fail(ErrorCode::InvalidArgument, "a folder's name cannot hold a null character");
  if (!text.starts_with('~') && !text.starts_with('$')) return std::string(text);
  const size_t slash = std::min(text.find('/'), text.size());
  return expansion_of(text.substr(0, slash)).append(text.substr(slash));
}

}  // namespace symfuse
