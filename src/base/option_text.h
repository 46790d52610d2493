#pragma once

#include <map>
#include <string>
#include <string_view>

// Options' values as people type them. An environment file or a service's unit passes on the quotes, `~` and `$HOME`
// that a shell would have dealt with.

namespace symfuse {

/// Without the spaces and the pair of quotes around it, if it has them.
std::string_view unquoted(std::string_view text);

/// Unquoted and in lower case.
std::string word_of(std::string_view text);

/// The `--key=value` items of a text in the form of AUTOFUSE_FLAGS.
std::map<std::string, std::string> parse_flags(std::string_view flags);

bool parse_switch(std::string_view text);

/// Expands a leading `~`, `~user` or `$NAME`. Gives an empty path for "none" or "off".
std::string parse_folder(std::string_view text);

}  // namespace symfuse
