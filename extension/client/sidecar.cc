#include "extension/client/sidecar.h"

#include <thread>

#include "extension/client/channel_link.h"
#include "extension/client/stream_link.h"
#include "proto/convert.h"

namespace varve::client {
namespace {

bool is_absence(Code code) { return code == Code::kUnavailable; }

// A commit has no way to fail, so it also waits out a full disk, or a sidecar that was started in
// the wrong directory.
bool may_pass(Code code) {
  return is_absence(code) || code == Code::kExhausted || code == Code::kNotFound ||
         code == Code::kDamaged || code == Code::kInternal;
}

template <typename Attempt>
auto retry(Patience& patience, bool (*worth_retrying)(Code), Attempt attempt) {
  // The first failure may be just a stream that outlived the last sidecar.
  for (bool first = true;; first = false) {
    try {
      return attempt();
    } catch (const Error& error) {
      if (!worth_retrying(error.code())) throw;
      if (first) continue;
      patience.still_waiting(error.what());
    }
    std::this_thread::sleep_for(Patience::kInterval);
  }
}

template <typename Response>
Response expect(Stream& stream, Patience& patience) {
  Response response;
  if (!stream.receive(response, patience)) {
    throw Error(Code::kUnavailable, "the sidecar ended the call");
  }
  return response;
}

}  // namespace

Sidecar::Sidecar(fs::path socket, BranchRef ref)
    : socket_(std::move(socket)), ref_(std::move(ref)) {}

Sidecar::~Sidecar() = default;

std::unique_ptr<Stream> Sidecar::open(std::string_view method) const {
  return std::make_unique<Stream>(socket_, method);
}

EpochStart Sidecar::begin_epoch(const ClaimFile& claim, const std::string& server_id,
                                Patience& patience) {
  v1::BeginEpochRequest request;
  proto::set_branch(*request.mutable_branch(), ref_);
  request.set_token(claim.token);
  request.set_next_token(claim.next_token);
  request.set_server_id(server_id);
  const auto response = retry(patience, is_absence, [&] {
    const auto stream = open("BeginEpoch");
    stream->send(request, patience, true);
    return expect<v1::BeginEpochResponse>(*stream, patience);
  });
  epoch_ = Epoch{response.epoch()};
  branch_id_ = response.branch_id();
  return {epoch_, Lsn{response.last_record_lsn()}, Lsn{response.head_lsn()},
          response.system_identifier()};
}

Progress Sidecar::get_pages(const PageRequest& wanted, Patience& patience) {
  v1::GetPageRequest request;
  request.set_lsn(wanted.lsn.value);
  request.set_or_later(wanted.or_later);
  request.set_zeros_past_end(wanted.zeros_past_end);
  for (const PageKey& key : wanted.keys) proto::set_page(*request.add_pages(), key);

  const auto response = retry(patience, is_absence, [&] {
    auto stream = std::move(page_stream_);
    if (!stream) {
      stream = open("GetPage");
      proto::set_branch(*request.mutable_branch(), ref_, epoch_, branch_id_);
    }
    stream->send(request, patience);
    auto answer = expect<v1::GetPageResponse>(*stream, patience);
    page_stream_ = std::move(stream);
    return answer;
  });

  ensure(response.pages_size() == std::ssize(wanted.pages), "the sidecar sends every page");
  for (int i = 0; i < response.pages_size(); ++i) {
    ensure(response.pages(i).size() == kPageSize, "the sidecar sends whole pages");
    response.pages(i).copy(wanted.pages[i], kPageSize);
  }
  return {Lsn{response.lsn()}, Lsn{response.head_lsn()}};
}

std::unique_ptr<Link> Sidecar::open_link(bool shared_memory, Patience& patience) const {
  v1::Branch branch;
  proto::set_branch(branch, ref_, epoch_, branch_id_);
  if (auto channel = shared_memory ? ChannelLink::open(socket_, branch, patience) : nullptr) {
    return channel;
  }
  return std::make_unique<StreamLink>(socket_, branch);
}

std::vector<ForkSize> Sidecar::list_relations(Lsn lsn, Patience& patience) {
  v1::ListRelationsRequest request;
  proto::set_branch(*request.mutable_branch(), ref_, epoch_, branch_id_);
  request.set_lsn(lsn.value);
  return retry(patience, is_absence, [&] {
    const auto stream = open("ListRelations");
    stream->send(request, patience, true);
    std::vector<ForkSize> sizes;
    for (v1::ListRelationsResponse response; stream->receive(response, patience);) {
      for (const auto& each : response.relations()) {
        sizes.push_back({proto::get_fork(each.file()), each.blocks()});
      }
    }
    return sizes;
  });
}

Lsn Sidecar::append_wal(const WalSource& source, Patience& patience) {
  const auto send_from = [&](Lsn lsn) {
    v1::AppendWalRequest request;
    auto stream = std::move(wal_stream_);
    if (!stream) {
      stream = open("AppendWal");
      proto::set_branch(*request.mutable_branch(), ref_, epoch_, branch_id_);
    }
    for (bool is_last = false; !is_last;) {
      // A segment is a whole number of chunks.
      const Lsn end = std::min(source.to, (lsn + 1).round_up(proto::kChunkBytes));
      request.set_sequence(source.next_sequence());
      request.set_lsn(lsn.value);
      request.mutable_data()->resize(end - lsn);
      source.read(lsn, *request.mutable_data());
      is_last = end == source.to;
      request.set_flush(is_last && source.flush);
      request.set_acknowledge(is_last);
      stream->send(request, patience);
      lsn = end;
    }
    auto response = expect<v1::AppendWalResponse>(*stream, patience);
    wal_stream_ = std::move(stream);
    return response;
  };

  for (Lsn from = source.from;;) {
    const auto response = retry(patience, may_pass, [&] { return send_from(from); });
    const Lsn head{response.head_lsn()};
    if (!response.resend()) return head;
    from = std::min(from, head.round_down(kWalPageSize));
  }
}

void Sidecar::read_wal(Lsn from, const std::function<void(Lsn, std::string_view)>& sink,
                       Patience& patience) {
  v1::ReadWalRequest request;
  proto::set_branch(*request.mutable_branch(), ref_, epoch_, branch_id_);
  request.set_from_lsn(from.value);
  retry(patience, is_absence, [&] {
    const auto stream = open("ReadWal");
    stream->send(request, patience, true);
    for (v1::WalChunk chunk; stream->receive(chunk, patience);) {
      sink(Lsn{chunk.lsn()}, chunk.data());
      request.set_from_lsn(chunk.lsn() + chunk.data().size());
    }
  });
}

void Sidecar::put_skeleton(const std::function<SkeletonEnd(const SkeletonCopier::Sink&)>& copy,
                           Patience& patience) {
  const auto stream = open("PutSkeleton");
  v1::PutSkeletonRequest request;
  proto::set_branch(*request.mutable_branch(), ref_, epoch_, branch_id_);
  size_t size = 0;
  const auto [end, wanted] = copy([&](const SkeletonPiece& piece) {
    size += proto::add_piece(request, piece);
    if (size < proto::kChunkBytes) return;
    stream->send(request, patience);
    request.Clear();
    size = 0;
  });
  request.set_end_lsn(end.value);
  request.set_wanted_lsn(wanted.value_or(Lsn{}).value);
  stream->send(request, patience, true);
  expect<v1::PutSkeletonResponse>(*stream, patience);
}

void Sidecar::create_branch(const std::string& name, const Point& point, Patience& patience) {
  v1::CreateBranchRequest request;
  proto::set_branch(*request.mutable_from(), ref_, epoch_, branch_id_);
  proto::set_point(*request.mutable_point(), point);
  request.set_name(name);
  const auto stream = open("CreateBranch");
  stream->send(request, patience, true);
  expect<v1::BranchInfo>(*stream, patience);
}

}  // namespace varve::client
