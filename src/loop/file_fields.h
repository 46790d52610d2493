#pragma once

#include <array>
#include <cstdint>
#include <string_view>

/// The field numbers of proto/symfuse/loop.proto. Those inside an operation follow `for_each_field`.
namespace symfuse::loop::field {

namespace file {
constexpr uint32_t kFormatVersion = 1, kGraph = 2;
}
namespace graph {
constexpr uint32_t kName = 1, kSizes = 2, kAxes = 3, kNodes = 4, kSched = 5;
}
namespace size {
constexpr uint32_t kName = 1, kLow = 2, kHigh = 3;
}
namespace axis {
constexpr uint32_t kId = 1, kName = 2, kSize = 3, kKind = 4, kSource = 5;
}
namespace sched {
constexpr uint32_t kAxis = 1, kLoopAxis = 2, kExecCondition = 3;
}
namespace expression {
constexpr uint32_t kAtoms = 1, kSum = 2;
}
namespace sum {
constexpr uint32_t kConstant = 1, kTerms = 2;
}
namespace term {
constexpr uint32_t kCoefficient = 1, kFactors = 2;
}
namespace atom {
constexpr uint32_t kKind = 1, kId = 2, kOperands = 3, kFunction = 4, kOperandDtype = 5, kResultDtype = 6;
}
namespace edge {
constexpr uint32_t kNode = 1, kOutput = 2;
}
namespace layout {
constexpr uint32_t kDtype = 1, kAxes = 2, kRepeats = 3, kStrides = 4;
}
namespace node {
constexpr uint32_t kId = 1, kName = 2, kDtype = 3, kInputs = 4, kControlInputs = 5, kSched = 6, kOutputs = 7,
                   kFirstOperation = 16;
/// The members of its oneof, from kFirstOperation on.
constexpr std::array<std::string_view, 13> kOperations = {"data",   "output",      "workspace", "load",      "store",
                                                          "scalar", "predicate",   "index",     "broadcast", "compute",
                                                          "reduce", "contraction", "concat"};
}  // namespace node

}  // namespace symfuse::loop::field
