#include "base/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>

namespace symfuse {
namespace {

struct Log {
  std::atomic<Severity> least = Severity::Warning;
  std::mutex mutex;
  std::shared_ptr<const LogSink> sink;
};

Log& process_log() {
  // Never destroyed: threads may log during exit, and a sink may belong to an interpreter that has gone by then.
  static Log* const log = new Log;
  return *log;
}

void write_to_stderr(Severity severity, const std::string& message) {
  constexpr std::array kLabels = {"verbose", "info", "warning", "error", "fatal"};
  const std::string line = format("symfuse {}: {}\n", kLabels.at(static_cast<size_t>(severity)), message);
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace

void set_log_sink(LogSink sink) {
  auto replacement = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(process_log().mutex);
  process_log().sink.swap(replacement);
}

void set_log_severity(Severity least) { process_log().least = least; }

Severity log_severity() { return process_log().least; }

void log_packed(Severity severity, std::string_view pattern, fmt::format_args arguments) {
  if (severity < log_severity()) return;
  const std::string message = format_packed(pattern, arguments);
  std::shared_ptr<const LogSink> sink;
  {
    // The sink runs outside the lock, since it may take others, such as Python's.
    const std::lock_guard lock(process_log().mutex);
    sink = process_log().sink;
  }
  if (sink) {
    (*sink)(severity, message);
  } else {
    write_to_stderr(severity, message);
  }
}

}  // namespace symfuse
