#pragma once

#include "arrays.h"
#include "symfuse/model_source.h"

namespace symfuse::python {

/// From a path or bytes, and a dict that may hold a dict under the name of each other member. Weights and files are
/// arrays. The result borrows the bytes and the lenders' memory.
ModelSource to_model_source(nb::handle model, const nb::dict& given, Lenders& lenders);

}  // namespace symfuse::python
