#pragma once

#include <string>

#include "loop/graph.h"

namespace symfuse::loop {

/// A script that leaves an equal graph in the variable `graph`. Names appear only as quoted text, so a script made from
/// any model is safe to run.
std::string to_python(const Graph& graph);

}  // namespace symfuse::loop
