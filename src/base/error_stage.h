#pragma once

#include "base/error.h"

namespace symfuse {

/// What a session was doing when it failed. ONNX Runtime's callers tell failures apart by this as well as by the code.
enum class ErrorStage : uint8_t { FindingModel, DecodingModel, CheckingModel, Running };

class StagedError : public Error {
 public:
  StagedError(const Error& error, ErrorStage stage) : Error(error), stage_(stage) {}
  ErrorStage stage() const { return stage_; }

 private:
  ErrorStage stage_;
};

/// Runs the body, and gives the stage to any Error that leaves it without one.
template <typename Body>
decltype(auto) at_stage(ErrorStage stage, const Body& body) {
  try {
    return body();
  } catch (const StagedError&) {
    throw;
  } catch (const Error& error) {
    throw StagedError(error, stage);
  }
}

}  // namespace symfuse
