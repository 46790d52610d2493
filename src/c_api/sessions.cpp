// Opening a model, and what it declares.
#include <algorithm>

#include "c_api/memory.h"
#include "c_api/objects.h"
#include "c_api/types.h"

struct OrtModelMetadata {
  std::shared_ptr<const symfuse::GraphInfo> info;
};

struct OrtPrepackedWeightsContainer {};

namespace symfuse::c_api {
namespace {

Interface interface_of(GraphInfo info) {
  Interface result{std::move(info)};
  size_t position = 0;
  for (const ValueInfo& input : result.info.inputs) result.input_positions.emplace(input.name, position++);
  for (const ValueInfo& input : result.info.overridable_initializers) {
    result.input_positions.emplace(input.name, position++);
  }
  position = 0;
  for (const ValueInfo& output : result.info.outputs) result.output_positions.emplace(output.name, position++);
  return result;
}

OrtSession* open_session(const OrtEnv& environment, const OrtSessionOptions* given, std::string_view path,
                         std::optional<std::string_view> bytes) {
  static std::atomic<uint32_t> last_graph_id = 0;
  OrtSessionOptions options = given != nullptr ? *given : OrtSessionOptions();
  options.parts.path = path;
  options.parts.bytes = bytes;
  // Inserting leaves a key that is there already alone.
  if (options.shares_threads)
    options.entries.insert(environment.thread_options.begin(), environment.thread_options.end());
  options.entries.merge(options.settings);

  const Location location = options.location.value_or(Location());
  const auto session = options.shares_threads && location == Location()
                           ? environment.shared_session
                           : std::make_shared<Session>(Options(), device_name(location));
  const uint32_t graph_id = options.shares_threads ? ++last_graph_id : 0;
  if (*options.is_canceled) throw StatusError{ORT_MODEL_LOAD_CANCELED, "the load cancellation flag is set"};
  session->add_graph_from_source(graph_id, options.parts, options.entries);
  return new OrtSession{session, graph_id, location,
                        std::make_shared<Interface>(interface_of(session->graph_info(graph_id)))};
}

std::string_view model_bytes(const void* data, size_t size) {
  return {array_of(static_cast<const char*>(data), size, "bytes").data(), size};
}

void define_opening(Table& api) {
  using Shared = OrtPrepackedWeightsContainer;  // Each session packs its own weights, so it stays empty.
  using Settings = const OrtSessionOptions*;
  api.define(&OrtApi::CreateSession, [](const OrtEnv& environment, std::string_view path, Settings options,
                                        OrtSession*& out) { out = open_session(environment, options, path, {}); });
  api.define(&OrtApi::CreateSessionFromArray,
             [](const OrtEnv& environment, const void* data, size_t size, Settings options, OrtSession*& out) {
               out = open_session(environment, options, {}, model_bytes(data, size));
             });
  api.define(&OrtApi::CreateSessionWithPrepackedWeightsContainer,
             [](const OrtEnv& environment, std::string_view path, Settings options, Shared*, OrtSession*& out) {
               out = open_session(environment, options, path, {});
             });
  api.define(&OrtApi::CreateSessionFromArrayWithPrepackedWeightsContainer,
             [](const OrtEnv& environment, const void* data, size_t size, Settings options, Shared*, OrtSession*& out) {
               out = open_session(environment, options, {}, model_bytes(data, size));
             });
  api.define(&OrtApi::CreatePrepackedWeightsContainer, [](Shared*& out) { out = new Shared; });
  api.release(&OrtApi::ReleasePrepackedWeightsContainer);
  api.define(&OrtApi::ReleaseSession, [](OrtSession* session) {
    const std::unique_ptr<OrtSession> ended(session);
    if (ended) ended->session->remove_graph(ended->graph_id);
  });
  api.accept<&OrtApi::SetEpDynamicOptions>();
}

using Declarations = std::vector<ValueInfo> GraphInfo::*;

template <Declarations kList>
const ValueInfo& declared_at(const OrtSession& session, size_t index) {
  const std::vector<ValueInfo>& list = session.interface->info.*kList;
  if (index >= list.size()) fail(ErrorCode::InvalidArgument, "the index is {}, but there are {}", index, list.size());
  return list[index];
}

template <Declarations kList>
struct CountOf {
  void operator()(const OrtSession& session, size_t& out) const { out = (session.interface->info.*kList).size(); }
};

template <Declarations kList>
struct NameOf {
  void operator()(const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) const {
    out = allocate_text(allocator, declared_at<kList>(session, index).name).release();
  }
};

template <Declarations kList>
struct TypeOf {
  void operator()(const OrtSession& session, size_t index, OrtTypeInfo*& out) const {
    out = new_type_info(declared_at<kList>(session, index));
  }
};

template <Declarations kList>
struct MemoryOf {
  void operator()(const OrtSession& session, const OrtMemoryInfo** out, size_t count) const {
    std::ranges::fill(room_for((session.interface->info.*kList).size(), out, count, "values"), &memory_at({}));
  }
};

template <std::string GraphInfo::* kText>
struct TextOf {
  void operator()(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) const {
    out = allocate_text(allocator, *metadata.info.*kText).release();
  }
};

void define_declarations(Table& api) {
  api.define(&OrtApi::SessionGetInputCount, CountOf<&GraphInfo::inputs>());
  api.define(&OrtApi::SessionGetInputName, NameOf<&GraphInfo::inputs>());
  api.define(&OrtApi::SessionGetInputTypeInfo, TypeOf<&GraphInfo::inputs>());
  api.define(&OrtApi::SessionGetMemoryInfoForInputs, MemoryOf<&GraphInfo::inputs>());
  api.define(&OrtApi::SessionGetOutputCount, CountOf<&GraphInfo::outputs>());
  api.define(&OrtApi::SessionGetOutputName, NameOf<&GraphInfo::outputs>());
  api.define(&OrtApi::SessionGetOutputTypeInfo, TypeOf<&GraphInfo::outputs>());
  api.define(&OrtApi::SessionGetMemoryInfoForOutputs, MemoryOf<&GraphInfo::outputs>());
  api.define(&OrtApi::SessionGetOverridableInitializerCount, CountOf<&GraphInfo::overridable_initializers>());
  api.define(&OrtApi::SessionGetOverridableInitializerName, NameOf<&GraphInfo::overridable_initializers>());
  api.define(&OrtApi::SessionGetOverridableInitializerTypeInfo, TypeOf<&GraphInfo::overridable_initializers>());
}

void define_metadata(Table& api) {
  using Metadata = const OrtModelMetadata&;
  api.define(&OrtApi::SessionGetModelMetadata, [](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{{session.interface, &session.interface->info}};
  });
  api.release(&OrtApi::ReleaseModelMetadata);
  api.define(&OrtApi::ModelMetadataGetProducerName, TextOf<&GraphInfo::producer_name>());
  api.define(&OrtApi::ModelMetadataGetGraphName, TextOf<&GraphInfo::graph_name>());
  api.define(&OrtApi::ModelMetadataGetDomain, TextOf<&GraphInfo::domain>());
  api.define(&OrtApi::ModelMetadataGetDescription, TextOf<&GraphInfo::description>());
  api.define(&OrtApi::ModelMetadataGetGraphDescription, TextOf<&GraphInfo::graph_description>());
  api.define(&OrtApi::ModelMetadataGetVersion, [](Metadata metadata, int64_t& out) { out = metadata.info->version; });
  api.define(&OrtApi::ModelMetadataLookupCustomMetadataMap,
             [](Metadata metadata, OrtAllocator& allocator, std::string_view key, char*& out) {
               const auto& entries = metadata.info->custom_metadata;
               const auto found = entries.find(std::string(key));
               out = found != entries.end() ? allocate_text(allocator, found->second).release() : nullptr;
             });
  api.define(&OrtApi::ModelMetadataGetCustomMetadataMapKeys,
             [](Metadata metadata, OrtAllocator& allocator, char**& out, int64_t& count) {
               std::vector<Allocated<char>> keys;
               for (const auto& [key, _] : metadata.info->custom_metadata)
                 keys.push_back(allocate_text(allocator, key));
               count = std::ssize(keys);
               out = release_all(allocator, std::move(keys));
             });
}

}  // namespace

void define_sessions(Table& api) {
  define_opening(api);
  define_declarations(api);
  define_metadata(api);
}

}  // namespace symfuse::c_api
