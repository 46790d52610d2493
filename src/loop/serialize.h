#pragma once

#include <string>
#include <string_view>

#include "loop/graph.h"

namespace symfuse::loop {

constexpr int kFormatVersion = 2;

/// A File of proto/symfuse/loop.proto. Equal graphs give equal bytes, and graphs that differ, if only in a name, give
/// different ones. The graph is not verified.
std::string serialize(const Graph& graph);

/// Reads every format up to this one. The result has passed `verify_nodes`. Bad bytes are INVALID_GRAPH, and a newer
/// format is UNSUPPORTED.
Graph deserialize(std::string_view bytes);

}  // namespace symfuse::loop
