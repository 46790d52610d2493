#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/format.h"

namespace symfuse {

/// Numbered as ONNX Runtime's log levels. Failures are thrown, so the last two only serve to silence the log.
enum class Severity : uint8_t { Verbose, Info, Warning, Error, Fatal };

/// May be called from any thread, and from several at once. What it throws reaches whoever logged.
using LogSink = std::function<void(Severity severity, const std::string& message)>;

/// The log belongs to the process, as stderr does. An empty sink restores stderr.
void set_log_sink(LogSink sink);

/// Messages below this severity are dropped. It starts as Warning.
void set_log_severity(Severity least);
Severity log_severity();

void log_packed(Severity severity, std::string_view pattern, fmt::format_args arguments);

template <typename... Arguments>
void warn(std::string_view pattern, const Arguments&... arguments) {
  log_packed(Severity::Warning, pattern, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void log_info(std::string_view pattern, const Arguments&... arguments) {
  log_packed(Severity::Info, pattern, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void log_verbose(std::string_view pattern, const Arguments&... arguments) {
  log_packed(Severity::Verbose, pattern, fmt::make_format_args(arguments...));
}

}  // namespace symfuse
