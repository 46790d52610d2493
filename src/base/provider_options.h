#pragma once

#include <map>
#include <string>
#include <string_view>

namespace symfuse {

/// What ONNX Runtime's options for a GPU's provider mean here.
struct ProviderSettings {
  int device_id = 0;
  std::map<std::string, std::string> options;  // symfuse's
};

/// Refuses an option that would matter and that symfuse lacks. Most tune ONNX Runtime's own kernels and memory.
ProviderSettings parse_provider_options(std::string_view provider, const std::map<std::string, std::string>& given);

}  // namespace symfuse
