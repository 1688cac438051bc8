// The calls that take WAL in and give it out.
#include "proto/convert.h"
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {
namespace {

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

}  // namespace varve::service
