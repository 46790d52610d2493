#pragma once

#include "operators/registry.h"

/// Kernels cannot hold strings. So what moves them is lowered on integers that stand for them, and what reads or makes
/// them is a library step.
namespace symfuse::ops {

inline bool holds_strings(Value value) { return value.form() == prim::Form::Tensor && value.dtype() == DType::String; }

/// The strings of all the sources are numbered from 1. 0, which operators pad with, is the empty string.
Value picked_strings(Value numbers, Values sources);

/// Lowers an operator that has the trait `MovesElements`.
Values moved_strings(const Operator& entry, const Context& c);
/// Whether inputs 0 and 1 are equal.
Values equal_strings(const Context& c);
/// Input 0 from strings to numbers, or the other way round.
Value cast_strings(const Context& c, DType to);

}  // namespace symfuse::ops
