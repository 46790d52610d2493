#pragma once

#include <cstddef>
#include <string>

#include "graph/model_file.h"

namespace symfuse::graph {

struct OutputFile {
  std::string path;
  /// A file in the same folder for the larger initializers. Without one they go into the model's file or, if that
  /// would near protobuf's limit, into a file that has ".data" added to its name.
  std::string data_file;
  size_t least_external_bytes = 1024;
};

/// Writes the model that was read from the file, with the caller's weights and sizes in it. The copy needs none of the
/// original's external data.
void write_model(ModelFile& file, const Model& model, OutputFile output_file);

}  // namespace symfuse::graph
