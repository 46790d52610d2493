#include "session/async_runs.h"

#include <utility>

#include "base/log.h"
#include "session/guarded.h"

namespace symfuse {
namespace {

using Finish = std::function<Outputs()>;

void deliver(const Finish& finish, const RunCallback& callback) {
  Outputs outputs;
  std::exception_ptr error;
  try {
    outputs = guarded(finish);
  } catch (const Error&) {
    error = std::current_exception();
  }
  try {
    try {
      callback(std::move(outputs), std::move(error));
    } catch (const std::exception& thrown) {
      warn("the callback of an asynchronous run threw: {}", thrown.what());
    }
  } catch (...) {
    // Nobody is left to tell. But the unwinding of a thread that exits is no C++ exception, and has to go on.
    if (!std::current_exception()) throw;
  }
}

/// An error is kept for its turn.
Finish start(const AsyncRun& run, TaskQueue& earlier, bool is_alone = false) {
  try {
    return guarded([&] { return run.graph->start(run.inputs.values()); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory || is_alone) {
      return [kept = std::current_exception()]() -> Outputs { std::rethrow_exception(kept); };
    }
  }
  earlier.wait();
  return start(run, earlier, true);
}

}  // namespace

void AsyncRun::operator()() const {
  deliver([&] { return graph->run(inputs.values(), options); }, callback);
}

void Stream::State::push(AsyncRun run) {
  const AddedGraph* owner = run.graph.get();
  if (!owner->has_device()) return starting_.push(owner, std::move(run));
  starting_.push(owner, [owner, ending = ending_, run = std::make_shared<const AsyncRun>(std::move(run))] {
    const auto end = [run, finish = std::make_shared<Finish>(start(*run, *ending))] {
      deliver([&] { return std::exchange(*finish, nullptr)(); }, run->callback);
    };
    ending->wait();  // a run holds its memory until it ends, and two keep the device busy
    try {
      ending->push(owner, end);
    } catch (const Error&) {
      end();
    }
  });
}

void Stream::State::wait(const AddedGraph* graph) {
  starting_.wait(graph);
  ending_->wait(graph);
}

}  // namespace symfuse
