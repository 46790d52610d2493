// Environments, with their logs and shared threads.
#include <algorithm>

#include "c_api/objects.h"

struct OrtThreadingOptions {
  symfuse::Options options;
};

namespace symfuse::c_api {
namespace {

/// The log belongs to the process. It goes to the function of the last environment that gave one, while that lives.
std::atomic<const OrtEnv*> logging_environment = nullptr;

Severity severity_from(int level) {
  if (level < 0 || level > ORT_LOGGING_LEVEL_FATAL) fail(ErrorCode::InvalidArgument, "{} is no log level", level);
  return static_cast<Severity>(level);
}

OrtEnv* new_environment(int level, const char* log_id, const OrtThreadingOptions* threads,
                        OrtLoggingFunction log = nullptr, void* log_state = nullptr) {
  const Severity severity = severity_from(level);
  auto environment = std::make_unique<OrtEnv>();
  if (threads != nullptr) environment->thread_options = threads->options;
  if (log != nullptr) {
    set_log_sink([=, id = std::string(log_id != nullptr ? log_id : "")](Severity each, const std::string& message) {
      log(log_state, static_cast<OrtLoggingLevel>(each), "symfuse", id.c_str(), "", message.c_str());
    });
    logging_environment = environment.get();
  }
  set_log_severity(severity);
  return environment.release();
}

void release_environment(OrtEnv* environment) {
  if (environment == nullptr) return;
  const OrtEnv* expected = environment;
  if (logging_environment.compare_exchange_strong(expected, nullptr)) set_log_sink({});
  set_log_severity(environment->severity_before);
  delete environment;
}

void define_threading(Table& api) {
  using Threads = OrtThreadingOptions;
  api.define(&OrtApi::CreateThreadingOptions, [](Threads*& out) { out = new Threads; });
  api.release(&OrtApi::ReleaseThreadingOptions);
  api.define(&OrtApi::SetGlobalIntraOpNumThreads, [](Threads& threads, int count) {
    threads.options["intra_op_num_threads"] = std::to_string(std::max(count, 0));
  });
  api.define(&OrtApi::SetGlobalIntraOpThreadAffinity, [](Threads& threads, std::string_view affinities) {
    threads.options["session.intra_op_thread_affinities"] = affinities;
  });
  api.define(&OrtApi::SetGlobalDenormalAsZero,
             [](Threads& threads) { threads.options["session.set_denormal_as_zero"] = "1"; });
  api.accept<&OrtApi::SetGlobalInterOpNumThreads>();
  api.accept<&OrtApi::SetGlobalSpinControl>();
}

}  // namespace

void define_environments(Table& api) {
  api.define(&OrtApi::CreateEnv,
             [](OrtLoggingLevel level, const char* id, OrtEnv*& out) { out = new_environment(level, id, nullptr); });
  api.define(&OrtApi::CreateEnvWithCustomLogger,
             [](OrtLoggingFunction log, void* state, OrtLoggingLevel level, const char* id, OrtEnv*& out) {
               out = new_environment(level, id, nullptr, log, state);
             });
  api.define(&OrtApi::CreateEnvWithGlobalThreadPools,
             [](OrtLoggingLevel level, const char* id, const OrtThreadingOptions& threads, OrtEnv*& out) {
               out = new_environment(level, id, &threads);
             });
  api.define(
      &OrtApi::CreateEnvWithCustomLoggerAndGlobalThreadPools,
      [](OrtLoggingFunction log, void* state, OrtLoggingLevel level, const char* id, const OrtThreadingOptions& threads,
         OrtEnv*& out) { out = new_environment(level, id, &threads, log, state); });
  api.define(&OrtApi::CreateEnvWithOptions, [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out = new_environment(options.logging_severity_level, options.log_id, options.threading_options,
                          options.custom_logging_function, options.custom_logging_param);
  });
  api.define(&OrtApi::ReleaseEnv, [](OrtEnv* environment) { release_environment(environment); });
  api.define(&OrtApi::UpdateEnvWithCustomLogLevel,
             [](OrtEnv&, OrtLoggingLevel level) { set_log_severity(severity_from(level)); });
  api.accept<&OrtApi::EnableTelemetryEvents>();
  api.accept<&OrtApi::DisableTelemetryEvents>();
  api.accept<&OrtApi::SetLanguageProjection>();
  define_threading(api);
}

}  // namespace symfuse::c_api
