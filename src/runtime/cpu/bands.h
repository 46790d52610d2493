#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/size_program.h"
#include "base/target.h"

/// A band is a piece of a convolution's output, such as a few rows of one image. One thread takes it through all groups
/// of a case, with workspaces of its own, so that what the groups pass on stays in that core's cache.
namespace symfuse::runtime::cpu {

struct BandModel {
  SizeProgram sizes;         // over the kernel's size variables
  std::vector<int> extents;  // registers, for the axes that are divided, outermost first
  int first_variable = 0;    // of the case's last ones, which are the start and the length of a band along each
  std::vector<int64_t> granules;
  int rows = 0;                     // the register of the rows that one granule of each gives a product
  bool only_spares_memory = false;  // then bands gain nothing where the whole workspace fits the threads' caches
};

/// A division into bands. The last along an axis may be short, so they come in a few shapes.
struct Bands {
  using Place = std::vector<int64_t>;  // the start and the length of a band along each axis, in turn
  struct Shape {
    Place place;  // of one such band
    int64_t count = 1;
  };

  std::vector<int64_t> extents;
  std::vector<int64_t> lengths;

  int64_t count() const;
  Place place_of(int64_t band) const;
  /// The first is that of the first band.
  std::vector<Shape> shapes() const;
  /// A position among `shapes`.
  size_t shape_at(const Place& place) const;
};

/// The whole output as one band.
Bands one_band(const BandModel& model, std::span<const int64_t> sizes);

/// Bands that suit the cache and share out evenly among the threads, if there is work enough for that.
/// `workspace_bytes` tells what the first band of a division needs.
Bands choose_bands(const BandModel& model, std::span<const int64_t> sizes, const Target& target, int threads,
                   int64_t weight_bytes, const std::function<double(const Bands&)>& workspace_bytes);

}  // namespace symfuse::runtime::cpu
