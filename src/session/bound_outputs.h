#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/backend.h"
#include "runtime/destinations.h"
#include "symfuse/session.h"

namespace symfuse {

/// The caller's buffers for the outputs of one run. The executables write into those that they can, and the others get
/// a copy once nothing reads the inputs any more.
class BoundOutputs {
 public:
  /// Refuses buffers that overlap each other, or that the back end cannot reach. `names` has one for each output.
  BoundOutputs(std::span<const OutputBuffer> buffers, std::span<const std::string_view> names,
               std::span<const Datum> inputs, const runtime::Backend& backend);
  BoundOutputs() = default;

  runtime::Destinations destinations() const { return direct_; }
  /// Whether this output is to end up in its buffer. Refuses one that must and cannot.
  bool takes(size_t output, const Datum& value) const;
  /// Where the caller wants an output that its buffer does not take.
  std::optional<Location> location(size_t output) const {
    return output < buffers_.size() ? buffers_[output].location : std::nullopt;
  }
  /// Replaces outputs by their buffers, and gives the bytes that had to be copied for that.
  int64_t fill(Outputs& outputs, runtime::Run& run) const;

 private:
  std::span<const OutputBuffer> buffers_;
  std::vector<runtime::Destination> all_;
  std::vector<runtime::Destination> direct_;  // without those that only a copy may write
};

}  // namespace symfuse
