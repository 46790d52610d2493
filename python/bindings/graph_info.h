#pragma once

#include "bindings.h"
#include "symfuse/graph_info.h"

namespace symfuse::python {

/// Each gives a dict of plain values, keyed by the members' names.
nb::dict to_dict(const GraphInfo& info);
nb::dict to_dict(const NodeInfo& node);
nb::dict to_dict(const Summary& summary);

}  // namespace symfuse::python
