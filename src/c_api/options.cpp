// The options of sessions and runs.
#include <algorithm>
#include <utility>

#include "c_api/memory.h"
#include "c_api/objects.h"
#include "c_api/value.h"

namespace symfuse::c_api {
namespace {

using Settings = OrtSessionOptions;

template <typename Item>
void add_once(std::map<std::string, Item>& items, std::string_view name, Item item) {
  if (items.emplace(name, std::move(item)).second) return;
  fail(ErrorCode::InvalidArgument, "a value for '{}' has already been added", name);
}

Tensor weights_of(const OrtValue& value) {
  const bool is_on_host = tensor_of(value).placement() == Placement::Host;
  return std::get<Tensor>(to_datum(is_on_host ? value : deep_copy(value)));
}

std::string entry_key(std::string_view key) {
  if (key.empty()) fail(ErrorCode::InvalidArgument, "the key is empty");
  return std::string(key);
}

/// A null buffer asks for the size.
void copy_entry(const Settings& options, std::string_view key, char* buffer, size_t& size) {
  const auto found = options.entries.find(std::string(key));
  if (found == options.entries.end()) fail(ErrorCode::InvalidArgument, "no config entry has the key '{}'", key);
  const size_t given = std::exchange(size, found->second.size() + 1);
  if (buffer != nullptr) std::copy_n(found->second.c_str(), size, room_for(size, buffer, given, "bytes").begin());
}

void define_settings(Table& api) {
  api.define(&OrtApi::CreateSessionOptions, [](Settings*& out) { out = new Settings; });
  api.define(&OrtApi::CloneSessionOptions,
             [](const Settings& options, Settings*& out) { out = new Settings(options); });
  api.release(&OrtApi::ReleaseSessionOptions);
  api.define(&OrtApi::SetIntraOpNumThreads, [](Settings& options, int count) {
    options.settings.erase("intra_op_num_threads");
    if (count > 0) options.settings["intra_op_num_threads"] = std::to_string(count);
  });
  api.define(&OrtApi::DisablePerSessionThreads, [](Settings& options) { options.shares_threads = true; });
  api.define(&OrtApi::SetOptimizedModelFilePath, [](Settings& options, std::string_view path) {
    options.settings["session.optimized_model_filepath"] = path;
  });
  api.define(&OrtApi::SetDeterministicCompute, [](Settings& options, bool is_wanted) {
    options.settings.erase("autofuse_enable_pgo");
    if (is_wanted) options.settings["autofuse_enable_pgo"] = "false";  // A timing decides the order of sums.
  });
  api.define(&OrtApi::SessionOptionsSetLoadCancellationFlag,
             [](Settings& options, bool is_canceled) { *options.is_canceled = is_canceled; });
  api.define(&OrtApi::AddSessionConfigEntry, [](Settings& options, std::string_view key, std::string_view value) {
    options.entries[entry_key(key)] = value;
  });
  api.define(&OrtApi::HasSessionConfigEntry, [](const Settings& options, std::string_view key, int& out) {
    out = options.entries.contains(std::string(key));
  });
  api.define(&OrtApi::GetSessionConfigEntry, [](const Settings& options, std::string_view key, char* buffer,
                                                size_t& size) { copy_entry(options, key, buffer, size); });
  api.define(&OrtApi::GetSessionOptionsConfigEntries, [](const Settings& options, OrtKeyValuePairs*& out) {
    out = new OrtKeyValuePairs{{options.entries.begin(), options.entries.end()}};
    out->list_entries();
  });

  api.accept<&OrtApi::DisableCpuMemArena>();
  api.accept<&OrtApi::DisableMemPattern>();
  api.accept<&OrtApi::DisableProfiling>();
  api.accept<&OrtApi::EnableCpuMemArena>();
  api.accept<&OrtApi::EnableMemPattern>();
  api.accept<&OrtApi::SetInterOpNumThreads>();
  api.accept<&OrtApi::SetSessionExecutionMode>();
  api.accept<&OrtApi::SetSessionGraphOptimizationLevel>();
  api.accept<&OrtApi::SetSessionLogId>();
  api.accept<&OrtApi::SetSessionLogSeverityLevel>();
  api.accept<&OrtApi::SetSessionLogVerbosityLevel>();
  api.accept<&OrtApi::SetUserLoggingFunction>();
}

void define_model_parts(Table& api) {
  api.define(&OrtApi::AddFreeDimensionOverride, [](Settings& options, std::string_view denotation, int64_t size) {
    options.parts.sizes_by_denotation[std::string(denotation)] = size;
  });
  api.define(&OrtApi::AddFreeDimensionOverrideByName, [](Settings& options, std::string_view name, int64_t size) {
    options.parts.sizes_by_name[std::string(name)] = size;
  });
  api.define(&OrtApi::AddInitializer, [](Settings& options, std::string_view name, const OrtValue& value) {
    add_once(options.parts.initializers, name, weights_of(value));
  });
  api.define(&OrtApi::AddExternalInitializers,
             [](Settings& options, const char* const* names, const OrtValue* const* values, size_t count) {
               filled_array_of(names, count, "names");
               filled_array_of(values, count, "values");
               for (size_t k = 0; k < count; ++k) {
                 add_once(options.parts.external_initializers, names[k], weights_of(*values[k]));
               }
             });
  api.define(&OrtApi::AddExternalInitializersFromFilesInMemory,
             [](Settings& options, const char* const* names, char* const* files, const size_t* sizes, size_t count) {
               filled_array_of(names, count, "names");
               filled_array_of(files, count, "files");
               array_of(sizes, count, "lengths");
               for (size_t k = 0; k < count; ++k) {
                 add_once(options.parts.external_files, names[k], std::string_view(files[k], sizes[k]));
               }
             });
}

void define_run_options(Table& api) {
  using Run = OrtRunOptions;
  api.define(&OrtApi::CreateRunOptions, [](Run*& out) { out = new Run; });
  api.release(&OrtApi::ReleaseRunOptions);
  api.define(&OrtApi::RunOptionsSetTerminate, [](Run& options) { *options.terminate = true; });
  api.define(&OrtApi::RunOptionsUnsetTerminate, [](Run& options) { *options.terminate = false; });

  // The rest are only kept, to be read back.
  api.define(&OrtApi::RunOptionsSetRunTag, [](Run& options, const char* tag) { options.tag = tag ? tag : ""; });
  api.define(&OrtApi::RunOptionsGetRunTag, [](const Run& options, const char*& out) { out = options.tag.c_str(); });
  api.define(&OrtApi::RunOptionsSetRunLogSeverityLevel, [](Run& options, int level) { options.severity = level; });
  api.define(&OrtApi::RunOptionsGetRunLogSeverityLevel, [](const Run& options, int& out) { out = options.severity; });
  api.define(&OrtApi::RunOptionsSetRunLogVerbosityLevel, [](Run& options, int level) { options.verbosity = level; });
  api.define(&OrtApi::RunOptionsGetRunLogVerbosityLevel, [](const Run& options, int& out) { out = options.verbosity; });
  api.define(&OrtApi::AddRunConfigEntry, [](Run& options, std::string_view key, std::string_view value) {
    options.entries[entry_key(key)] = value;
  });
  api.define(&OrtApi::GetRunConfigEntry, [](const Run& options, std::string_view key) {
    const auto found = options.entries.find(key);
    return found != options.entries.end() ? found->second.c_str() : nullptr;
  });
}

}  // namespace

void define_options(Table& api) {
  define_settings(api);
  define_model_parts(api);
  define_run_options(api);
}

}  // namespace symfuse::c_api
