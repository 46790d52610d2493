#include "base/log.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>
#include <vector>

#include "bindings.h"

namespace symfuse::python {
namespace {

// The core logs from any thread, perhaps under a lock, so it must not wait for the GIL. Warnings wait here instead.
struct WaitingWarnings {
  std::atomic<bool> any = false;
  std::mutex mutex;
  std::vector<std::string> messages;
};

WaitingWarnings& waiting() {
  static auto* const warnings = new WaitingWarnings;  // Never destroyed, since threads may log during exit.
  return *warnings;
}

void log_message(Severity severity, const std::string& message) {
  if (severity != Severity::Warning) {
    std::fprintf(stderr, "symfuse: %s\n", message.c_str());
    return;
  }
  const std::scoped_lock lock(waiting().mutex);
  waiting().messages.push_back(message);
  waiting().any = true;
}

}  // namespace

void issue_warnings() {
  if (!waiting().any.load(std::memory_order_relaxed)) return;
  std::vector<std::string> messages;
  {
    const std::scoped_lock lock(waiting().mutex);
    messages = std::exchange(waiting().messages, {});
    waiting().any = false;
  }
  for (const std::string& message : messages) hook("warn")(to_str(message));
}

void bind_log(nb::module_& module) {
  set_log_sink(log_message);
  module.def("set_log_severity", [](uint8_t severity) { set_log_severity(static_cast<Severity>(severity)); });
  module.def("log_severity", [] { return static_cast<int>(log_severity()); });
}

}  // namespace symfuse::python
