#include "extension/pg/buffers.h"

#include "extension/pg/guard.h"

extern "C" {
#include <storage/buf_internals.h>
}

namespace varve::pg {
namespace {

#if PG_VERSION_NUM >= 180000

void evict(Buffer buffer) {
  bool flushed = false;
  EvictUnpinnedBuffer(buffer, &flushed);
}

#elif PG_VERSION_NUM >= 170000

void evict(Buffer buffer) { EvictUnpinnedBuffer(buffer); }

#else

#if PG_VERSION_NUM >= 160000
Locator locator_in(const BufferTag& tag) { return BufTagGetRelFileLocator(&tag); }
void clear(BufferTag& tag) { ClearBufferTag(&tag); }
#else
Locator locator_in(const BufferTag& tag) { return tag.rnode; }
void clear(BufferTag& tag) { tag = {{}, InvalidForkNumber, InvalidBlockNumber}; }
#endif

bool is_idle(uint32 state) { return (state & BM_VALID) != 0 && BUF_STATE_GET_REFCOUNT(state) == 0; }

// Gives up if anybody else takes an interest in the buffer meanwhile.
void evict(Buffer buffer) {
  BufferDesc* header = GetBufferDescriptor(buffer - 1);
  uint32 state = LockBufHdr(header);
  BufferTag tag = header->tag;
  UnlockBufHdr(header, state);
  if (!is_idle(state)) return;

  if ((state & BM_DIRTY) != 0) {
    if (!ReadRecentBuffer(locator_in(tag), tag.forkNum, tag.blockNum, buffer)) return;
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    FlushOneBuffer(buffer);
    UnlockReleaseBuffer(buffer);
  }

  const uint32 hash = BufTableHashCode(&tag);
  LWLock* mapping = BufMappingPartitionLock(hash);
  LWLockAcquire(mapping, LW_EXCLUSIVE);
  state = LockBufHdr(header);
  const bool droppable =
      is_idle(state) && (state & BM_DIRTY) == 0 && std::memcmp(&header->tag, &tag, sizeof tag) == 0;
  if (droppable) {
    clear(header->tag);
    state &= ~(BUF_FLAG_MASK | BUF_USAGECOUNT_MASK);
  }
  UnlockBufHdr(header, state);
  if (droppable) BufTableDelete(&tag, hash);
  LWLockRelease(mapping);
  if (droppable) StrategyFreeBuffer(header);
}

#endif

}  // namespace

bool has_dirty_buffers() {
  for (int id = 0; id < NBuffers; ++id) {
    if ((pg_atomic_read_u32(&GetBufferDescriptor(id)->state) & BM_DIRTY) != 0) return true;
  }
  return false;
}

void excuse_logged_pages_from_checkpoint() {
  constexpr uint32 kBoth = BM_CHECKPOINT_NEEDED | BM_PERMANENT;
  for (int id = 0; id < NBuffers; ++id) {
    BufferDesc* header = GetBufferDescriptor(id);
    if ((pg_atomic_read_u32(&header->state) & kBoth) != kBoth) continue;
    uint32 state = LockBufHdr(header);
    const ForkNumber fork = header->tag.forkNum;
    if ((state & kBoth) == kBoth && (fork == MAIN_FORKNUM || fork == VISIBILITYMAP_FORKNUM))
      state &= ~BM_CHECKPOINT_NEEDED;
    UnlockBufHdr(header, state);
  }
}

void evict_shared_buffers() {
  call([] {
    for (Buffer buffer = 1; buffer <= NBuffers; ++buffer) {
      CHECK_FOR_INTERRUPTS();
      evict(buffer);
    }
  });
}

}  // namespace varve::pg
