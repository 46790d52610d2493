#include "runtime/cpu/bands.h"

#include <gtest/gtest.h>

#include <random>

namespace symfuse::runtime::cpu {
namespace {

TEST(Bands, CoverTheOutputOnceInTheShapesThatArePlanned) {
  std::mt19937 generator(1);
  const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(generator); };
  for (int trial = 0; trial < 200; ++trial) {
    Bands bands{.extents = {up_to(4), up_to(12), up_to(12)}};
    for (const int64_t extent : bands.extents) bands.lengths.push_back(up_to(extent));
    auto shapes = bands.shapes();
    int64_t covered = 0;
    for (int64_t band = 0; band < bands.count(); ++band) {
      const Bands::Place place = bands.place_of(band);
      Bands::Shape& shape = shapes.at(bands.shape_at(place));
      --shape.count;
      for (size_t k = 1; k < place.size(); k += 2) EXPECT_EQ(place[k], shape.place[k]);
      covered += place[1] * place[3] * place[5];
    }
    EXPECT_EQ(covered, bands.extents[0] * bands.extents[1] * bands.extents[2]);
    for (const Bands::Shape& shape : shapes) EXPECT_EQ(shape.count, 0);
  }
}

}  // namespace
}  // namespace symfuse::runtime::cpu
