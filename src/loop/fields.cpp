#include "loop/fields.h"

#include <array>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::loop {
namespace {

using Names = std::span<const std::string_view>;
using namespace std::string_view_literals;

constexpr std::array kAxisKinds = {"original"sv, "outer"sv, "inner"sv, "merged"sv};
constexpr std::array kScopes = {"global"sv, "constant"sv, "workgroup"sv, "lane"sv};
constexpr std::array kReductions = {"sum"sv, "product"sv, "min"sv,    "max"sv,     "all"sv,
                                    "any"sv, "argmin"sv,  "argmax"sv, "softmax"sv, "moments"sv};
constexpr std::array kExecConditions = {"always"sv, "hoisted"sv, "on_tile_change"sv};
constexpr std::array kSymbolKinds = {"size"sv, "axis"sv, "indirect"sv};
constexpr std::array kAtomKinds = {"symbol"sv, "floor_div"sv, "mod"sv, "min"sv, "max"sv, "apply"sv};

template <typename Enum>
std::vector<std::string_view> names_up_to(Enum last) {
  return mapped(iota_range(0, static_cast<int>(last) + 1), [](int k) { return info(static_cast<Enum>(k)).name; });
}

template <size_t... kIndices>
std::vector<Operation> default_operations(std::index_sequence<kIndices...> /*indices*/) {
  return {Operation(std::in_place_index<kIndices>)...};
}

}  // namespace

Names names_of(Axis::Kind /*tag*/) { return kAxisKinds; }
Names names_of(Scope /*tag*/) { return kScopes; }
Names names_of(Reduction /*tag*/) { return kReductions; }
Names names_of(ExecCondition /*tag*/) { return kExecConditions; }
Names names_of(sym::SymbolKind /*tag*/) { return kSymbolKinds; }
Names names_of(sym::AtomKind /*tag*/) { return kAtomKinds; }

Names names_of(ScalarOp /*tag*/) {
  static const std::vector<std::string_view> kNames = names_up_to(ScalarOp::Select);
  return kNames;
}

Names names_of(DType /*tag*/) {
  static const std::vector<std::string_view> kNames = names_up_to(DType::Float6E3M2);
  return kNames;
}

size_t find_name(Names names, std::string_view name) {
  const int found = index_of(names, name);
  if (found < 0) fail(ErrorCode::InvalidArgument, "'{}' is unknown; expected one of {}", name, join(names));
  return found;
}

Operation operation_named(std::string_view kind) {
  static const auto kOperations = default_operations(std::make_index_sequence<std::variant_size_v<Operation::Kinds>>());
  static const std::vector<std::string_view> kKinds = mapped(kOperations, kind_name);
  return kOperations[find_name(kKinds, kind)];
}

}  // namespace symfuse::loop
