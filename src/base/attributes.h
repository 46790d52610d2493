#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/out_of_line.h"
#include "symfuse/tensor.h"

namespace symfuse {

/// A position among the graphs of a model.
struct GraphId {
  int index = 0;
  bool operator==(const GraphId&) const = default;
};

/// An ONNX TypeProto, as far as operators need it.
struct TypeAttribute {
  DType element = DType::Undefined;
  bool sequence = false;
};

struct Attribute : std::variant<int64_t, double, std::string, Tensor, GraphId, TypeAttribute, std::vector<int64_t>,
                                std::vector<double>, std::vector<std::string>> {
  using variant::variant;
  Attribute() = default;
  SYMFUSE_DECLARE_VALUE_MEMBERS(Attribute);
};

/// The named constants of a node or a library step.
class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes& set(std::string name, Attribute value);
  bool has(std::string_view name) const { return entries_.contains(name); }
  const Map& entries() const { return entries_; }

  template <typename T>
  const T& get(std::string_view name) const {
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) fail(ErrorCode::InvalidGraph, "the attribute '{}' is missing", name);
    const T* value = std::get_if<T>(&entry->second);
    if (value == nullptr) fail(ErrorCode::InvalidGraph, "the attribute '{}' has the wrong type", name);
    return *value;
  }

  template <typename T>
  T get_or(std::string_view name, T fallback) const {
    return has(name) ? get<T>(name) : std::move(fallback);
  }

 private:
  Map entries_;
};

}  // namespace symfuse
