#pragma once

#include <span>
#include <string_view>
#include <type_traits>

#include "loop/graph.h"

/// The names by which files and Python know the parts of the loop IR. They are public, and never change.
namespace symfuse::loop {

/// By value of the enum.
std::span<const std::string_view> names_of(Axis::Kind /*tag*/);
std::span<const std::string_view> names_of(Scope /*tag*/);
std::span<const std::string_view> names_of(Reduction /*tag*/);
std::span<const std::string_view> names_of(ExecCondition /*tag*/);
std::span<const std::string_view> names_of(ScalarOp /*tag*/);
std::span<const std::string_view> names_of(DType /*tag*/);
std::span<const std::string_view> names_of(sym::SymbolKind /*tag*/);
std::span<const std::string_view> names_of(sym::AtomKind /*tag*/);

template <typename Enum>
std::string_view name_of(Enum value) {
  return names_of(value)[static_cast<size_t>(value)];
}

template <typename T>
concept OptionalEnum =
    std::is_enum_v<typename T::value_type> && std::is_same_v<T, std::optional<typename T::value_type>>;

/// Refuses an unknown name, and lists the known ones.
size_t find_name(std::span<const std::string_view> names, std::string_view name);

template <typename Enum>
Enum from_name(std::string_view name) {
  return static_cast<Enum>(find_name(names_of(Enum{}), name));
}

/// The operation with this `kind_name`, its fields at their defaults.
Operation operation_named(std::string_view kind);

/// Calls `visit(name, field)` for each field of the operation, in the order of their numbers in loop.proto. The
/// structured bindings fail to compile when an operation gains a field that is not listed here.
template <typename AnyOperation, typename Visit>
void for_each_field(AnyOperation& any, Visit visit) {
  std::visit(
      [&]<typename Qualified>(Qualified& operation) {
        using T = std::remove_const_t<Qualified>;
        const auto one = [&](auto& self, const char* name) {
          auto& [field] = self;
          visit(name, field);
        };
        const auto two = [&](auto& self, const char* first_name, const char* second_name) {
          auto& [first, second] = self;
          visit(first_name, first);
          visit(second_name, second);
        };
        if constexpr (std::is_same_v<T, Data>) two(operation, "index", "constant");
        if constexpr (std::is_same_v<T, Output>) two(operation, "index", "initial");
        if constexpr (std::is_same_v<T, Load>) two(operation, "offset", "conditions");
        if constexpr (std::is_same_v<T, ScalarValue>) one(operation, "value");
        if constexpr (std::is_same_v<T, Predicate>) one(operation, "conditions");
        if constexpr (std::is_same_v<T, Index>) two(operation, "bound", "label");
        if constexpr (std::is_same_v<T, Broadcast>) one(operation, "axis");
        if constexpr (std::is_same_v<T, Compute>) one(operation, "function");
        if constexpr (std::is_same_v<T, Reduce>) two(operation, "reduction", "over");
        if constexpr (std::is_same_v<T, Contraction>) {
          auto& [over, a_elements, b_elements, may_quantize, record_steps, scales, zero_points] = operation;
          visit("over", over);
          visit("a_elements", a_elements);
          visit("b_elements", b_elements);
          visit("may_quantize", may_quantize);
          visit("record_steps", record_steps);
          visit("scales", scales);
          visit("zero_points", zero_points);
        }
        if constexpr (std::is_same_v<T, Concat>) two(operation, "axis", "parts");
        if constexpr (std::is_same_v<T, Store>) {
          auto& [offset, axes, conditions, ordered, combine] = operation;
          visit("offset", offset);
          visit("axis", axes);
          visit("conditions", conditions);
          visit("ordered", ordered);
          visit("combine", combine);
        }
        if constexpr (std::is_same_v<T, Workspace>) {
          auto& [buffer, element_count, scope] = operation;
          visit("buffer", buffer);
          visit("size", element_count);
          visit("scope", scope);
        }
      },
      any);
}

}  // namespace symfuse::loop
