#include "jit/device.h"

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::jit {

std::vector<std::string> available_devices() { return {"cpu"}; }

void check_device(std::string_view device) {
  const auto available = available_devices();
  if (contains(available, device)) return;
  fail(ErrorCode::Unsupported, "the device '{}' is not available; the choices are: {}", device, join(available));
}

std::unique_ptr<compiler::Compiler> make_compiler(std::string_view device, const CompileSettings& settings,
                                                  int thread_count) {
  check_device(device);
  return std::make_unique<compiler::Compiler>(settings, thread_count);
}

}  // namespace symfuse::jit
