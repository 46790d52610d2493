#pragma once

#include <vector>

#include "runtime/library.h"

/// Each file of library steps ends with its table, which is declared here and listed in runtime/library.cpp.
namespace symfuse::runtime {

using LibraryTable = std::vector<LibraryEntry>;

LibraryTable accumulation_steps();
LibraryTable control_flow_steps();
LibraryTable detection_steps();
LibraryTable map_steps();
LibraryTable selection_steps();
LibraryTable sequence_steps();
LibraryTable signal_steps();
LibraryTable string_steps();
LibraryTable support_vector_steps();
LibraryTable token_steps();
LibraryTable tree_steps();

}  // namespace symfuse::runtime
