#pragma once

#include <vector>

#include "loop/slides.h"

namespace symfuse::schedule {

/// The axes of a contraction that is a convolution with stride 1.
struct Convolution {
  struct Side {
    loop::Slide slide;
    int taps = 0;
    int outputs = 0;  // of a patch

    int points() const { return outputs + taps - 1; }
    bool operator==(const Side&) const = default;
  };

  std::vector<Side> sides;  // one or two
  std::vector<loop::AxisId> images;
  loop::AxisId channel = loop::kNoAxis;
  loop::AxisId filter = loop::kNoAxis;
};

/// A convolution's output, divided into runs or squares, each with the patch of the input that it reads. With a
/// dilation, they take every so many positions, and interleave.
class Patches {
 public:
  using Place = std::vector<sym::Expr>;  // along each side

  /// The contraction's operands are in `graph`, which also gets the new axes and nodes. `alike`, if not null, are the
  /// patches of a convolution with the same windows, whose axes these then share.
  Patches(const loop::Node& contraction, const Convolution& convolution, loop::Graph& graph, const Patches* alike);

  const Convolution& convolution;
  loop::Graph& graph;
  std::vector<loop::AxisId> axes;  // that count the patches, the images first

  /// The input at a place in the patch, or 0 past the last that the convolution reads.
  loop::Edge input(const Place& place) const;
  loop::Edge weight(const Place& tap) const;
  /// Where a place along a side lies in the output, and how many positions the patches cover there.
  sym::Expr position(int side, const sym::Expr& place) const;
  sym::Expr covered(int side) const;
  /// Not negative while this place along a side is inside the output.
  sym::Expr outputs_after(int side, const sym::Expr& place) const;

 private:
  loop::Graph source_;  // `graph` as it was given
  loop::Edge windows_;
  loop::Edge weights_;
  std::vector<sym::Expr> starts_;  // by side
  std::vector<sym::Expr> covered_;
};

}  // namespace symfuse::schedule
