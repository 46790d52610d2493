// The table of functions that a client gets, its statuses, and the slots that symfuse leaves unimplemented.
#include "c_api/table.h"

#include <new>

#include "base/error_stage.h"
#include "base/log.h"
#include "symfuse/export.h"

namespace symfuse::c_api {
namespace {

/// Clients built against newer headers than ours ask for longer tables. A release adds a few dozen slots.
constexpr size_t kLaterSlots = 512;
constexpr size_t kKnownSlots = sizeof(OrtApi) / sizeof(void*);
/// Some clients refuse a library that is older than their headers, by this text.
constexpr const char* kVersion = "1.32.0";

constexpr const char* kSlotNames[] = {
#define SYMFUSE_SLOT(name) #name,
#include "onnxruntime_slots.inc"
#undef SYMFUSE_SLOT
};
static_assert(std::size(kSlotNames) == kKnownSlots, "cmake/c_api.cmake must find every slot in the header");

/// For when there is no memory for a status. The message is short enough to need none either.
OrtStatus& out_of_memory() {
  static OrtStatus status{ORT_FAIL, "out of memory"};
  return status;
}

/// The codes that ONNX Runtime gives in the same situations.
OrtErrorCode status_code(const Error& error) {
  const auto* staged = dynamic_cast<const StagedError*>(&error);
  const auto is_at = [&](ErrorStage stage) { return staged != nullptr && staged->stage() == stage; };
  switch (error.code()) {
    case ErrorCode::InvalidArgument: return ORT_INVALID_ARGUMENT;
    case ErrorCode::InvalidGraph: return is_at(ErrorStage::DecodingModel) ? ORT_INVALID_PROTOBUF : ORT_INVALID_GRAPH;
    case ErrorCode::NotFound: return staged != nullptr ? ORT_NO_SUCHFILE : ORT_NOT_FOUND;
    case ErrorCode::Unsupported: return ORT_NOT_IMPLEMENTED;
    case ErrorCode::DeviceError: return ORT_EP_FAIL;
    default: return ORT_FAIL;
  }
}

OrtStatus current_failure() {
  try {
    throw;
  } catch (const Error& error) {
    return {status_code(error), error.what()};
  } catch (const StatusError& error) {
    return {error.code, error.message};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return {ORT_RUNTIME_EXCEPTION, error.what()};
  } catch (...) {
    return {ORT_RUNTIME_EXCEPTION, "a function of the caller's threw an exception"};
  }
}

OrtStatus* refuse_function(size_t slot, const char* api = nullptr) noexcept {
  try {
    const std::string name = api != nullptr ? format("the functions of {}", api) : slot_name(slot);
    return new OrtStatus{ORT_NOT_IMPLEMENTED, format("symfuse does not implement {}", name)};
  } catch (...) {
    return &out_of_memory();
  }
}

/// A function with another result than a status reads or releases an object that symfuse never makes.
template <size_t kSlot, typename Result, typename... Arguments>
Result unimplemented(Arguments... /*arguments*/) noexcept {
  if constexpr (std::is_same_v<Result, OrtStatus*>) return refuse_function(kSlot);
  return Result();
}

using AnySlot = OrtStatus* (*)() noexcept;

struct LongTable {
  OrtApi known;
  std::array<AnySlot, kLaterSlots> later;
};

template <size_t... kSlots>
constexpr std::array<AnySlot, kLaterSlots> later_slots(std::index_sequence<kSlots...>) {
  return {unimplemented<kKnownSlots + kSlots, OrtStatus*>...};
}

/// Some clients copy these tables as they start, whether or not they use them.
template <typename Api, const char* kName>
const Api* refusing_table() {
  static const auto slots = [] {
    std::array<AnySlot, kLaterSlots> all;
    all.fill([]() noexcept { return refuse_function(0, kName); });
    return all;
  }();
  return reinterpret_cast<const Api*>(slots.data());
}

constexpr char kCompileApi[] = "OrtCompileApi";
constexpr char kEpApi[] = "OrtEpApi";
constexpr char kInteropApi[] = "OrtInteropApi";
constexpr char kModelEditorApi[] = "OrtModelEditorApi";

LongTable make_table() {
  LongTable table{.later = later_slots(std::make_index_sequence<kLaterSlots>())};
#define SYMFUSE_SLOT(name) table.known.name = unimplemented<offsetof(OrtApi, name) / sizeof(void*)>;
#include "onnxruntime_slots.inc"
#undef SYMFUSE_SLOT
  table.known.GetCompileApi = []() noexcept { return refusing_table<OrtCompileApi, kCompileApi>(); };
  table.known.GetEpApi = []() noexcept { return refusing_table<OrtEpApi, kEpApi>(); };
  table.known.GetInteropApi = []() noexcept { return refusing_table<OrtInteropApi, kInteropApi>(); };
  table.known.GetModelEditorApi = []() noexcept { return refusing_table<OrtModelEditorApi, kModelEditorApi>(); };

  Table api(table.known);
  api.define(&OrtApi::CreateStatus, [](OrtErrorCode code, const char* message) {
    return new OrtStatus{code, message != nullptr ? message : ""};
  });
  api.define(&OrtApi::GetErrorCode, [](const OrtStatus* status) { return status != nullptr ? status->code : ORT_OK; });
  api.define(&OrtApi::GetErrorMessage,
             [](const OrtStatus* status) { return status != nullptr ? status->message.c_str() : ""; });
  api.define(&OrtApi::ReleaseStatus, [](OrtStatus* status) {
    if (status != &out_of_memory()) delete status;
  });
  api.define(&OrtApi::GetBuildInfoString, []() { return "symfuse " SYMFUSE_VERSION ", with ONNX Runtime's C API"; });
  for (const auto define : {define_environments, define_memory, define_options, define_providers, define_runs,
                            define_sessions, define_types, define_values}) {
    define(api);
  }
  return table;
}

}  // namespace

std::string slot_name(size_t slot) {
  if (slot < kKnownSlots) return kSlotNames[slot];
  return format("function {} of OrtApi, which is newer than version {}", slot, ORT_API_VERSION);
}

OrtStatus* current_status(size_t slot) noexcept {
  try {
    const OrtStatus failure = current_failure();
    return new OrtStatus{failure.code, format("symfuse: {}: {}", slot_name(slot), failure.message)};
  } catch (...) {
    return &out_of_memory();
  }
}

void log_current_exception(size_t slot) noexcept {
  try {
    warn("{}: {}", slot_name(slot), current_failure().message);
  } catch (...) {  // There is nobody left to tell.
  }
}

}  // namespace symfuse::c_api

/// What `OrtGetApiBase` gives. That name is in loader/, so that linking symfuse never displaces ONNX Runtime by itself.
extern "C" SYMFUSE_API const OrtApiBase* symfuse_onnxruntime_api_base() {
  using namespace symfuse::c_api;
  // Versions only add slots, so one table serves them all.
  static constexpr OrtApiBase kBase = {[](uint32_t version) noexcept {
                                         static const LongTable table = make_table();
                                         return version > 0 ? &table.known : nullptr;
                                       },
                                       []() noexcept { return kVersion; }};
  return &kBase;
}
