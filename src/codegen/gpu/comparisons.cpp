// The forms for running totals, and for the best elements of a row.
#include <utility>

#include "base/algorithm.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using std::string;

/// Elements are ordered by their keys and then by their positions. A block finds the two pairs of those between which
/// its share of the ranks lies, collects the elements between them, and ranks those among each other.
class SelectionWriter {
 public:
  SelectionWriter(BodyWriter& writer, const Group& group, const Ranking& ranking)
      : w_(writer), group_(group), ranking_(ranking), type_(register_type(group.hint[ranking.key].dtype)) {}

  void run() {
    static_assert(kBlock == 1 << 8, "a thread clears the count of each value of a byte");
    w_.line("SHARED uint counts[{0}], places[{0}], found[1];", kBlock);
    w_.line("SHARED {} keys[{}];", type_, kBlock);
    w_.line("const uint length = (uint){};", w_.count({ranking_.along}));
    w_.line("const long kept = smaller({0}, length), shares = (kept + {1} - 1) / {1};", w_.index(ranking_.kept, {}),
            kBlock);
    w_.line("const long batch = quotient(BLOCK, shares), first_rank = (BLOCK - batch * shares) * {};", kBlock);
    w_.line("const long end_rank = smaller(first_rank + {}, kept);", kBlock);
    w_.bind(group_.batch, "batch", row_);
    w_.line("if (THREAD == 0) found[0] = 0;");
    find_limit("low", "first_rank");
    find_limit("high", "end_rank < length ? end_rank : 0");
    w_.line("BARRIER;");
    each_element([&](const string& key) {
      const auto is_below = [&](const char* limit) {
        return format("({0} < {1}_key || ({0} == {1}_key && place < {1}_place))", key, limit);
      };
      w_.only_if(format("!{} && (end_rank == length || {})", is_below("low"), is_below("high")), [&] {
        // There are more only if the caller changes the input meanwhile.
        w_.line("const uint at = COUNT(found) % {};", kBlock);
        w_.line("keys[at] = {};", key);
        w_.line("places[at] = place;");
      });
    });
    w_.line("BARRIER;");
    w_.line("const int count = (int)smaller(found[0], end_rank - first_rank);");
    w_.line("if (THREAD >= count) return;");
    w_.line("const {} key = keys[THREAD];", type_);
    w_.line("const long place = places[THREAD];");
    w_.line("long rank = first_rank;");
    w_.line("for (int k = 0; k < count; ++k) rank += keys[k] < key || (keys[k] == key && places[k] < place);");
    w_.bind(ranking_.along, "place", row_);
    const DType dtype = group_.hint[ranking_.rank].dtype;
    row_.values[ranking_.rank] = {
        w_.let(register_type(dtype), apply({ScalarOp::Cast, DType::Int64, dtype}, std::vector<string>{"rank"}))};
    w_.store_all(row_);
  }

 private:
  void each_element(const std::function<void(const string& key)>& body) {
    w_.block(format("for (uint place = THREAD; place < length; place += {})", kBlock), [&] {
      Scope element = row_;
      w_.bind(ranking_.along, w_.let("long", "place"), element);
      body(w_.value(ranking_.key, element)[0]);
    });
  }

  /// A key and a place that so many elements lie below. It settles one byte of them after another, from the highest,
  /// by counting the values of that byte among the elements that agree so far.
  void find_limit(const string& name, const string& below) {
    const int key_bits = type_ == "ulong" ? 64 : 32;
    w_.line("{1} {0}_key = 0;", name, type_);
    w_.line("uint {0}_place = 0, {0}_rest = (uint)({1});", name, below);
    w_.block(format("for (int shift = {}; shift >= -32 && {}_rest > 0; shift -= 8)", key_bits - 8, name), [&] {
      w_.line("BARRIER;");
      w_.line("counts[THREAD] = 0;");
      w_.line("BARRIER;");
      each_element([&](const string& key) {
        w_.line("const {0} differs = shift >= 0 ? ({1} ^ {2}_key) >> shift : (place ^ {2}_place) >> (shift + 32);",
                type_, key, name);
        w_.line("if (differs < {0} && (shift >= 0 || {1} == {2}_key)) COUNT(counts + differs);", kBlock, key, name);
      });
      w_.line("BARRIER;");
      w_.line("uint digit = 0;");
      w_.line("for (; digit < {0} && counts[digit] <= {1}_rest; ++digit) {1}_rest -= counts[digit];", kBlock - 1, name);
      w_.line("if (shift >= 0) {0}_key |= ({1})digit << shift; else {0}_place |= digit << (shift + 32);", name, type_);
    });
  }

  BodyWriter& w_;
  const Group& group_;
  const Ranking& ranking_;
  const string type_;  // of the keys
  Scope row_;
};

}  // namespace

/// Each thread of a team totals one stretch of the row, and walks it again from the total of the stretches before.
void write_scan(BodyWriter& writer, const Group& group) {
  const Scan& scan = group.scan.value();
  const string type = register_type(group.hint[scan.total].dtype);
  writer.line("SHARED {} stretches[{}];", type, kBlock);
  writer.line("const int lanes = (int)team_size, teams = {} >> LOG2(lanes);", kBlock);
  place_in_teams(writer, group);
  Scope row = writer.slot(group.batch, "BLOCK * teams + team", 1, {});
  const string is_active = std::exchange(row.guard, {});
  writer.line("const long length = {} ? {} : 0, stretch = (length + lanes - 1) >> LOG2(lanes);", is_active,
              writer.count({scan.along}));
  writer.line("const long first = lane * stretch, end = smaller(first + stretch, length);");
  const auto add = [&](const string& total, const string& term) {
    writer.line("{} = {};", total, writer.combine(scan.total, total, term));
  };

  const string own = writer.start_totals({scan.total}, row)[0][0];
  writer.block("for (long place = first; place < end && lane + 1 < lanes; ++place)", [&] {
    Scope element = row;
    writer.bind(scan.over, "place", element);
    add(own, writer.value(scan.term, element)[0]);
  });
  writer.line("stretches[THREAD] = {};", own);
  writer.line("BARRIER;");
  const string total = writer.start_totals({scan.total}, row)[0][0];
  writer.block("for (int k = 0; k < lane; ++k)",
               [&] { add(total, writer.let(type, "stretches[leader + k * apart]")); });
  writer.block("for (long place = first; place < end; ++place)", [&] {
    Scope element = row;
    writer.bind(scan.over, "place", element);
    writer.bind(scan.along, "place", element);
    const string before = writer.let(type, total);
    add(total, writer.value(scan.term, element)[0]);
    writer.finish_totals({scan.total}, {{scan.is_exclusive ? before : total}}, element);
    writer.store_all(element);
  });
}

void write_selection(BodyWriter& writer, const Group& group) {
  SelectionWriter(writer, group, group.ranking.value()).run();
}

}  // namespace symfuse::codegen::gpu
