#pragma once

#include "codegen/gpu/body_writer.h"

/// How each form gives positions to threads. No thread leaves before a barrier.
namespace symfuse::codegen::gpu {

/// Both `Form::Team` and `Form::Row`.
void write_team(BodyWriter& writer, const schedule::gpu::Group& group, const schedule::gpu::Variant& variant);
void write_transpose(BodyWriter& writer, const schedule::gpu::Group& group);
void write_product(BodyWriter& writer, const schedule::gpu::Group& group);

}  // namespace symfuse::codegen::gpu
