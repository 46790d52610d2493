#include "codegen/cpu/transpose.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <vector>

#include "base/algorithm.h"
#include "codegen/cpu/function_builder.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;

constexpr int kSmallestSquare = 4;
constexpr int kZippedBytes = 16;  // x86 interleaves only within so many
constexpr int64_t kDistantRowBytes = 2048;
constexpr int kBytesAhead = 2 * kCacheLine;

/// Swaps ever larger squares across the diagonal.
void swap_squares(FunctionBuilder& f, std::vector<Value*>& rows) {
  const int lanes = count_of(rows);
  for (int size = 1; size < lanes; size *= 2) {
    std::vector<int> low(lanes);
    std::vector<int> high(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = (lane & size) != 0 ? lanes + lane - size : lane;
      high[lane] = low[lane] + size;
    }
    for (int row = 0; row < lanes; ++row) {
      if ((row & size) != 0) continue;
      Value* first = rows[row];
      rows[row] = f.CreateShuffleVector(first, rows[row + size], low);
      rows[row + size] = f.CreateShuffleVector(first, rows[row + size], high);
    }
  }
}

/// Interleaves the first half of the rows with the second, once for each bit of a row's number. The rows may hold
/// several squares side by side.
void zip_halves(FunctionBuilder& f, std::vector<Value*>& rows) {
  const int side = count_of(rows);
  const auto lanes = static_cast<int>(llvm::cast<llvm::FixedVectorType>(rows[0]->getType())->getNumElements());
  for (int size = 1; size < side; size *= 2) {
    rows = mapped(iota_range(0, side), [&](int row) {
      const auto places = mapped(iota_range(0, lanes), [&](int lane) {
        return lane % 2 * lanes + lane / side * side + (row % 2 * side + lane % side) / 2;
      });
      return f.CreateShuffleVector(rows[row / 2], rows[(row + side) / 2], places);
    });
  }
}

class Transposer {
 public:
  Transposer(FunctionBuilder& f, int element_bytes, int lanes) : f_(f), element_bytes_(element_bytes), lanes_(lanes) {}

  /// In the largest blocks that fit: so many squares of this side, fewer, or a smaller one.
  void emit(int side, int squares) {
    if (side < kSmallestSquare) return in_lines();
    f_.when(
        f_.CreateAnd(f_.CreateICmpSGE(rows_, f_.integer(side)),
                     f_.CreateICmpSGE(columns_, f_.integer(int64_t{side} * squares))),
        [&] { in_blocks(side, squares); }, [&] { emit(squares > 1 ? side : side / 2, 1); });
  }

 private:
  Value* source(Value* row, Value* column) { return at(0, column, row); }
  Value* target(Value* row, Value* column) { return at(2, row, column); }
  Value* at(unsigned array, Value* major, Value* minor) {
    return f_.CreateGEP(element_, f_.argument(array), f_.CreateAdd(f_.CreateMul(major, f_.argument(array + 1)), minor));
  }

  /// The last square overlaps the one before it, and so needs no masks.
  void for_each_start(Value* length, int side, llvm::function_ref<void(Value*)> body) {
    f_.for_range(f_.integer(0), length, side,
                 [&](Value* start) { body(f_.smaller(start, f_.CreateSub(length, f_.integer(side)))); });
  }

  /// Rows that lie far apart are more streams than the processor's own prefetcher follows.
  void prefetch_targets(Value* row, Value* column, int side) {
    f_.when(f_.CreateICmpSGE(f_.argument(3), f_.integer(kDistantRowBytes / element_bytes_)), [&] {
      for (int k = 0; k < side; ++k)
        f_.prefetch(f_.field_address(target(f_.CreateAdd(row, f_.integer(k)), column), kBytesAhead), 2);
    });
  }

  void in_blocks(int side, int squares) {
    llvm::Type* vector = llvm::FixedVectorType::get(element_, side);
    for_each_start(columns_, side * squares, [&](Value* column) {
      for_each_start(rows_, side, [&](Value* row) {
        prefetch_targets(row, column, side);
        auto square = mapped(iota_range(0, side), [&](int k) {
          const auto pieces = mapped(iota_range(0, squares), [&](int piece) {
            return f_.load_lanes(vector, source(row, f_.CreateAdd(column, f_.integer(piece * side + k))));
          });
          return squares > 1 ? llvm::concatenateVectors(f_, pieces) : pieces[0];
        });
        (side * element_bytes_ <= kZippedBytes ? zip_halves : swap_squares)(f_, square);
        for (int k = 0; k < side; ++k) f_.store_lanes(square[k], target(f_.CreateAdd(row, f_.integer(k)), column));
      });
    });
  }

  /// Takes whole vectors of lines of `count` elements, if no gaps lie between those.
  void shuffle_if_dense(Value* stride, Value* width, Value* lines, int count, llvm::AllocaInst* done,
                        llvm::function_ref<void(Value*)> shuffle) {
    f_.when(f_.CreateAnd(f_.CreateICmpEQ(stride, width), f_.CreateICmpEQ(width, f_.integer(count))), [&] {
      f_.CreateStore(f_.CreateAnd(lines, f_.integer(-lanes_)), done);
      f_.for_range(f_.integer(0), f_.get(done), lanes_, shuffle);
    });
  }

  void separate(Value* column, int rows) {
    Value* all = f_.load_lanes(llvm::FixedVectorType::get(element_, rows * lanes_), source(f_.integer(0), column));
    for (int row = 0; row < rows; ++row)
      f_.store_lanes(f_.CreateShuffleVector(all, llvm::createStrideMask(row, rows, lanes_)),
                     target(f_.integer(row), column));
  }

  void interleave(Value* row, int columns) {
    const auto lines = mapped(iota_range(0, columns), [&](int column) {
      return f_.load_lanes(llvm::FixedVectorType::get(element_, lanes_), source(row, f_.integer(column)));
    });
    f_.store_lanes(
        f_.CreateShuffleVector(llvm::concatenateVectors(f_, lines), llvm::createInterleaveMask(lanes_, columns)),
        target(row, f_.integer(0)));
  }

  /// With the short side written out, and an element at a time where shuffles do not serve.
  void in_lines() {
    Value* has_few_rows = f_.CreateICmpEQ(shorter_, rows_);
    Value* one = f_.integer(1);
    const auto step = [&](Value* with_few_rows, Value* otherwise, Value* count) {
      return f_.CreateMul(f_.CreateSelect(has_few_rows, with_few_rows, otherwise), count);
    };
    for (int count = 1; count < kSmallestSquare; ++count) {
      f_.when(f_.CreateICmpEQ(shorter_, f_.integer(count)), [&] {
        llvm::AllocaInst* done = f_.variable(f_.integer(0));
        if (count > 1) {
          shuffle_if_dense(f_.argument(1), rows_, columns_, count, done, [&](Value* line) { separate(line, count); });
          shuffle_if_dense(f_.argument(3), columns_, rows_, count, done, [&](Value* line) { interleave(line, count); });
        }
        f_.for_range(f_.get(done), f_.larger(rows_, columns_), 1, [&](Value* line) {
          Value* from = f_.CreateGEP(element_, f_.argument(0), step(f_.argument(1), one, line));
          Value* to = f_.CreateGEP(element_, f_.argument(2), step(one, f_.argument(3), line));
          for (int k = 0; k < count; ++k) {
            f_.store_lanes(
                f_.load_lanes(element_, f_.CreateGEP(element_, from, step(one, f_.argument(1), f_.integer(k)))),
                f_.CreateGEP(element_, to, step(f_.argument(3), one, f_.integer(k))));
          }
        });
      });
    }
  }

  FunctionBuilder& f_;
  int element_bytes_;
  int lanes_;
  llvm::Type* element_ = f_.getIntNTy(8 * element_bytes_);
  Value* rows_ = f_.argument(4);
  Value* columns_ = f_.argument(5);
  Value* shorter_ = f_.smaller(rows_, columns_);
};

}  // namespace

void emit_transpose(llvm::Module& module, const Target& target, int element_bytes) {
  llvm::Type* count = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionBuilder f(module, kTransposeFunction, {pointer, count, pointer, count, count, count});
  const int row_bytes = element_bytes < 4 ? kZippedBytes : target.vector_bytes;
  Transposer(f, element_bytes, row_bytes / element_bytes)
      .emit(std::max(row_bytes / element_bytes, kSmallestSquare), target.vector_bytes / row_bytes);
  f.CreateRetVoid();
}

}  // namespace symfuse::codegen::cpu
