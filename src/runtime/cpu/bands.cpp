#include "runtime/cpu/bands.h"

#include <algorithm>
#include <cmath>

#include "base/algorithm.h"

namespace symfuse::runtime::cpu {
namespace {

constexpr double kShareOfCache = 0.4;  // of the second, for the workspaces of a band

/// Nearly equal bands of about so many granules.
Bands with_granules(Bands bands, const BandModel& model, double granules) {
  for (size_t k = bands.extents.size(); k-- > 0;) {
    const int64_t granule = model.granules[k];
    const int64_t whole = ceil_div(bands.extents[k], granule);
    const int64_t pieces = std::max<int64_t>(std::llround(static_cast<double>(whole) / std::max(granules, 1.0)), 1);
    bands.lengths[k] = std::min(ceil_div(whole, pieces) * granule, bands.extents[k]);
    granules /= static_cast<double>(whole);
  }
  return bands;
}

}  // namespace

int64_t Bands::count() const {
  int64_t total = 1;
  for (size_t k = 0; k < extents.size(); ++k) total *= lengths[k] < extents[k] ? ceil_div(extents[k], lengths[k]) : 1;
  return total;
}

std::vector<Bands::Shape> Bands::shapes() const {
  std::vector<Shape> all{{place_of(0)}};
  for (size_t k = 0; k < extents.size(); ++k) {
    if (lengths[k] == extents[k]) continue;
    const int64_t rest = extents[k] % lengths[k];
    const size_t known = all.size();
    for (size_t shape = 0; shape < known; ++shape) {
      Shape shorter = all[shape];
      shorter.place[2 * k] = extents[k] - rest;
      shorter.place[2 * k + 1] = rest;
      if (rest > 0) all.push_back(std::move(shorter));
      all[shape].count *= extents[k] / lengths[k];
    }
  }
  return all;
}

size_t Bands::shape_at(const Place& place) const {
  size_t shape = 0;
  for (size_t k = extents.size(); k-- > 0;) {
    if (lengths[k] < extents[k] && extents[k] % lengths[k] > 0)
      shape = 2 * shape + (place[2 * k + 1] < lengths[k] ? 1 : 0);
  }
  return shape;
}

Bands::Place Bands::place_of(int64_t band) const {
  Place place(2 * extents.size());
  for (size_t k = extents.size(); k-- > 0;) {
    const int64_t pieces = lengths[k] < extents[k] ? ceil_div(extents[k], lengths[k]) : 1;
    place[2 * k] = band % pieces * lengths[k];
    place[2 * k + 1] = std::min(lengths[k], extents[k] - place[2 * k]);
    band /= pieces;
  }
  return place;
}

Bands one_band(const BandModel& model, std::span<const int64_t> sizes) {
  const auto registers = model.sizes.evaluate(sizes);
  const auto extents = mapped(model.extents, [&](int extent) { return registers[extent]; });
  return {extents, extents};
}

Bands choose_bands(const BandModel& model, std::span<const int64_t> sizes, const Target& target, int threads,
                   int64_t weight_bytes, const std::function<double(const Bands&)>& workspace_bytes) {
  Bands whole = one_band(model, sizes);
  const auto rows = static_cast<double>(model.sizes.evaluate(sizes)[model.rows]);
  if (rows <= 0 || any_of(whole.extents, [](int64_t extent) { return extent <= 0; })) return whole;
  const auto divided = [&](double granules) { return with_granules(whole, model, granules); };

  const auto in_image = static_cast<double>(ceil_div(whole.extents.back(), model.granules.back()));
  const double for_one = workspace_bytes(divided(1));
  const double for_each = in_image > 1 ? (workspace_bytes(divided(in_image)) - for_one) / (in_image - 1) : for_one;
  // Neighbouring bands both copy the rows that their windows share.
  const double shared = (for_one - for_each) / std::max(for_each, 1.0);
  // Each band reads all the weights, from further away the more they are.
  const double fewest_rows = target.tiles.gemm_rows.first * (2 * weight_bytes <= target.l2_bytes   ? 0.5
                                                             : 4 * weight_bytes <= target.l3_bytes ? 1
                                                                                                   : 2);
  const double fitting = static_cast<double>(target.l2_bytes) * kShareOfCache / std::max(for_each, 1.0) - shared;
  double granules = std::ceil(std::max({fitting, 2 * shared, fewest_rows / rows}));

  Bands bands = divided(granules);
  while (bands.count() % threads != 0 && bands.count() < 6LL * threads && granules > 1) {
    granules = std::floor(granules * 0.9);
    if (2 * granules * rows < fewest_rows) break;
    bands = divided(granules);
  }
  return bands;
}

}  // namespace symfuse::runtime::cpu
