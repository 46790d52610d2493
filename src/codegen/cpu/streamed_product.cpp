// GEMMs of few rows of floats, whose second operand comes from memory in dense lines. They take a line from each of
// several distant parts at a time, since a core reads several streams up to twice as fast as one.
#include "codegen/cpu/streamed_product.h"

#include <llvm/IR/Module.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/algorithm.h"
#include "codegen/cpu/elementwise.h"
#include "codegen/cpu/function_builder.h"
#include "runtime/kernel_abi.h"

namespace symfuse::codegen::cpu {
namespace {

using llvm::Value;
using runtime::GemmTile;

constexpr int kMostStreamedRows = 4;  // more take further passes
constexpr int kMostStreams = 4;
constexpr int kLinesAhead = 4;

class StreamedProduct {
 public:
  StreamedProduct(llvm::Module& module, const Target& target)
      : f_(module, kStreamFunction, std::vector<llvm::Type*>(2, llvm::PointerType::get(module.getContext(), 0))),
        target_(target),
        lanes_(target.float_lanes()),
        vector_(llvm::FixedVectorType::get(f_.getFloatTy(), lanes_)) {}

  /// `pass` multiplies the rows in `a_rows_` and `c_rows_`, and follows so many streams.
  void emit(void (StreamedProduct::*pass)(int streams)) {
    constexpr int kSpareRegisters = 4;
    Value* rows = size(offsetof(GemmTile, rows));
    f_.for_range(f_.integer(0), rows, kMostStreamedRows, [&](Value* first) {
      Value* taken = f_.smaller(f_.CreateSub(rows, first), f_.integer(kMostStreamedRows));
      for (int count = 1; count <= kMostStreamedRows; ++count) {
        const auto rows_of = [&](Value* array, size_t stride) {
          return mapped(iota_range(0, count), [&](int row) {
            return at(array, f_.CreateMul(f_.CreateAdd(first, f_.integer(row)), size(stride)));
          });
        };
        f_.when(f_.CreateICmpEQ(taken, f_.integer(count)), [&] {
          a_rows_ = rows_of(a_, offsetof(GemmTile, a_row_stride));
          c_rows_ = rows_of(c_, offsetof(GemmTile, c_row_stride));
          (this->*pass)(std::min((target_.vector_registers - kSpareRegisters) / count, kMostStreams));
        });
      }
    });
    f_.CreateRetVoid();
  }

  /// A line is a column, and each result a dot product.
  void along_columns(int streams) {
    Value* stride = size(offsetof(GemmTile, b_panel_stride));
    Value* part = f_.CreateUDiv(f_.CreateAdd(columns_, f_.integer(streams - 1)), f_.integer(streams));
    const int rows = count_of(a_rows_);
    f_.for_range(f_.integer(0), part, 1, [&](Value* step) {
      // Past the last column, that one is taken again.
      const auto columns = mapped(iota_range(0, streams), [&](int stream) {
        return f_.smaller(line_number(step, part, stream), f_.CreateSub(columns_, f_.integer(1)));
      });
      const auto lines = mapped(columns, [&](Value* column) { return at(b_, f_.CreateMul(column, stride)); });
      const auto sums = mapped(iota_range(0, rows * streams), [&](int) { return f_.variable(zeros()); });
      for_each_vector(depth_, [&](Value* done, Value* mask) {
        // The side with fewer vectors stays in registers while the other passes by.
        std::vector<Value*> x(rows);
        std::vector<Value*> y(streams);
        for (int k = 0; k < rows * streams; ++k) {
          const int row = rows > streams ? k / streams : k % rows;
          const int stream = rows > streams ? k % streams : k / rows;
          if (x[row] == nullptr) x[row] = f_.load_lanes(vector_, at(a_rows_[row], done), mask);
          if (y[stream] == nullptr) y[stream] = fetch(at(lines[stream], done), stride, mask);
          llvm::AllocaInst* sum = sums[row * streams + stream];
          f_.CreateStore(emit_fma(f_, target_, x[row], y[stream], f_.get(sum)), sum);
        }
      });
      for (int row = 0; row < rows; ++row) {
        Value* totals = totals_of_lanes(mapped(iota_range(0, kMostStreams), [&](int stream) {
          return f_.get(sums[row * streams + std::min(stream, streams - 1)]);
        }));
        for (int stream = 0; stream < streams; ++stream)
          f_.store_lanes(f_.CreateExtractElement(totals, stream), at(c_rows_[row], columns[stream]));
      }
    });
  }

  /// A line is a step of the depth, and the sums are kept in C.
  void along_depth(int streams) {
    f_.for_range(f_.integer(0), columns_, lanes_, [&](Value* column) {
      for (Value* row : c_rows_) f_.store_lanes(zeros(), at(row, column));
    });
    Value* part = f_.CreateUDiv(depth_, f_.integer(streams));
    f_.for_range(f_.integer(0), part, 1, [&](Value* step) {
      add_lines(mapped(iota_range(0, streams), [&](int stream) { return line_number(step, part, stream); }));
    });
    f_.for_range(f_.CreateMul(part, f_.integer(streams)), depth_, 1, [&](Value* step) { add_lines({step}); });
  }

 private:
  Value* size(size_t field) { return f_.field(f_.argument(1), field, f_.getInt64Ty()); }
  Value* array(size_t field) { return f_.field(f_.argument(1), field, f_.getPtrTy()); }
  Value* at(Value* base, Value* offset) { return f_.CreateGEP(f_.getFloatTy(), base, offset); }
  Value* zeros() const { return llvm::Constant::getNullValue(vector_); }
  Value* line_number(Value* step, Value* part, int stream) {
    return f_.CreateAdd(step, f_.CreateMul(part, f_.integer(stream)));
  }

  Value* fetch(Value* address, Value* line_stride, Value* mask) {
    f_.prefetch(at(address, f_.CreateMul(line_stride, f_.integer(kLinesAhead))), 2);
    return f_.load_lanes(vector_, address, mask);
  }

  void for_each_vector(Value* length, llvm::function_ref<void(Value* start, Value* mask)> body) {
    Value* whole = f_.CreateAnd(length, f_.integer(-lanes_));
    f_.for_range(f_.integer(0), whole, lanes_, [&](Value* start) { body(start, nullptr); });
    f_.rarely(f_.CreateICmpNE(whole, length),
              [&] { body(whole, f_.first_lanes(f_.CreateSub(length, whole), lanes_)); });
  }

  void add_lines(const std::vector<Value*>& steps) {
    const auto lines = mapped(steps, [&](Value* step) { return at(b_, f_.CreateMul(step, b_depth_stride_)); });
    const auto weights = mapped(a_rows_, [&](Value* row) {
      return mapped(steps, [&](Value* step) {
        return f_.spread(f_.load_lanes(f_.getFloatTy(), at(row, f_.CreateMul(step, a_depth_stride_))), lanes_);
      });
    });
    for_each_vector(columns_, [&](Value* column, Value* mask) {
      std::vector<Value*> sums(a_rows_.size());
      for (size_t line = 0; line < lines.size(); ++line) {
        Value* y = fetch(at(lines[line], column), b_depth_stride_, mask);
        for (size_t row = 0; row < sums.size(); ++row) {
          Value* x = weights[row][line];
          sums[row] = line == 0 ? f_.CreateFMul(x, y) : emit_fma(f_, target_, x, y, sums[row]);
        }
      }
      for (size_t row = 0; row < sums.size(); ++row) {
        Value* address = at(c_rows_[row], column);
        f_.store_lanes(f_.CreateFAdd(f_.load_lanes(vector_, address), sums[row]), address);
      }
    });
  }

  /// A short vector whose lane k is the total of the lanes of sums[k]. There are a power of two of those.
  Value* totals_of_lanes(std::vector<Value*> sums) {
    const int count = count_of(sums);
    for (int distance = 1; distance < count; distance *= 2) {
      const auto own =
          mapped(iota_range(0, lanes_), [&](int lane) { return lane + ((lane & distance) != 0 ? lanes_ : 0); });
      const auto partners = mapped(own, [&](int place) { return place ^ distance; });
      for (int k = 0; k < count; k += 2 * distance) {
        sums[k] = f_.CreateFAdd(f_.CreateShuffleVector(sums[k], sums[k + distance], own),
                                f_.CreateShuffleVector(sums[k], sums[k + distance], partners));
      }
    }
    Value* totals = sums[0];
    for (int length = lanes_; length > count; length /= 2) {
      totals = f_.CreateFAdd(f_.CreateShuffleVector(totals, iota_range(0, length / 2)),
                             f_.CreateShuffleVector(totals, iota_range(length / 2, length)));
    }
    return totals;
  }

  FunctionBuilder f_;
  const Target& target_;
  int lanes_;
  llvm::Type* vector_;
  Value* a_ = array(offsetof(GemmTile, a));
  Value* b_ = array(offsetof(GemmTile, b));
  Value* c_ = array(offsetof(GemmTile, c));
  Value* columns_ = size(offsetof(GemmTile, columns));
  Value* depth_ = size(offsetof(GemmTile, depth));
  Value* a_depth_stride_ = size(offsetof(GemmTile, a_depth_stride));
  Value* b_depth_stride_ = size(offsetof(GemmTile, b_depth_stride));
  std::vector<Value*> a_rows_;
  std::vector<Value*> c_rows_;
};

}  // namespace

void emit_streamed_columns(llvm::Module& module, const Target& target) {
  StreamedProduct(module, target).emit(&StreamedProduct::along_columns);
}

void emit_streamed_depth(llvm::Module& module, const Target& target) {
  StreamedProduct(module, target).emit(&StreamedProduct::along_depth);
}

}  // namespace symfuse::codegen::cpu
