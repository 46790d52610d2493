#pragma once

#include <vector>

#include "runtime/library.h"

/// Each file of library steps ends with its table, which is declared here and listed in runtime/library.cpp.
namespace symfuse::runtime {

using LibraryTable = std::vector<LibraryEntry>;

LibraryTable accumulation_steps();
LibraryTable detection_steps();
LibraryTable selection_steps();

}  // namespace symfuse::runtime
