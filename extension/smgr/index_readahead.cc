#include "extension/smgr/index_readahead.h"

#include "extension/pg/guard.h"
#include "extension/pg/patch.h"
#include "extension/smgr/reader.h"

extern "C" {
#include <access/nbtree.h>
#include <access/relscan.h>
#include <access/tableam.h>
#include <utils/fmgroids.h>
#include <utils/fmgrtab.h>
}

namespace varve::smgr {
namespace {

// The window grows only with the misses, so a LIMIT wastes at most this many times what it read.
constexpr int kRowsAheadPerMiss = 2;
constexpr size_t kMostIndexScans = 8;

// It only advises, so it does no harm when it outlives its scan, or is lost.
struct IndexScanState {
  IndexScanDesc scan = nullptr;
  uint64_t last_used = 0;
  uint64_t misses_seen = 0;
  int window = 0;
  BlockNumber leaf = InvalidBlockNumber;
  ScanDirection direction = NoMovementScanDirection;
  int announced_item = 0;                      // It may lie beyond the leaf's last.
  BlockNumber next_leaf = InvalidBlockNumber;  // Once it has been asked for.
  int rows_of_next_leaf = 0;                   // Those announced.
  ItemPointerData last_of_next_leaf{};
  bool skips_entries = false;  // Then a leaf does not tell which rows will be read.
};

PGFunction make_btree_routine = nullptr;
amgettuple_function get_btree_tuple = nullptr;

IndexScanState& state_of(IndexScanDesc scan, bool is_new) {
  static std::array<IndexScanState, kMostIndexScans> states;
  static uint64_t clock = 0;
  auto* found = std::ranges::find(states, scan, &IndexScanState::scan);
  if (found == states.end())
    found = std::ranges::min_element(states, {}, &IndexScanState::last_used);
  if (is_new || found->scan != scan) *found = {.scan = scan, .misses_seen = pages_missed};
  found->last_used = ++clock;
  return *found;
}

bool reads_users_heap(IndexScanDesc scan) {
  return !scan->xs_want_itup && scan->heapRelation != nullptr &&
         RelationGetRelid(scan->heapRelation) >= FirstNormalObjectId &&
         scan->heapRelation->rd_tableam == GetHeapamTableAmRoutine();
}

// The B-tree's state is private to it, so a minor release might move it.
bool is_at_row(const BTScanPosData& leaf, const ItemPointerData& row) {
  return 0 <= leaf.firstItem && leaf.firstItem <= leaf.itemIndex &&
         leaf.itemIndex <= leaf.lastItem && leaf.lastItem < MaxTIDsPerBTreePage &&
         std::memcmp(&leaf.items[leaf.itemIndex].heapTid, &row, sizeof row) == 0;
}

// Announces the heap blocks of the next leaf's rows, up to `end`. It may have been split or deleted
// since, which makes for no worse than useless advice.
void announce_from_next_leaf(IndexScanState& state, int end) {
  IndexScanDesc scan = state.scan;
  std::array<ItemPointerData, MaxTIDsPerBTreePage> rows;
  int count = 0;
  const Buffer buffer = ReadBuffer(scan->indexRelation, state.next_leaf);
  LockBuffer(buffer, BUFFER_LOCK_SHARE);
  Page page = BufferGetPage(buffer);
  const auto* opaque = PageIsNew(page) ? nullptr : BTPageGetOpaque(page);
  if (opaque != nullptr && P_ISLEAF(opaque) && !P_IGNORE(opaque)) {
    const OffsetNumber last = PageGetMaxOffsetNumber(page);
    for (int item = P_FIRSTDATAKEY(opaque); item <= last; ++item) {
      ItemId id = PageGetItemId(page, item);
      if (scan->ignore_killed_tuples && ItemIdIsDead(id)) continue;
      auto* tuple = reinterpret_cast<IndexTuple>(PageGetItem(page, id));
      const int posted = BTreeTupleIsPosting(tuple) ? BTreeTupleGetNPosting(tuple) : 1;
      for (int i = 0; i < posted && count < std::min<int>(end, rows.size()); ++i)
        rows[count++] = BTreeTupleGetHeapTID(tuple)[i];
    }
  }
  UnlockReleaseBuffer(buffer);
  for (int& row = state.rows_of_next_leaf; row < count; state.last_of_next_leaf = rows[row++]) {
    const BlockNumber block = ItemPointerGetBlockNumber(&rows[row]);
    if (row == 0 || block != ItemPointerGetBlockNumber(&rows[row - 1]))
      PrefetchBuffer(scan->heapRelation, MAIN_FORKNUM, block);
  }
}

void enter_leaf(IndexScanState& state, const BTScanPosData& leaf, ScanDirection direction) {
  const int announced = std::exchange(state.rows_of_next_leaf, 0);
  const int last = leaf.firstItem + announced - 1;
  const bool was_foreseen = announced > 0 && state.next_leaf == leaf.currPage &&
                            last <= leaf.lastItem &&
                            ItemPointerEquals(const_cast<ItemPointer>(&leaf.items[last].heapTid),
                                              &state.last_of_next_leaf);
  state.skips_entries |= announced > 0 && !was_foreseen;
  state.announced_item = was_foreseen && ScanDirectionIsForward(direction) ? last : leaf.itemIndex;
  state.leaf = leaf.currPage;
  state.direction = direction;
  state.next_leaf = InvalidBlockNumber;
}

// Tops the window up once a quarter of it has been used, so that requests go in batches.
void read_ahead(IndexScanState& state, const BTScanPosData& leaf, ScanDirection direction) {
  IndexScanDesc scan = state.scan;
  const int step = ScanDirectionIsForward(direction) ? 1 : -1;
  const int left = step > 0 ? leaf.lastItem - leaf.itemIndex : leaf.itemIndex - leaf.firstItem;
  const bool has_next_leaf =
      step > 0 && leaf.moreRight && leaf.nextPage != P_NONE && scan->parallel_scan == nullptr;
  if (state.leaf != leaf.currPage || state.direction != direction)
    enter_leaf(state, leaf, direction);
  const int ahead = std::max((state.announced_item - leaf.itemIndex) * step, 0);
  // The next leaf is read a round after it was asked for, so that it has had time to come.
  const bool has_asked = has_next_leaf && state.next_leaf == leaf.nextPage;
  const int window = std::min(state.window, leaf.lastItem - leaf.firstItem + 1);
  const int wanted = has_asked && !state.skips_entries ? window : std::min(window, left);
  const bool asks_for_next_leaf = has_next_leaf && !has_asked && left < 2 * window;
  if (!asks_for_next_leaf && (ahead >= wanted || ahead > window * 3 / 4)) return;
  state.announced_item = leaf.itemIndex + std::max(wanted, ahead) * step;
  if (asks_for_next_leaf) state.next_leaf = leaf.nextPage;

  const auto block_of = [&](int distance) {
    return ItemPointerGetBlockNumber(&leaf.items[leaf.itemIndex + distance * step].heapTid);
  };
  prefetch_together([&] {
    pg::call([&] {
      if (asks_for_next_leaf) PrefetchBuffer(scan->indexRelation, MAIN_FORKNUM, leaf.nextPage);
      // With the row that is about to be read, or it would wait behind them.
      for (int distance = ahead > 0 ? ahead + 1 : 0; distance <= std::min(wanted, left);
           ++distance) {
        if (distance == 0 || block_of(distance) != block_of(distance - 1))
          PrefetchBuffer(scan->heapRelation, MAIN_FORKNUM, block_of(distance));
      }
      if (wanted > left) announce_from_next_leaf(state, wanted - left);
    });
  });
}

bool get_tuple_and_read_ahead(IndexScanDesc scan, ScanDirection direction) {
  const BTScanPosData& leaf = static_cast<BTScanOpaque>(scan->opaque)->currPos;
  const bool is_new = leaf.currPage == InvalidBlockNumber;
  if (!get_btree_tuple(scan, direction)) return false;
  if (leaf.firstItem == leaf.lastItem || !reads_users_heap(scan)) return true;
  IndexScanState& state = state_of(scan, is_new);
  if (std::exchange(state.misses_seen, pages_missed) == pages_missed) return true;
  state.window = std::min(state.window + kRowsAheadPerMiss, readahead_pages);
  if (is_at_row(leaf, scan->xs_heaptid)) pg::guard([&] { read_ahead(state, leaf, direction); });
  return true;
}

Datum make_routine_with_readahead(PG_FUNCTION_ARGS) {
  const Datum made = make_btree_routine(fcinfo);
  auto* routine = reinterpret_cast<IndexAmRoutine*>(DatumGetPointer(made));
  get_btree_tuple = std::exchange(routine->amgettuple, get_tuple_and_read_ahead);
  return made;
}

}  // namespace

void install_index_readahead() {
  const FmgrBuiltin& handler = fmgr_builtins[fmgr_builtin_oid_index[F_BTHANDLER]];
  make_btree_routine = handler.func;
  void* const replacement = reinterpret_cast<void*>(make_routine_with_readahead);
  pg::overwrite(reinterpret_cast<void**>(const_cast<PGFunction*>(&handler.func)),
                {&replacement, 1});
}

}  // namespace varve::smgr
