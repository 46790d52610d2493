#pragma once

#include <onnxruntime_c_api.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "base/error.h"

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

/// ONNX Runtime's C API, over `Session`.
namespace symfuse::c_api {

/// Thrown for a code that no `Error` maps to.
struct StatusError {
  OrtErrorCode code;
  const char* message;
};

/// The name that ONNX Runtime's header gives the function in this slot of the table.
std::string slot_name(size_t slot);
/// The status for the exception being handled.
OrtStatus* current_status(size_t slot) noexcept;
/// For a function that has no status to give.
void log_current_exception(size_t slot) noexcept;

/// Converts an argument of a C function to the parameter of its body. Only a parameter that is a pointer may be null.
template <typename Parameter, typename Argument>
Parameter to_parameter(Argument argument, size_t position) {
  if constexpr (std::is_pointer_v<Argument> && !std::is_pointer_v<Parameter>) {
    if (argument == nullptr) fail(ErrorCode::InvalidArgument, "argument {} is null", position + 1);
  }
  if constexpr (std::is_reference_v<Parameter>) {
    return *argument;
  } else {
    return argument;
  }
}

template <typename Slot, typename Body, typename Call = decltype(&Body::operator())>
struct Entry;

/// The C function of a slot, through which no exception passes.
template <typename Result, typename... Arguments, typename Body, typename Returned, typename... Parameters>
struct Entry<Result (*)(Arguments...) noexcept, Body, Returned (Body::*)(Parameters...) const> {
  static constexpr bool kGivesStatus = std::is_same_v<Result, OrtStatus*> && std::is_void_v<Returned>;
  static inline size_t slot = 0;

  template <size_t... kPositions>
  static Returned convert_and_call(std::index_sequence<kPositions...>, Arguments... arguments) {
    return Body()(to_parameter<Parameters>(arguments, kPositions)...);
  }

  static Result call(Arguments... arguments) noexcept {
    try {
      if constexpr (kGivesStatus) {
        convert_and_call(std::index_sequence_for<Arguments...>(), arguments...);
      } else {
        return convert_and_call(std::index_sequence_for<Arguments...>(), arguments...);
      }
    } catch (...) {
      if constexpr (std::is_same_v<Result, OrtStatus*>) return current_status(slot);
      log_current_exception(slot);
    }
    return Result();
  }
};

/// The header declares a few slots without `noexcept`.
template <typename Result, typename... Arguments, typename Body, typename Call>
struct Entry<Result (*)(Arguments...), Body, Call> : Entry<Result (*)(Arguments...) noexcept, Body, Call> {};

/// Fills in the slots that work. scripts/c_api_table.py lists the calls of `define`, `accept` and `release` for the
/// manual.
class Table {
 public:
  explicit Table(OrtApi& api) : api_(api) {}

  /// The body is a lambda without captures, which throws to fail. It takes references and string views for the
  /// pointers that must not be null.
  template <typename Slot, typename Body>
  void define(Slot OrtApi::* member, Body /*body*/) {
    Entry<Slot, Body>::slot =
        (reinterpret_cast<char*>(&(api_.*member)) - reinterpret_cast<char*>(&api_)) / sizeof(Slot);
    api_.*member = Entry<Slot, Body>::call;
  }

  /// For what only tunes ONNX Runtime's own machinery.
  template <auto kMember>
  void accept() {
    accept<kMember>(api_.*kMember);
  }

  template <typename Object>
  void release(void (*OrtApi::*member)(Object*)) {
    api_.*member = [](Object* object) noexcept { delete object; };
  }

 private:
  template <auto kMember, typename Object, typename... Rest>
  void accept(OrtStatus* (* /*slot*/)(Object*, Rest...)) {
    define(kMember, [](Object& /*object*/, Rest... /*rest*/) {});
  }

  OrtApi& api_;
};

/// An array argument, which may be null only if it is empty.
template <typename Item>
std::span<Item> array_of(Item* items, size_t count, std::string_view what) {
  if (items == nullptr && count > 0) fail(ErrorCode::InvalidArgument, "the array of {} is null", what);
  if (count > PTRDIFF_MAX / sizeof(Item)) fail(ErrorCode::InvalidArgument, "there cannot be {} {}", count, what);
  return {items, count};
}

/// The same for an array of pointers, none of which may be null.
template <typename Item>
std::span<Item> filled_array_of(Item* items, size_t count, std::string_view what) {
  for (const auto& item : array_of(items, count, what)) {
    if (item == nullptr) fail(ErrorCode::InvalidArgument, "item {} of the {} is null", &item - items, what);
  }
  return {items, count};
}

/// The first items of an array that a function is to fill.
template <typename Item>
std::span<Item> room_for(size_t needed, Item* items, size_t count, std::string_view what) {
  if (count < needed) fail(ErrorCode::InvalidArgument, "there are {} {}, but room for only {}", needed, what, count);
  return array_of(items, needed, what);
}

void define_environments(Table& api);
void define_memory(Table& api);
void define_options(Table& api);
void define_providers(Table& api);
void define_runs(Table& api);
void define_sessions(Table& api);
void define_types(Table& api);
void define_values(Table& api);

}  // namespace symfuse::c_api
