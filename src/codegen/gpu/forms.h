#pragma once

#include "codegen/gpu/body_writer.h"

/// How each form gives positions to threads. No thread leaves before a barrier.
namespace symfuse::codegen::gpu {

/// Declares a thread's `team` and its `lane` in that, given the `lanes` and `teams` of a block. Lane k of the team is
/// the thread `leader + k * apart`.
void place_in_teams(BodyWriter& writer, const schedule::gpu::Group& group);

/// Both `Form::Team` and `Form::Row`.
void write_team(BodyWriter& writer, const schedule::gpu::Group& group, const schedule::gpu::Variant& variant);
void write_transpose(BodyWriter& writer, const schedule::gpu::Group& group);
void write_product(BodyWriter& writer, const schedule::gpu::Group& group);
void write_attention(BodyWriter& writer, const schedule::gpu::Group& group, const schedule::gpu::Variant& variant);
void write_scan(BodyWriter& writer, const schedule::gpu::Group& group);
void write_selection(BodyWriter& writer, const schedule::gpu::Group& group);

}  // namespace symfuse::codegen::gpu
