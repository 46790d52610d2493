#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "symfuse/dtype.h"
#include "symfuse/export.h"

namespace symfuse {

enum class Placement : uint8_t { Host, Cuda, OpenCL };

/// The host, or one device.
struct Location {
  // NOLINTNEXTLINE(google-explicit-constructor): a placement alone means its first device
  constexpr Location(Placement kind = Placement::Host, int id = 0) : placement(kind), device_id(id) {}
  bool operator==(const Location&) const = default;

  Placement placement;
  int device_id;
};

/// A dense row-major tensor in memory that somebody else owns.
struct TensorView {
  DType dtype = DType::Undefined;
  std::span<const int64_t> shape;
  const void* data = nullptr;
  Placement placement = Placement::Host;
  int device_id = 0;
};

/// A dense row-major tensor. Copies share their elements, which live as long as the last copy.
class SYMFUSE_API Tensor {
 public:
  Tensor() = default;
  /// Allocates host memory. Numeric elements are left uninitialized.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Wraps `data`, which `owner` keeps alive. Without an owner the tensor only borrows it.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner,
         Location location = {});

  /// An owning copy of host elements.
  static Tensor copy_of(const TensorView& view);
  /// A tensor over the view's elements that does not keep them alive.
  static Tensor borrow(const TensorView& view);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t element_count() const { return element_count_; }
  size_t byte_size() const { return static_cast<size_t>(element_count_) * element_size(dtype_); }
  Placement placement() const { return location_.placement; }
  Location location() const { return location_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  void* data() const { return data_; }
  template <typename T>
  std::span<T> elements() const {
    return {static_cast<T*>(data_), static_cast<size_t>(element_count_)};
  }

  TensorView view() const { return {dtype_, shape_, data_, location_.placement, location_.device_id}; }
  /// The same elements under a shape with the same element count.
  Tensor reshaped(std::vector<int64_t> shape) const;
  /// This tensor if it keeps its elements alive, otherwise a copy that does.
  Tensor owned() const { return owner_ ? *this : copy_of(view()); }

 private:
  DType dtype_ = DType::Undefined;
  Location location_;
  std::vector<int64_t> shape_;
  int64_t element_count_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using Sequence = std::vector<Tensor>;

/// What an ONNX value holds in a run. An optional is its content, or std::monostate when it is empty.
using Datum = std::variant<std::monostate, Tensor, Sequence>;

}  // namespace symfuse
