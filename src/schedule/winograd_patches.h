#pragma once

#include <array>
#include <vector>

#include "loop/graph.h"

namespace symfuse::schedule {

constexpr int kWinogradTaps = 3;

/// The axes of a contraction that is a 3x3 convolution.
struct Convolution {
  std::array<loop::AxisId, 2> taps{};
  std::array<loop::AxisId, 2> positions{};
  std::vector<loop::AxisId> images;
  loop::AxisId channel = loop::kNoAxis;
  loop::AxisId filter = loop::kNoAxis;
  int outputs = 0;  // along each side of a patch
};

/// A convolution's output, divided into squares, each with the patch of the input that it reads.
class Patches {
 public:
  /// The contraction is a node of `source`. New axes and nodes go into `graph`.
  Patches(const loop::Graph& source, const loop::Node& contraction, const Convolution& convolution, loop::Graph& graph);

  const Convolution& convolution;
  loop::Graph& graph;
  const int points;                     // along each side of a patch
  std::array<loop::AxisId, 2> patch{};  // they count the patches down and across
  std::vector<loop::AxisId> axes;       // the images, and those two

  /// The input at a place in the patch, or 0 past the last that the convolution reads.
  loop::Edge input(const sym::Expr& row, const sym::Expr& column) const;
  loop::Edge weight(const sym::Expr& row, const sym::Expr& column) const;
  /// Not negative while this place along a side of the square is inside the output.
  sym::Expr outputs_after(int side, const sym::Expr& place) const;

 private:
  sym::Expr position(int side, const sym::Expr& place) const;

  const loop::Graph& source_;
  const loop::Node& contraction_;
};

}  // namespace symfuse::schedule
