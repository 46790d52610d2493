// Attention in one launch. A block takes a tile of queries, and walks the keys a tile at a time: it multiplies them
// into scores in registers, turns those into weights in shared memory, and multiplies these by the values.
#include "base/algorithm.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"
#include "codegen/gpu/tile_products.h"
#include "loop/queries.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using runtime::gpu::kKeyTile;
using std::string;

class AttentionWriter {
 public:
  AttentionWriter(BodyWriter& writer, const Group& group, const Attention& attention, const Variant& variant)
      : w_(writer),
        group_(group),
        graph_(group.hint),
        attention_(attention),
        dtype_(graph_[attention.scores.front().node].dtype),
        type_(register_type(dtype_)),
        rows_(variant.steps),
        columns_(group.column_tile / kTileThreads) {}

  void run() {
    declare_tile(w_, dtype_, "row_tile", rows_);
    declare_tile(w_, dtype_, "column_tile", std::max(kKeys, columns_));
    declare_tile(w_, dtype_, "weights", rows_, kKeyTile);
    open_tile();
    find_seen_keys();
    for (const Attention::Pass& pass : attention_.passes) walk_keys(pass);
    store_results();
  }

 private:
  static constexpr int kKeys = kKeyTile / kTileThreads;  // of a thread

  static string total_of(NodeId id) { return format("totals{}[r]", id); }
  bool is_running_peak(NodeId id) const { return attention_.online && attention_.online->peak == id; }
  string identity_of(NodeId total) const {
    return literal(reduction_identity(loop::combiner_of(graph_[total].as<loop::Reduce>()->kind), dtype_), dtype_);
  }
  void each_row(const std::function<void()>& body) { w_.repeat("r", rows_, body); }

  /// Binds the batch axes, and keeps the axes of a thread's rows in arrays. Rows past the end repeat the first of all.
  void open_tile() {
    place_threads(w_);
    w_.line("const long rows = {}, columns = {};", w_.count(group_.rows), w_.count(group_.columns));
    w_.line("const long down = (rows + {0} - 1) / {0}, across = larger((columns + {1} - 1) / {1}, 1);",
            kTileThreads * rows_, group_.column_tile);
    w_.line("const long band = quotient(BLOCK, across), batch = quotient(band, down);");
    w_.line("const long first_row = (band - batch * down) * {}, first_column = (BLOCK - band * across) * {};",
            kTileThreads * rows_, group_.column_tile);
    w_.bind(group_.batch, "batch", tile_);
    row_ = tile_;
    for (const AxisId axis : group_.rows) {
      w_.line("long axis{}[{}];", axis, rows_);
      row_.axes[axis] = format("axis{}[r]", axis);
    }
    each_row([&] {
      const Scope slot = w_.slot(group_.rows, format("first_row + y * {} + r", rows_), 1, tile_);
      for (const AxisId axis : group_.rows) w_.line("{} = {};", row_.axes.at(axis), slot.axes.at(axis));
    });
  }

  /// From `first_seen` up to `end_seen` lie all keys that a row of this block sees.
  void find_seen_keys() {
    w_.line("const long keys = {};", w_.count({attention_.keys}, tile_));
    if (!attention_.online || attention_.online->bounds.empty())
      return w_.line("const long first_seen = 0, end_seen = keys;");
    const int rows = kTileThreads * rows_;
    w_.line("SHARED long firsts[{0}], ends[{0}];", rows);
    w_.only_if(format("THREAD < {}", rows), [&] {
      Scope row = w_.slot(group_.rows, "first_row + THREAD", 1, tile_);
      w_.line("long first = 0, end = {} ? keys : 0;", row.guard);
      for (const schedule::KeyBound& bound : attention_.online->bounds) {
        const string shift = w_.let("long", w_.index(bound.shift, row));
        const string key =
            format("smaller(larger({0}, -{1}), keys - {1}) + {1}", w_.value(bound.limit.node, row)[0], shift);
        w_.line(bound.is_end ? "end = smaller(end, {});" : "first = larger(first, {});", key);
      }
      w_.line("firsts[THREAD] = first < end ? first : keys;");
      w_.line("ends[THREAD] = first < end ? end : 0;");
    });
    w_.line("BARRIER;");
    w_.line("long first_seen = keys, end_seen = 0;");
    w_.block(format("for (int k = 0; k < {}; ++k)", rows), [&] {
      w_.line("first_seen = smaller(first_seen, firsts[k]);");
      w_.line("end_seen = larger(end_seen, ends[k]);");
    });
  }

  void walk_keys(const Attention::Pass& pass) {
    for (const NodeId id : pass.totals) {
      w_.line("{} totals{}[{}];", type_, id, rows_);
      each_row([&] { w_.line("{} = {};", total_of(id), identity_of(id)); });
    }
    for (const auto& product : pass.products) start_sums(w_, product.node, dtype_, rows_, columns_);
    const auto totals = filtered(pass.totals, [&](NodeId id) { return !is_running_peak(id); });
    w_.block(format("for (long first_key = first_seen; first_key < end_seen; first_key += {})", kKeyTile), [&] {
      for (const auto& [id, queries, keys] : attention_.scores) {
        start_sums(w_, id, dtype_, rows_, kKeys);
        multiply_tiles(w_, graph_, id, {"row_tile", group_.rows, "first_row", rows_, queries},
                       {"column_tile", {attention_.keys}, "first_key", kKeys, keys}, tile_);
      }
      if (attention_.online) raise_peak(*attention_.online);
      // The totals go with the first product, whose weights have most in common with their terms.
      for (int k = 0; k < std::max(count_of(pass.products), 1); ++k) {
        const Attention::Product* product = pass.products.empty() ? nullptr : &pass.products[k];
        each_score([&](Scope& score) {
          if (k == 0) w_.accumulate(totals, mapped(totals, [](NodeId id) { return Value{total_of(id)}; }), score);
          if (product == nullptr) return;
          const string weight = w_.value(product->of_rows, score)[0];
          w_.line("weights[x * {} + c][y * {} + r] = {} ? {} : 0;", kKeys, rows_, score.guard, weight);
        });
        if (product != nullptr) weigh_values(*product);
      }
    });
    for (const NodeId id : totals) {
      share_totals(id);
      each_row([&] {
        w_.line("{} = {};", total_of(id), identity_of(id));
        fold_shared_totals(id);
      });
      row_.values[id] = {total_of(id)};
    }
  }

  /// The threads of a row pass each other their totals in the tile of queries, while no product uses that.
  string shared_total(const char* thread) const { return format("row_tile[{}][y * {} + r]", thread, rows_); }
  void share_totals(NodeId id) {
    w_.line("BARRIER;");
    each_row([&] { w_.line("{} = {};", shared_total("x"), total_of(id)); });
    w_.line("BARRIER;");
  }
  void fold_shared_totals(NodeId id) {
    w_.repeat("k", kTileThreads, [&] {
      const string other = w_.let(type_, shared_total("k"));
      w_.line("{} = {};", total_of(id), w_.combine(id, total_of(id), other));
    });
  }

  /// For each of a thread's scores. The scope's guard says whether its key is one to be seen.
  void each_score(const std::function<void(Scope&)>& body) {
    each_row([&] {
      w_.repeat("c", kKeys, [&] {
        Scope score = w_.slot({attention_.keys}, format("first_key + x * {} + c", kKeys), 1, row_, false, "end_seen");
        for (const auto& product : attention_.scores) score.values[product.node] = {sum_of(product.node)};
        score.values.insert(kept_scores_.begin(), kept_scores_.end());
        body(score);
      });
    });
  }

  /// Takes this tile's scores into each row's largest, and makes the sums so far relative to that.
  void raise_peak(const Attention::Online& online) {
    const NodeId scores = graph_[online.peak].inputs[0].node;
    const string peak = total_of(online.peak);
    w_.line("{0} scores[{1}][{2}], old_peaks[{1}];", type_, rows_, kKeys);
    each_row([&] { w_.line("old_peaks[r] = {};", peak); });
    each_score([&](Scope& score) {
      w_.line("scores[r][c] = {};", w_.value(scores, score)[0]);
      w_.accumulate({online.peak}, {{peak}}, score);
    });
    kept_scores_[scores] = {"scores[r][c]"};
    row_.values[online.peak] = {peak};
    share_totals(online.peak);
    each_row([&] {
      fold_shared_totals(online.peak);
      Scope row = row_;
      const string shrink = w_.let(type_, format("exp(old_peaks[r] - {})", w_.value(online.shift, row)[0]));
      for (const NodeId id : online.shrinking) {
        if (graph_[id].is<loop::Reduce>()) {
          w_.line("{} *= {};", total_of(id), shrink);
        } else {
          w_.repeat("c", columns_, [&] { w_.line("{} *= {};", sum_of(id), shrink); });
        }
      }
    });
  }

  void weigh_values(const Attention::Product& product) {
    const string end = w_.let("long", format("columns > 0 ? smaller(first_key + {}, end_seen) : 0", kKeyTile));
    multiply_tiles(w_, graph_, product.node, {.array = "weights", .each = rows_},
                   {"column_tile", group_.columns, "first_column", columns_, product.of_columns}, tile_,
                   DepthRange{"first_key", end});
  }

  void store_results() {
    const auto store = [&](Scope scope, bool has_columns) {
      for (const auto& [axes, stores] : w_.stores_by_loop()) {
        const Axes others = filtered(axes, [&](AxisId axis) { return !contains(group_.columns, axis); });
        if ((others.size() + group_.columns.size() == axes.size()) != has_columns) continue;
        w_.loop(others, w_.inputs_of(stores), nullptr, scope, [&, &stores = stores](Scope& inside) {
          for (const NodeId id : stores) w_.store(id, inside);
        });
      }
    };
    each_row([&] {
      w_.only_if(format("first_row + y * {} + r < rows", rows_), [&] {
        w_.only_if("first_column == 0 && x == 0", [&] { store(row_, false); });
        w_.repeat("c", columns_, [&] {
          w_.line("const long column = first_column + x * {} + c;", columns_);
          w_.only_if("column < columns", [&] {
            Scope element = row_;
            w_.bind(group_.columns, "column", element);
            for (const Attention::Pass& pass : attention_.passes) {
              for (const auto& product : pass.products) element.values[product.node] = {sum_of(product.node)};
            }
            store(element, true);
          });
        });
      });
    });
  }

  BodyWriter& w_;
  const Group& group_;
  const loop::Graph& graph_;
  const Attention& attention_;
  const DType dtype_;
  const string type_;
  const int rows_;  // of a thread, as are the columns
  const int columns_;
  Scope tile_;
  Scope row_;  // inside `each_row`, with the totals that are known
  std::map<NodeId, Value> kept_scores_;
};

}  // namespace

void write_attention(BodyWriter& writer, const Group& group, const Variant& variant) {
  AttentionWriter(writer, group, group.attention.value(), variant).run();
}

}  // namespace symfuse::codegen::gpu
