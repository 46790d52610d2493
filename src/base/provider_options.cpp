#include "base/provider_options.h"

#include <climits>

#include "base/error_context.h"
#include "base/log.h"
#include "base/option_text.h"
#include "base/text.h"

namespace symfuse {
namespace {

void apply_provider_option(ProviderSettings& settings, std::string_view key, const std::string& value) {
  const std::string word = word_of(value);
  if (word.empty()) return;
  if (key == "device_id") {
    const int64_t id = parse_integer(word);
    if (id < 0 || id > INT_MAX) fail(ErrorCode::InvalidArgument, "expected a device's id, from 0 on, but got {}", id);
    settings.device_id = static_cast<int>(id);
  } else if (key == "use_tf32") {
    settings.options["allow_tf32"] = value;
  } else if (key == "enable_cuda_graph") {
    if (!parse_switch(word)) settings.options["cuda_graphs"] = value;
  } else if (key == "user_compute_stream" && word != "0" && word != "false") {
    fail(ErrorCode::Unsupported,
         "it is not supported: a run waits for the default stream and that of each DLPack input, and has finished "
         "when it returns");
  }
}

}  // namespace

ProviderSettings parse_provider_options(std::string_view provider, const std::map<std::string, std::string>& given) {
  ProviderSettings settings;
  for (const auto& entry : given) {
    with_context([&] { return format("{}'s option {}", provider, entry.first); },
                 [&] { apply_provider_option(settings, entry.first, entry.second); });
  }
  if (given.contains("gpu_mem_limit")) warn("{}'s option gpu_mem_limit is not enforced", provider);
  return settings;
}

}  // namespace symfuse
