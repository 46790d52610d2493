// Any text in the form of AUTOFUSE_FLAGS is either refused, or gives settings that are in range.
#include "base/log.h"
#include "base/option_text.h"
#include "base/options.h"
#include "require.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace symfuse;
  using fuzz::require;
  set_log_sink([](Severity, const std::string&) {});
  const std::string text(data, size);
  const auto check = [](const GraphSettings& settings) {
    require(settings.thread_count >= 0 && settings.most_variants >= 1, "counts are in range");
    require(settings.compile.fusion.most_operators >= 0, "the size of a fusion is not negative");
    for (const Hint& hint : settings.hint_shapes) require(hint.input >= 0 || !hint.name.empty(), "a hint has an input");
    for (const Hint& hint : settings.hint_values) require(hint.input >= 0 || !hint.name.empty(), "a hint has an input");
  };
  fuzz::accepted([&] { check(parse_options(parse_flags(text))); });
  // A value that is given directly may hold anything, also the separators of flags.
  const size_t split = std::min(text.find('='), text.size());
  fuzz::accepted([&] { check(parse_options({{text.substr(0, split), text.substr(std::min(split + 1, size))}})); });
  return 0;
}
