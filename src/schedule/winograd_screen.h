#pragma once

#include "schedule/packed_arrays.h"
#include "schedule/winograd_patches.h"

namespace symfuse::schedule {

/// Winograd's transforms mix all inputs of a patch into each of its outputs, and cancel them again only up to rounding.
/// That is harmless on the dense data of trained networks, and on nothing else: a NaN spreads, a huge value drowns its
/// neighbours, and an exact sum, such as 0, comes out as noise. So this adds a group that looks at the data first, and
/// declines the run, which the direct form then takes, if
///
/// - a patch holds a value that is not finite, or so large that the transforms could overflow;
/// - a window may hold far less than the patch around it, or only zeros where the patch does not; or
/// - a filter looks designed and not trained: more than a few of its weights are 0, or all are whole, short binary
///   fractions or of one size.
///
/// Without `looks_at_input`, only the last: another convolution has had the same patches screened.
void add_winograd_screen(const Patches& patches, PackedArrays& arrays, bool looks_at_input);

/// The transforms of bytes are exact while the sums fit 26 bits. Unless the depth ensures that, this adds a check that
/// declines weights whose sums might not.
void add_byte_winograd_screen(const Patches& patches, PackedArrays& arrays);

}  // namespace symfuse::schedule
