#pragma once

#include <vector>

#include "operators/context.h"

namespace symfuse::ops {

/// Builds a loop over time, whose cell is compiled like any other graph. The loop has rows that do not depend on each
/// other, such as the sequences of a batch, and one or more directions. A cell works on some rows of one direction.
///
/// The first three functions take values of the operator's graph, and give what the cell sees of them.
class Recurrence {
 public:
  Recurrence(const Context& c, Expr steps, Expr rows);

  /// From the first state [direction, row, ...], the one before a step: [row, ...]. States come before all else.
  Value state(Value first);
  /// From [step, row, ...], the part for a step.
  Value sequence(Value all);
  /// What is the same for all steps and rows. Weights become the cell's own constants, and so are packed once.
  Value invariant(Value value);

  /// The outputs are [row, ...]: the states after the step, and then any others.
  void add_direction(bool backward, const Values& outputs);

  struct Results {
    Values last;  // by state: [direction, row, ...]
    Values all;   // by output: [step, direction, row, ...]
  };
  /// Only the outputs that are `kept` are in `Results::all`; one that is no state must be. With `lengths`, a row's
  /// states stand still past its length, where its outputs are zero. `work` counts a row's products in a step.
  Results finish(const std::vector<int64_t>& kept, Value lengths, const Expr& work);

 private:
  /// An input of the cell with these sizes, and then those of the value from an axis on.
  Value input(int index, Shape shape, Value value, int first_axis);
  int add_operand(Value value);
  Expr size_in_cell(const Expr& size);
  prim::Graph finish_cell();

  const Context& c_;
  Expr steps_;
  sym::ShapeEnv env_;
  prim::Builder cell_;
  Shape sizes_;     // the cell's symbols, of which the first is its share of the rows
  Shape meanings_;  // by symbol
  Values operands_;
  std::vector<prim::Graph> constants_;  // constant k is the cell's input -1 - k, until it is spliced in
  int state_count_ = 0;
  std::vector<int64_t> sequences_, backward_;
  Values outputs_;
};

}  // namespace symfuse::ops
