#include "base/options.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/log.h"
#include "base/option_text.h"
#include "base/text.h"

namespace symfuse {
namespace {

constexpr std::string_view kCacheOption = "ge.graph_compiler_cache_dir";
constexpr std::string_view kDumpOption = "dump_dir";
constexpr std::string_view kThreadsOption = "intra_op_num_threads";
constexpr std::string_view kAffinitiesOption = "session.intra_op_thread_affinities";

int parse_count(std::string_view text, int lowest, int highest) {
  const int64_t count = parse_integer(unquoted(text));
  if (count < lowest || count > highest) {
    fail(ErrorCode::InvalidArgument, "expected a number from {} to {}, but got '{}'", lowest, highest, text);
  }
  return static_cast<int>(count);
}

std::bitset<8> parse_passes(std::string_view text) {
  // In the order of FusionKind.
  constexpr std::array<std::string_view, 8> kNames = {"reduce", "concat",    "split",  "slice",
                                                      "gather", "transpose", "matmul", "conv"};
  std::string list = word_of(text);
  std::bitset<8> passes;
  if (list == "all") return ~passes;
  if (list == "none") return passes;
  std::ranges::replace_if(list, [](char letter) { return letter == ' ' || letter == ';'; }, ',');
  for (const std::string_view name : split(list, ',')) {
    if (name.empty()) continue;
    const int kind = index_of(kNames, name);
    if (kind < 0) {
      fail(ErrorCode::InvalidArgument, "expected all, none or a list of {}, but got '{}'", join(kNames), name);
    }
    passes.set(kind);
  }
  return passes;
}

Target parse_target(std::string_view text) {
  std::string name = word_of(text);
  if (name == "native") return host_target();
  std::ranges::replace(name, '_', '-');
  if (name.starts_with("avx-")) name.erase(3, 1);
  return target_named(name);
}

std::vector<Target> parse_targets(std::string_view text) {
  return unquoted(text).empty() ? std::vector<Target>() : mapped(split(unquoted(text), ','), parse_target);
}

Bfloat16Use parse_bfloat16(std::string_view text) {
  if (word_of(text) == "emulate") return Bfloat16Use::Always;
  return parse_switch(text) ? Bfloat16Use::WhereNative : Bfloat16Use::Never;
}

Replay parse_replay(std::string_view text) {
  if (word_of(text) == "any_size") return Replay::AnySize;
  return parse_switch(text) ? Replay::Unchanged : Replay::Never;
}

/// ONNX Runtime's form, such as "1,2;3-6": for each thread but the caller, processors that count from 1.
std::vector<Processors> parse_affinities(std::string_view text) {
  constexpr int kMostProcessors = 1024;
  std::vector<Processors> affinities;
  for (const std::string_view entry : split(unquoted(text), ';')) {
    if (entry.empty()) continue;
    std::bitset<kMostProcessors> chosen;
    for (const std::string_view range : split(entry, ',')) {
      const size_t dash = range.find('-');
      const int first = parse_count(range.substr(0, dash), 1, kMostProcessors);
      const int last = parse_count(range.substr(dash + 1), first, kMostProcessors);
      for (int number = first; number <= last; ++number) chosen.set(number - 1);
    }
    affinities.push_back(filtered(iota_range(0, kMostProcessors), [&](int processor) { return chosen[processor]; }));
  }
  return affinities;
}

std::string parse_folder_option(std::string_view text);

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
             if (!unquoted(text).empty()) s.compile.fusion.disabled |= ~parse_passes(text);
           }},
    Option{"autofuse_disable_pass", [](auto& s, auto text) { s.compile.fusion.disabled |= parse_passes(text); }},
    Option{"max_fusion_size",
           [](auto& s, auto text) { s.compile.fusion.most_operators = parse_count(text, 0, INT32_MAX); }},
    Option{"autofuse_enable_pgo", [](auto& s, auto text) { s.compile.tune = parse_switch(text); }},
    Option{kHintShapeOption, [](auto& s, auto text) { s.hint_shapes = parse_hints(text); }},
    Option{kHintValueOption, [](auto& s, auto text) { s.hint_values = parse_hints(text); }},
    Option{kCacheOption, [](auto& s, auto text) { s.compile.cache_directory = parse_folder_option(text); }},
    Option{kDumpOption, [](auto& s, auto text) { s.dump_directory = parse_folder_option(text); }},
    Option{"winograd", [](auto& s, auto text) { s.compile.winograd = parse_switch(text); }},
    Option{"allow_tf32", [](auto& s, auto text) { s.compile.allow_tf32 = parse_switch(text); }},
    Option{"cuda_graphs", [](auto& s, auto text) { s.compile.cuda.replay = parse_replay(text); }},
    Option{"cuda_tensor_cores", [](auto& s, auto text) { s.compile.cuda.tensor_cores = parse_switch(text); }},
    Option{"cudnn", [](auto& s, auto text) { s.compile.cuda.cudnn = parse_switch(text); }},
    Option{"allow_bfloat16", [](auto& s, auto text) { s.compile.bfloat16 = parse_bfloat16(text); }},
    Option{"untested_microkernels", [](auto& s, auto text) { s.compile.untested_microkernels = parse_switch(text); }},
    Option{"instruction_set", [](auto& s, auto text) { s.compile.target = parse_target(text); }},
    Option{"cache_instruction_sets", [](auto& s, auto text) { s.cached_targets = parse_targets(text); }},
    Option{kThreadsOption, [](auto& s, auto text) { s.thread_count = std::max(parse_count(text, -1, 1024), 0); }},
    Option{kAffinitiesOption, [](auto& s, auto text) { s.thread_affinities = parse_affinities(text); }},
    Option{"session.set_denormal_as_zero", [](auto& s, auto text) { s.denormals_as_zero = parse_switch(text); }},
    Option{"guard_cache_size", [](auto& s, auto text) { s.most_variants = parse_count(text, 1, 4096); }},
};

/// Nearly any text names a folder, so an option that has run into this one would go unnoticed.
std::string parse_folder_option(std::string_view text) {
  for (const Option& option : kOptions) {
    const size_t found = text.find(format("{}=", option.key));
    if (found == std::string_view::npos || (found > 0 && text[found - 1] == '/')) continue;
    fail(ErrorCode::InvalidArgument, "expected a folder, but '{}' holds the option '{}'", text, option.key);
  }
  return parse_folder(text);
}

/// Gives `parse(value)`, whose errors name the variable.
template <typename Parse>
auto from_environment(const char* name, const Parse& parse) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): symfuse never changes the environment
  return with_context([&] { return name; }, [&] { return parse(value == nullptr ? "" : value); });
}

std::string default_cache_directory() {
  if (std::getenv("SYMFUSE_CACHE_DIR") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    return from_environment("SYMFUSE_CACHE_DIR", parse_folder);
  }
  // The XDG specification says to ignore a relative path.
  const char* base = std::getenv("XDG_CACHE_HOME");  // NOLINT(concurrency-mt-unsafe)
  if (base != nullptr && *base == '/') return format("{}/symfuse", base);
  try {
    return parse_folder("~/.cache/symfuse");
  } catch (const Error&) {
    warn("compiled kernels are not being kept, since the user has no home folder; set SYMFUSE_CACHE_DIR");
    return {};
  }
}

}  // namespace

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
  if (const int listed = count_of(settings.thread_affinities); listed != 0 && settings.thread_count != listed + 1) {
    fail(ErrorCode::InvalidArgument, "the option '{}': it places {} threads beside the caller, so {} must be {}",
         kAffinitiesOption, listed, kThreadsOption, listed + 1);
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
  options.merge(from_environment("AUTOFUSE_FLAGS", parse_flags));
  GraphSettings settings = parse_options(options);
  if (!options.contains(std::string(kCacheOption))) settings.compile.cache_directory = default_cache_directory();
  if (!options.contains(std::string(kDumpOption))) {
    settings.dump_directory = from_environment("SYMFUSE_DUMP_DIR", parse_folder);
  }
  return settings;
}

}  // namespace symfuse
