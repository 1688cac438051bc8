// Between varve's own types and the contract's messages. These are templates because the extension
// compiles the contract for protobuf's lite runtime, and the sidecar for the full one.
#pragma once

#include <string>

#include "common/branch_ref.h"
#include "common/error.h"
#include "common/lsn.h"
#include "common/page.h"
#include "common/point.h"
#include "common/skeleton_copier.h"

namespace varve::proto {

inline constexpr int kMaxPagesPerRequest = 256;
inline constexpr uint32_t kMaxPagesToLocate = 1024;
// Streams of WAL, pages and skeletons are cut into messages of about this size.
inline constexpr size_t kChunkBytes = 512 << 10;

template <typename Branch>
void set_branch(Branch& message, const BranchRef& ref, Epoch epoch = {},
                const std::string& id = "") {
  message.set_tenant(ref.tenant);
  message.set_branch(ref.branch);
  message.set_epoch(static_cast<uint64_t>(epoch));
  message.set_id(id);
}

template <typename Message>
void set_point(Message& message, const Point& point) {
  if (const auto* lsn = std::get_if<Lsn>(&point)) message.set_lsn(lsn->value);
  if (const auto* time = std::get_if<Time>(&point)) message.set_time_us(to_us(*time));
  if (const auto* named = std::get_if<RestorePointName>(&point))
    message.set_restore_point(named->name);
  if (const auto* before = std::get_if<BeforeXid>(&point)) message.set_xid(before->xid);
}

template <typename Message>
Point get_point(const Message& message) {
  if (message.has_lsn()) return Lsn{message.lsn()};
  if (message.has_time_us()) return time_from_us(message.time_us());
  if (message.has_restore_point()) return RestorePointName{message.restore_point()};
  if (message.has_xid()) return BeforeXid{message.xid()};
  return HeadPoint{};
}

template <typename RelationFork>
void set_fork(RelationFork& message, const ForkId& file) {
  message.set_tablespace(file.relation.database.tablespace);
  message.set_database(file.relation.database.oid);
  message.set_relation(file.relation.number);
  message.set_fork(static_cast<decltype(message.fork())>(file.fork));
}

template <typename RelationFork>
ForkId get_fork(const RelationFork& message) {
  const auto fork = static_cast<Fork>(message.fork());
  if (!has_history(fork)) {
    throw Error(Code::kInvalid, "fork {} has no history", static_cast<int>(fork));
  }
  return {{{message.tablespace(), message.database()}, message.relation()}, fork};
}

template <typename PageId>
void set_page(PageId& message, const PageKey& page) {
  set_fork(*message.mutable_file(), page.file);
  message.set_block(page.block);
}

template <typename PageId>
PageKey get_page(const PageId& message) {
  if (message.block() == UINT32_MAX) {
    throw Error(Code::kInvalid, "{} is not a block number", message.block());
  }
  return {get_fork(message.file()), message.block()};
}

// Adds the piece to a message's `pieces`, and returns about how much that grew it.
template <typename Message>
size_t add_piece(Message& message, const SkeletonPiece& piece) {
  auto& added = *message.add_pieces();
  added.set_path(std::string(piece.path));
  added.set_directory(piece.directory);
  added.set_hash(std::string(piece.hash));
  added.set_data(std::string(piece.data));
  return added.ByteSizeLong();
}

template <typename Piece>
SkeletonPiece get_piece(const Piece& message) {
  return {message.path(), message.directory(), message.hash(), message.data()};
}

}  // namespace varve::proto
