// The operations that take skeletons in and give them out.
#include "common/data_directory.h"
#include "common/settings.h"
#include "proto/convert.h"
#include "sidecar/branch/points.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

// Recovery must have room for whatever the servers after the skeleton's have logged.
std::string with_room(const SkeletonPiece& piece, uint32_t pg_major, const wal::Limits& limits) {
  wal::Parameters parameters = wal::ControlFile::parse(piece.data, pg_major).parameters;
  parameters.limits.raise_to(limits);
  return wal::with_parameters(std::string(piece.data), pg_major, parameters);
}

// A standby opens once it has met a whole list of the running transactions. Postgres logs none
// while one of them has over 64 subtransactions, so begin from before that, within the window.
branch::Branch::FoundSkeleton skeleton_for_replica(const Target& branch) {
  const branch::History history(*branch, branch.caller().cancelled());
  Lsn searched_from = Lsn::max();
  for (auto found = branch->newest_skeleton();;
       found = branch->newest_skeleton(Lsn{found.index.end_lsn() - 1})) {
    const Lsn redo{found.index.redo_lsn()};
    bool opens = false;
    history.scan(std::max(branch->boundary_before(redo), branch->wal_start()),
                 [&](Lsn, const wal::Record& record, const wal::DecodedRecord& decoded) {
                   opens = record.end > redo && wal::lists_all_transactions(decoded);
                   return !opens && record.end <= searched_from;
                 });
    if (opens) return found;
    if (Lsn{found.index.end_lsn()} <= history.horizon()) return branch->newest_skeleton();
    searched_from = redo;
  }
}

size_t add_text(v1::SkeletonPieces& message, std::string_view path, std::string_view text) {
  return proto::add_piece(message, {.path = path, .hash = hash_chunk(text), .data = text});
}

}  // namespace

void put_skeleton(const Caller& caller, const Source<v1::PutSkeletonRequest>& receive) {
  v1::PutSkeletonRequest request;
  if (!receive(request)) throw Error(Code::kInvalid, "the upload is empty");
  const Target branch(caller, request.branch());
  branch->acceptor().check(branch.epoch());
  branch::Skeletons::Upload upload(branch->skeletons());
  for (;;) {
    branch.check_epoch();
    branch.tenant().quota().require_room(upload.size_bytes());
    for (const auto& piece : request.pieces()) upload.add(proto::get_piece(piece));
    if (request.end_lsn() != 0) break;
    if (!receive(request)) throw Error(Code::kCancelled, "the upload has no end");
  }
  const Lsn end{request.end_lsn()};
  if (end > branch->head()) {
    throw Error(Code::kOutOfRange, "the skeleton ends at {}, after the durable WAL", end);
  }
  branch.check_epoch();
  branch.tenant().quota().note_written(upload.size_bytes());
  upload.commit(end, Lsn{request.wanted_lsn()});
}

void get_skeleton(const Caller& caller, const v1::GetSkeletonRequest& request,
                  const Sink<v1::SkeletonPieces>& send) {
  const Target branch(caller, request.branch());
  const auto [owner, index, inherited] =
      request.for_replica() ? skeleton_for_replica(branch) : branch->newest_skeleton();
  v1::SkeletonPieces message;
  message.set_inherited(inherited);
  message.set_branch_id(branch->id());
  message.set_take_overs(branch.tenant().take_overs());
  const wal::Limits limits = branch->parameters_at(Lsn{}, caller.cancelled()).limits;
  // A guest could put that file in a masked branch's skeleton, to be told the source's settings.
  const std::string settings =
      owner->guests().empty() ? branch.tenant().catalog().record().source_settings() : "";
  bool has_sent_settings = false;
  size_t size = 0;
  owner->skeletons().read(index, [&](const SkeletonPiece& piece) {
    if (piece.path == kControlFile) {
      size += add_text(message, piece.path, with_room(piece, branch->cluster().pg_major, limits));
    } else if (piece.path != kSourceSettingsFile || settings.empty()) {
      size += proto::add_piece(message, piece);
    } else if (!std::exchange(has_sent_settings, true)) {
      size += add_text(message, piece.path, settings);
    }
    if (size < proto::kChunkBytes) return;
    send(message);
    message.clear_pieces();
    size = 0;
  });
  send(message);
}

}  // namespace varve::control
