#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "graph/model.h"

namespace symfuse::graph {

/// Reads an ONNX file without copying its weights: tensors point into the mapped file or its external data, may be
/// unaligned, and must not be written to. Nodes come out sorted, local functions inlined, and Constant nodes as
/// constant values. A malformed file is INVALID_GRAPH, and one past the limits of graph/limits.h UNSUPPORTED.
std::shared_ptr<const Model> read_model_file(const std::string& path);

/// The same from a copy of the bytes. Such a model has no folder, and so cannot have external data.
std::shared_ptr<const Model> read_model_bytes(std::string_view bytes);

}  // namespace symfuse::graph
