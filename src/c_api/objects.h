#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/log.h"
#include "c_api/table.h"
#include "symfuse/session.h"

/// The objects that several families of functions share.

struct OrtEnv {
  symfuse::Options thread_options;
  /// Holds the graphs that share their threads.
  std::shared_ptr<symfuse::Session> shared_session = std::make_shared<symfuse::Session>();
  symfuse::Severity severity_before = symfuse::log_severity();
};

struct OrtSessionOptions {
  symfuse::Options settings;  // from the functions that set one thing
  symfuse::Options entries;   // from AddSessionConfigEntry, which win
  symfuse::ModelSource parts;
  std::optional<symfuse::Location> location;  // of the first provider that was appended
  bool shares_threads = false;
  std::shared_ptr<std::atomic<bool>> is_canceled = std::make_shared<std::atomic<bool>>();
};

struct OrtRunOptions {
  std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>();
  std::map<std::string, std::string, std::less<>> entries;
  std::string tag;
  int severity = -1;
  int verbosity = 0;
};

namespace symfuse::c_api {

/// What a model declares, and where to find each name.
struct Interface {
  GraphInfo info;
  std::map<std::string, size_t, std::less<>> input_positions;  // the overridable initializers follow the inputs
  std::map<std::string, size_t, std::less<>> output_positions;
};

/// As a `Session` takes it.
std::string device_name(Location location);

}  // namespace symfuse::c_api

struct OrtSession {
  std::shared_ptr<symfuse::Session> session;
  uint32_t graph_id = 0;
  symfuse::Location location;
  std::shared_ptr<const symfuse::c_api::Interface> interface;  // which a callback may hold beyond the session's end
};
