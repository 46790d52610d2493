#include "base/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/log.h"
#include "base/text.h"

namespace symfuse {
namespace {

constexpr std::string_view kCacheOption = "ge.graph_compiler_cache_dir";
constexpr std::string_view kDumpOption = "dump_dir";

bool parse_switch(std::string_view text) {
  std::string word(trimmed(text));
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  fail(ErrorCode::InvalidArgument, "expected true or false, but got '{}'", text);
}

int parse_count(std::string_view text, int lowest, int highest) {
  const int64_t count = parse_integer(text);
  if (count < lowest || count > highest) {
    fail(ErrorCode::InvalidArgument, "expected a number from {} to {}, but got '{}'", lowest, highest, text);
  }
  return static_cast<int>(count);
}

std::bitset<8> parse_passes(std::string_view text) {
  // In the order of FusionKind.
  constexpr std::array<std::string_view, 8> kNames = {"reduce", "concat",    "split",  "slice",
                                                      "gather", "transpose", "matmul", "conv"};
  std::bitset<8> passes;
  for (const std::string_view name : split(text, ',')) {
    if (name.empty()) continue;
    const int kind = index_of(kNames, name);
    if (kind < 0) fail(ErrorCode::InvalidArgument, "expected a list of {}, but got '{}'", join(kNames), name);
    passes.set(kind);
  }
  return passes;
}

struct Option {
  std::string_view key;
  void (*apply)(GraphSettings& s, std::string_view text);
};

// No entry undoes what another does, so their order does not matter.
constexpr std::array kOptions = {
    Option{"enable_autofuse", [](auto& s, auto text) { s.autofuse = parse_switch(text); }},
    Option{"experimental_enable_jit_executor_v2", [](auto& s, auto text) { s.slicing = parse_switch(text); }},
    Option{"autofuse_enable_pass",
           [](auto& s, auto text) {
             if (const auto passes = parse_passes(text); passes.any()) s.compile.fusion.disabled |= ~passes;
           }},
    Option{"autofuse_disable_pass", [](auto& s, auto text) { s.compile.fusion.disabled |= parse_passes(text); }},
    Option{"max_fusion_size",
           [](auto& s, auto text) { s.compile.fusion.most_operators = parse_count(text, 0, INT32_MAX); }},
    Option{"autofuse_enable_pgo", [](auto& s, auto text) { s.compile.tune = parse_switch(text); }},
    Option{kHintShapeOption, [](auto& s, auto text) { s.hint_shapes = parse_hints(text); }},
    Option{kHintValueOption, [](auto& s, auto text) { s.hint_values = parse_hints(text); }},
    Option{kCacheOption, [](auto& s, auto text) { s.compile.cache_directory = text; }},
    Option{kDumpOption, [](auto& s, auto text) { s.dump_directory = text; }},
    Option{"allow_tf32", [](auto& s, auto text) { s.compile.allow_tf32 = parse_switch(text); }},
    Option{"instruction_set", [](auto& s, auto text) { s.compile.target = target_named(trimmed(text)); }},
    Option{"intra_op_num_threads", [](auto& s, auto text) { s.thread_count = parse_count(text, 0, 1024); }},
    Option{"guard_cache_size", [](auto& s, auto text) { s.most_variants = parse_count(text, 1, 4096); }},
};

std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): symfuse never changes the environment
  return value == nullptr ? "" : value;
}

}  // namespace

OptionMap parse_flags(std::string_view flags) {
  OptionMap options;
  std::string last_key;
  for (const std::string_view item : split(flags, ';')) {
    if (item.empty()) continue;
    // The entries of a hint have the same separator as the items.
    if (!item.starts_with("--") && (last_key == kHintShapeOption || last_key == kHintValueOption)) {
      options[last_key] += format(";{}", item);
      continue;
    }
    const size_t equals = item.find('=');
    if (!item.starts_with("--") || equals == std::string_view::npos || equals == 2) {
      fail(ErrorCode::InvalidArgument, "AUTOFUSE_FLAGS: expected --key=value, but got '{}'", item);
    }
    last_key = trimmed(item.substr(2, equals - 2));
    options[last_key] = trimmed(item.substr(equals + 1));
  }
  return options;
}

GraphSettings parse_options(const OptionMap& options) {
  const auto keys = mapped(kOptions, [](const Option& option) { return option.key; });
  GraphSettings settings;
  for (const auto& entry : options) {
    const int known = index_of(keys, entry.first);
    if (known < 0) {
      warn("the option '{}' is unknown and ignored; the nearest known one is '{}'", entry.first,
           nearest(entry.first, keys));
      continue;
    }
    with_context([&] { return format("the option '{}'", entry.first); },
                 [&] { kOptions[known].apply(settings, entry.second); });
  }
  if (!settings.autofuse) {
    settings.slicing = false;
    settings.compile.fusion.most_operators = 0;
  }
  return settings;
}

GraphSettings resolve_options(const OptionMap& session, const OptionMap& graph) {
  // Inserting leaves a key that is there already alone.
  OptionMap options = graph;
  options.insert(session.begin(), session.end());
  options.merge(parse_flags(environment_variable("AUTOFUSE_FLAGS")));
  options.emplace(kCacheOption, default_cache_directory());
  options.emplace(kDumpOption, environment_variable("SYMFUSE_DUMP_DIR"));
  return parse_options(options);
}

std::string default_cache_directory() {
  if (const char* chosen = std::getenv("SYMFUSE_CACHE_DIR")) return chosen;  // NOLINT(concurrency-mt-unsafe)
  // The XDG specification says to ignore a relative path.
  const std::string_view base = environment_variable("XDG_CACHE_HOME");
  if (base.starts_with('/')) return format("{}/symfuse", base);
  const std::string_view home = environment_variable("HOME");
  return home.empty() ? "" : format("{}/.cache/symfuse", home);
}

}  // namespace symfuse
