#pragma once

#include <string>

#include "graph/onnx_writer.h"
#include "symfuse/session.h"

namespace symfuse {

/// What ONNX Runtime's config entries ask of the opening of a model.
struct OpeningSettings {
  std::string data_folder;
  graph::OutputFile copy;  // without a path, none is written
};

/// Takes out the entries that are acted on here and those that cannot matter, and refuses those that would matter and
/// that symfuse lacks. Leaves the rest for `resolve_options`.
OpeningSettings take_onnxruntime_options(Options& options, std::string_view device);

}  // namespace symfuse
