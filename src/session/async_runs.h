#pragma once

#include "session/added_graph.h"
#include "session/task_queue.h"

namespace symfuse {

struct AsyncRun {
  std::shared_ptr<AddedGraph> graph;
  Inputs inputs;
  RunCallback callback;
  RunOptions options;

  /// Runs the graph, and gives the outputs or the error to the callback.
  void operator()() const;
};

/// On a device, one thread gives it the runs and another waits for them, so that it has the next run before the last
/// has ended.
struct Stream::State {
 public:
  explicit State(const void* session) : ending_(std::make_shared<TaskQueue>(1, session)), starting_(1, session) {}

  void push(AsyncRun run);
  /// For the runs of one graph, or of all.
  void wait(const AddedGraph* graph = nullptr);
  bool is_idle() { return starting_.is_idle() && ending_->is_idle(); }
  bool runs_this_thread() { return starting_.runs_this_thread() || ending_->runs_this_thread(); }

 private:
  std::shared_ptr<TaskQueue> ending_;  // outlasts a session that a callback destroys
  TaskQueue starting_;
};

}  // namespace symfuse
