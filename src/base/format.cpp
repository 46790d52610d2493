#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

namespace symfuse {

std::string format_packed(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace symfuse
