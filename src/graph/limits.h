#pragma once

#include <cstdint>

/// What a model file may ask for. Each is far above real models, and docs/limits.md states them.
namespace symfuse::graph {

/// Subgraphs and function calls inside one another.
constexpr int kMostNesting = 64;
constexpr int kMostRank = 64;
/// Over all graphs, with each call of a function counted, and each node of its body for each call.
constexpr int kMostNodes = 1'000'000;
/// Of the names, edges and attributes that inlining functions copies.
constexpr int64_t kMostInlinedBytes = int64_t{1} << 29;
/// Of all sparse tensors together, once dense.
constexpr int64_t kMostSparseBytes = int64_t{1} << 31;

}  // namespace symfuse::graph
