#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "base/forest.h"

/// A forest laid out for speed. Every test has become whether a key, an integer in the order of the floats, is above a
/// threshold. There are two ways through a tree, and neither has a jump that depends on the data:
/// - A *walk* follows one path. Several go on side by side, to hide their loads.
/// - A *sweep* takes all tests of a small tree in turn, for many rows at once. Each row has a byte that labels the node
///   where it is, and a byte that ranks each of its keys among the thresholds.
namespace symfuse::runtime::trees {

/// Walks or searches that go on side by side.
constexpr int kLanes = 8;
constexpr int kSweptRows = 128;
/// The thresholds that one byte tells apart, so that -128 is left as a rank that all are above.
constexpr int kCutsInPlane = 254;
constexpr int kLowestRank = -127;
constexpr int kMixedTargets = -1;

template <typename Real>
using KeyOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

/// Both zeros have one key. NaN gets the one that is given.
template <typename Real, typename Key = KeyOf<Real>>
Key key_of(Real number, std::type_identity_t<Key> if_nan = 0) {
  constexpr Key kSign = Key{1} << (sizeof(Key) * 8 - 1);
  const auto bits = std::bit_cast<Key>(number);
  const Key size = bits & ~kSign;
  const Key negation = Key{0} - bits / kSign;
  const Key key = kSign + ((size ^ negation) - negation);
  return size > std::bit_cast<Key>(std::numeric_limits<Real>::infinity()) ? if_nan : key;
}

/// What a leaf adds to a target.
struct Vote {
  double weight = 0;
  int32_t target = 0;
  bool is_last = true;  // of its leaf
};

/// One step of a sweep: the rows with the label `from` whose rank is above `rank` get the label `to`. Each byte is
/// there four times, since processors spread a word over a vector for free.
struct Move {
  uint32_t plane_offset, rank, from, to;
};

struct Tree {
  uint32_t root = 0;                      // a node
  uint32_t first_node = 0, end_node = 0;  // all the others lie between
  uint32_t first_move = 0, end_move = 0;
  uint32_t first_label = 0;
};

/// Trees of about one depth. The places past `size` have a tree that adds nothing.
struct Team {
  std::array<Tree, kLanes> trees;
  int size = 0;
  int depth = 0;
  /// The only one that its leaves add to, with one vote each; or kMixedTargets.
  int target = kMixedTargets;
  bool can_be_swept = false;
};

template <typename Real>
struct Tables {
  using Key = KeyOf<Real>;

  /// A feature, with NaN either below or above all numbers.
  struct Column {
    int64_t feature = 0;
    Key if_nan = 0;
    /// The thresholds of the swept trees as a full search tree, filled up with the greatest key. Its root is at 1, and
    /// the children of k are at 2k and 2k + 1.
    std::vector<Key> cuts;
    int first_plane = 0, plane_count = 0;
  };

  /// A walk goes on to node `next`, or to the one after it if the key is above the threshold. A leaf leads to itself.
  struct Node {
    Key threshold = std::numeric_limits<Key>::max();
    uint32_t column = 0;
    uint32_t next = 0;
    uint32_t first_vote = 0;
  };

  std::vector<Column> columns;
  std::vector<Node> nodes;
  std::vector<Vote> votes;
  std::vector<Team> teams;

  int plane_count = 0;
  std::vector<Move> moves;
  /// For the labels that leaves have: the first vote, and its weight.
  std::vector<uint32_t> label_votes;
  std::vector<double> label_weights;

  /// What a score starts from. For the least or greatest vote it is NaN.
  double no_vote = 0;
};

template <typename Real>
Tables<Real> make_tables(const Forest& forest);

}  // namespace symfuse::runtime::trees
