#pragma once

#include <memory>
#include <string_view>

#include "graph/model.h"
#include "graph/model_file.h"

namespace symfuse::graph {

/// Tensors point into the file's contents or its external data, may be unaligned, and must not be written to. Nodes
/// come out sorted, local functions inlined, and Constant nodes as constant values. A malformed file is INVALID_GRAPH,
/// and one past the limits of graph/limits.h UNSUPPORTED.
std::shared_ptr<Model> read_model(ModelFile& file);

/// The same from a copy of the bytes.
std::shared_ptr<const Model> read_model_bytes(std::string_view bytes);

}  // namespace symfuse::graph
