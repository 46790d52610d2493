#pragma once

#include <span>
#include <string_view>

#include "base/thread_pool.h"
#include "symfuse/tensor.h"

namespace symfuse::runtime {

/// The caller's buffer for an output.
struct Destination {
  const Tensor* tensor = nullptr;  // null to leave the output to the run
  std::string_view name;           // of the output
  bool is_optional = false;        // if it does not fit, it is passed over instead of refused
  /// The caller gave a buffer that overlaps a part of an input. It is withheld, and gets a copy after the run.
  bool is_entangled = false;
};

/// By output, as far as there are any. They do not overlap each other, and overlap an input only by being its buffer.
using Destinations = std::span<const Destination>;

/// Whether the tensor shares an element with the value, or with a tensor in it.
bool overlaps(const Tensor& tensor, const Datum& value);
bool overlaps(const Tensor& a, const Tensor& b);
bool is_same_buffer(const Tensor& a, const Tensor& b);

/// Refuses a destination of another type or shape than its output.
void check_fit(const Destination& destination, DType dtype, std::span<const int64_t> shape);

/// Between host tensors of one type and size that do not overlap.
void copy_on_host(const Tensor& to, const void* from);
/// Gives an update the elements that it starts with, unless they are there already.
void start_update(void* update, const void* initial, size_t bytes, ThreadPool& threads);

}  // namespace symfuse::runtime
