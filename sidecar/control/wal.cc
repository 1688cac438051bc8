// The operations that take WAL in and give it out.
#include <deque>

#include "proto/convert.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

// A read from the disk starts at a file's beginning, so a replica's makes the most of it.
constexpr uint64_t kReplicaReadBytes = 16 << 20;
constexpr std::chrono::milliseconds kReplicaWait{40};

// Sends the WAL in chunks, and stops at the first end of a record after `enough_bytes`.
void send_wal(const Target& branch, Lsn from, Lsn to, uint64_t enough_bytes,
              const Sink<v1::WalChunk>& send) {
  v1::WalChunk chunk;
  chunk.set_lsn(from.value);
  std::string& data = *chunk.mutable_data();
  branch->read_wal(from, to, [&](const wal::Span& span) {
    branch.caller().require_unrevoked();
    // A span ends in zeros that are not stored, after a switch of segments.
    for (uint64_t done = 0, size = span.end - span.start; done < size;) {
      const size_t count = std::min<uint64_t>(size - done, proto::kChunkBytes - data.size());
      const auto stored =
          std::string_view(span.bytes).substr(std::min(done, span.bytes.size()), count);
      data.append(stored).append(count - stored.size(), '\0');
      done += count;
      if (data.size() < proto::kChunkBytes) continue;
      send(chunk);
      chunk.set_lsn(chunk.lsn() + data.size());
      data.clear();
    }
    return span.end - from < enough_bytes;
  });
  if (!data.empty()) send(chunk);
}

}  // namespace

// A message that is ignored for a gap needs no answer, since those after it have that gap too.
std::optional<channel::Appended> accept_wal(const Target& branch, const channel::Append& request,
                                            std::string_view pages) {
  // A stop finishes the logs and uploads them, and no commit must be acknowledged after that.
  const auto require_running = [&] {
    if (branch.caller().parts().stopping.stop_requested())
      throw Error(Code::kUnavailable, "the sidecar is stopping");
  };
  branch.caller().require_unrevoked();
  require_running();
  const auto began = std::chrono::steady_clock::now();
  const Lsn head = branch->head();
  const bool is_taken = branch->acceptor().append(
      {branch.epoch(), request.sequence, request.lsn, pages, request.flush != 0},
      branch.caller().cancelled());
  require_running();
  tenant::ServerStats& stats = branch.tenant().server_stats();
  stats.wal_bytes += branch->head() - head;
  if (request.flush != 0)
    stats.commit_us.add((std::chrono::steady_clock::now() - began) / std::chrono::microseconds(1));
  if (request.flush == 0 && request.acknowledge == 0) return std::nullopt;
  return channel::Appended{branch->head(), is_taken ? 0U : 1U};
}

void append_wal(const Caller& caller, const Source<v1::AppendWalRequest>& receive,
                const Sink<v1::AppendWalResponse>& send) {
  v1::AppendWalRequest request;
  if (!receive(request)) return;
  const Target branch(caller, request.branch());
  do {
    const auto answer = accept_wal(
        branch, {request.sequence(), Lsn{request.lsn()}, 0, request.flush(), request.acknowledge()},
        request.data());
    if (!answer) continue;
    v1::AppendWalResponse response;
    response.set_head_lsn(answer->head.value);
    response.set_resend(answer->resend != 0);
    send(response);
  } while (receive(request));
}

void read_wal(const Caller& caller, const v1::ReadWalRequest& request,
              const Sink<v1::WalChunk>& send) {
  const Target branch(caller, request.branch());
  const Lsn from = std::max(Lsn{request.from_lsn()}, branch->wal_start());
  send_wal(branch, from, branch->head(), UINT64_MAX, send);
}

void replicate(const Caller& caller, const Source<v1::ReplicateRequest>& receive,
               const Sink<v1::ReplicateResponse>& send) {
  v1::ReplicateRequest request;
  if (!receive(request)) return;
  const v1::Branch named = request.branch();
  const Target branch(caller, named);
  const auto feedback = branch->replicas().add(Lsn{request.replayed_lsn()});
  // A guest must not make a followed or attached server's tables grow.
  const bool may_hold_back = caller.is_admin() || branch->acceptor().writer() == WRITER_COMPUTE;
  const auto tail = branch->log().keep_tail();
  std::deque<v1::WalChunk> ready;
  do {
    const Target still_named(caller, named);
    feedback->replayed = Lsn{request.replayed_lsn()};
    if (may_hold_back) feedback->xmin = request.xmin();
    if (const Lsn from{request.from_lsn()}; ready.empty() || ready.front().lsn() != from.value) {
      if (from < branch->wal_start())
        throw branch->outside_window(fmt::format("LSN {}", from), true);
      ready.clear();
      // Only ingested WAL, so that a replica's reads never wait.
      send_wal(branch, from, branch->ingester().wait_beyond(from, kReplicaWait), kReplicaReadBytes,
               [&](const v1::WalChunk& chunk) { ready.push_back(chunk); });
    }
    v1::ReplicateResponse response;
    if (!ready.empty()) {
      response.mutable_data()->swap(*ready.front().mutable_data());
      ready.pop_front();
    }
    response.set_head_lsn(branch->head().value);
    send(response);
  } while (receive(request));
}

}  // namespace varve::control
