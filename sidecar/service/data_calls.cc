// The calls that move pages, WAL and skeletons.
#include "common/data_directory.h"
#include "proto/convert.h"
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {
namespace {

constexpr int kRelationsPerMessage = 4096;

// Returns how many layers each page came from.
std::vector<uint32_t> read_timed(const Target& branch, tenant::PageBatch batch,
                                 std::span<char* const> pages, tenant::ReadTimer& timer) {
  timer.end(tenant::ReadTimer::kPlan);
  const auto waited = io::Turn::waited_on_this_thread();
  batch.reads().run(branch->store().disk());
  timer.end(tenant::ReadTimer::kDisk, io::Turn::waited_on_this_thread() - waited);
  const std::vector<redo::Job> jobs = batch.begin_pages(pages);
  branch.tenant().redo().run(jobs);
  timer.end(tenant::ReadTimer::kRedo);
  branch.tenant().note_read(*branch, timer, batch, jobs);
  return batch.layers_read();
}

void read_pages(const Target& branch, const v1::GetPageRequest& request,
                const ingest::Cancelled& is_cancelled, v1::GetPageResponse& response) {
  if (request.pages_size() > proto::kMaxPagesPerRequest) {
    throw Error(Code::kInvalid, "a request may name {} pages, not {}", proto::kMaxPagesPerRequest,
                request.pages_size());
  }
  std::vector<PageKey> keys;
  std::vector<char*> pages;
  for (const v1::PageId& id : request.pages()) {
    keys.push_back(proto::get_page(id));
    std::string& page = *response.add_pages();
    page.resize(kPageSize);
    pages.push_back(page.data());
  }
  const auto past_end =
      request.zeros_past_end() ? tenant::PastEnd::kZeros : tenant::PastEnd::kError;
  branch.check_epoch();
  const io::Background urgency(request.ahead() ? io::Urgency::kAhead : io::Urgency::kNow);
  tenant::ReadTimer timer;
  const Lsn lsn =
      branch->read_at(Lsn{request.lsn()}, request.or_later(), is_cancelled, [&](Lsn at) {
        // Again now that the LSN is chosen, so that a superseded primary never sees its successor's
        // pages.
        branch.check_epoch();
        if (keys.empty()) return;
        timer.end(tenant::ReadTimer::kQueue);
        const auto layers =
            read_timed(branch, branch->reader().plan(keys, at, past_end), pages, timer);
        response.mutable_layers_read()->Assign(layers.begin(), layers.end());
      });
  response.set_lsn(lsn.value);
  response.set_head_lsn(branch->head().value);
  if (!keys.empty()) return;
  response.set_at_quota(branch.tenant().quota().is_reached());
  response.set_awaits_first_upload(branch->awaits_first_upload());
  if (const auto from = branch->unuploaded_from()) response.set_uploaded_lsn(from->value);
}

// Recovery must have room for whatever the servers after the skeleton's have logged.
size_t add_control_file(v1::SkeletonPieces& message, const SkeletonPiece& piece, uint32_t pg_major,
                        const wal::Limits& limits) {
  wal::Parameters parameters = wal::ControlFile::parse(piece.data, pg_major).parameters;
  parameters.limits.raise_to(limits);
  const std::string bytes = wal::with_parameters(std::string(piece.data), pg_major, parameters);
  return proto::add_piece(message, {.path = piece.path, .hash = hash_chunk(bytes), .data = bytes});
}

// Regroups contiguous WAL into messages of one size.
class WalSender {
 public:
  WalSender(grpc::ServerWriter<v1::WalChunk>* writer, Lsn from) : writer_(writer) {
    chunk_.set_lsn(from.value);
  }

  void add(const wal::Span& span) {
    add(span.bytes);
    for (uint64_t zeros = span.end - span.start - span.bytes.size(); zeros > 0;) {
      const std::string some(std::min<uint64_t>(zeros, proto::kChunkBytes), '\0');
      add(some);
      zeros -= some.size();
    }
  }

  void flush() {
    if (chunk_.data().empty()) return;
    send(writer_, chunk_);
    chunk_.set_lsn(chunk_.lsn() + chunk_.data().size());
    chunk_.clear_data();
  }

 private:
  void add(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, proto::kChunkBytes - chunk_.data().size());
      chunk_.mutable_data()->append(part);
      bytes.remove_prefix(part.size());
      if (chunk_.data().size() == proto::kChunkBytes) flush();
    }
  }

  grpc::ServerWriter<v1::WalChunk>* writer_;
  v1::WalChunk chunk_;
};

// Only ingested WAL, so that a replica's reads never wait.
class WalFeed {
 public:
  explicit WalFeed(tenant::Branch& branch) : branch_(branch) {}

  std::string next(Lsn from) {
    if (from != next_ || taken_ == bytes_.size()) fill(from);
    std::string chunk = bytes_.substr(taken_, proto::kChunkBytes);
    taken_ += chunk.size();
    next_ = from + chunk.size();
    return chunk;
  }

 private:
  // A read from the disk starts at a file's beginning, so make the most of it.
  static constexpr uint64_t kFillBytes = 16 << 20;
  static constexpr std::chrono::milliseconds kPatience{40};

  void fill(Lsn from) {
    if (from < branch_.wal_start()) throw branch_.outside_window(fmt::format("LSN {}", from), true);
    bytes_.clear();
    taken_ = 0;
    branch_.read_wal(from, branch_.ingester().wait_beyond(from, kPatience),
                     [&](const wal::Span& span) {
                       bytes_.append(span.bytes);
                       bytes_.resize(span.end - from);
                       return bytes_.size() < kFillBytes;
                     });
  }

  tenant::Branch& branch_;
  std::string bytes_;
  size_t taken_ = 0;
  Lsn next_;
};

}  // namespace

grpc::Status Service::GetPage(Context* context,
                              Stream<v1::GetPageResponse, v1::GetPageRequest>* stream) {
  return answer(context, [&](const Caller& caller) {
    v1::GetPageRequest request;
    if (!stream->Read(&request)) return;
    const Target branch(caller, request.branch());
    do {
      v1::GetPageResponse response;
      read_pages(branch, request, cancelled(context), response);
      send(stream, response);
    } while (stream->Read(&request));
  });
}

grpc::Status Service::ListRelations(Context* context, const v1::ListRelationsRequest* request,
                                    grpc::ServerWriter<v1::ListRelationsResponse>* writer) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    std::vector<ForkSize> sizes;
    branch->read_at(Lsn{request->lsn()}, false, cancelled(context),
                    [&](Lsn at) { sizes = branch->reader().sizes(at); });
    v1::ListRelationsResponse response;
    for (const auto& [file, blocks] : sizes) {
      if (response.relations_size() == kRelationsPerMessage)
        send(writer, std::exchange(response, {}));
      v1::RelationSize& relation = *response.add_relations();
      proto::set_fork(*relation.mutable_file(), file);
      relation.set_blocks(blocks);
    }
    send(writer, response);
  });
}

grpc::Status Service::AppendWal(Context* context,
                                Stream<v1::AppendWalResponse, v1::AppendWalRequest>* stream) {
  return answer(context, [&](const Caller& caller) {
    v1::AppendWalRequest request;
    if (!stream->Read(&request)) return;
    const Target branch(caller, request.branch());
    bool complete = true;
    do {
      caller.require_unrevoked();
      complete &= branch->primary().append(
          {branch.epoch(), request.sequence(), Lsn{request.lsn()}, request.data(), request.flush()},
          cancelled(context));
      if (!request.flush() && !request.acknowledge()) continue;
      v1::AppendWalResponse response;
      response.set_head_lsn(branch->head().value);
      response.set_resend(!std::exchange(complete, true));
      send(stream, response);
    } while (stream->Read(&request));
  });
}

grpc::Status Service::ReadWal(Context* context, const v1::ReadWalRequest* request,
                              grpc::ServerWriter<v1::WalChunk>* writer) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    const Lsn from = std::max(Lsn{request->from_lsn()}, branch->wal_start());
    WalSender sender(writer, from);
    branch->read_wal(from, branch->head(), [&](const wal::Span& span) {
      caller.require_unrevoked();
      sender.add(span);
      return true;
    });
    sender.flush();
  });
}

grpc::Status Service::Replicate(Context* context,
                                Stream<v1::ReplicateResponse, v1::ReplicateRequest>* stream) {
  return answer(context, [&](const Caller& caller) {
    v1::ReplicateRequest request;
    if (!stream->Read(&request)) return;
    const v1::Branch named = request.branch();
    const Target branch(caller, named);
    const auto position = branch->replicas().add(Lsn{request.replayed_lsn()});
    const auto tail = branch->log().keep_tail();
    WalFeed feed(*branch);
    do {
      const Target still_named(caller, named);
      *position = Lsn{request.replayed_lsn()};
      v1::ReplicateResponse response;
      response.set_data(feed.next(Lsn{request.from_lsn()}));
      response.set_head_lsn(branch->head().value);
      send(stream, response);
    } while (stream->Read(&request));
  });
}

grpc::Status Service::PutSkeleton(Context* context,
                                  grpc::ServerReader<v1::PutSkeletonRequest>* reader,
                                  v1::PutSkeletonResponse*) {
  return answer(context, [&](const Caller& caller) {
    v1::PutSkeletonRequest request;
    if (!reader->Read(&request)) throw Error(Code::kInvalid, "the upload is empty");
    const Target branch(caller, request.branch());
    branch->primary().check(branch.epoch());
    tenant::Skeletons::Upload upload(branch->skeletons());
    for (;;) {
      branch.check_epoch();
      branch.tenant().quota().require_room(upload.size_bytes());
      for (const auto& piece : request.pieces()) upload.add(proto::get_piece(piece));
      if (request.end_lsn() != 0) break;
      if (!reader->Read(&request)) throw Error(Code::kCancelled, "the upload has no end");
    }
    const Lsn end{request.end_lsn()};
    if (end > branch->head()) {
      throw Error(Code::kOutOfRange, "the skeleton ends at {}, after the durable WAL", end);
    }
    branch.check_epoch();
    branch.tenant().quota().note_written(upload.size_bytes());
    upload.commit(end, Lsn{request.wanted_lsn()});
  });
}

grpc::Status Service::GetSkeleton(Context* context, const v1::GetSkeletonRequest* request,
                                  grpc::ServerWriter<v1::SkeletonPieces>* writer) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    const auto [owner, index, inherited] = branch->newest_skeleton();
    v1::SkeletonPieces message;
    message.set_inherited(inherited);
    message.set_branch_id(branch->id());
    message.set_take_overs(branch.tenant().take_overs());
    const wal::Limits limits = branch->parameters_at(Lsn{}, cancelled(context)).limits;
    size_t size = 0;
    owner->skeletons().read(index, [&](const SkeletonPiece& piece) {
      size += piece.path == kControlFile
                  ? add_control_file(message, piece, branch->cluster().pg_major, limits)
                  : proto::add_piece(message, piece);
      if (size < proto::kChunkBytes) return;
      send(writer, message);
      message.clear_pieces();
      size = 0;
    });
    send(writer, message);
  });
}

}  // namespace varve::service
