#include "extension/client/sidecar.h"

#include "extension/client/stream.h"
#include "extension/client/transports.h"
#include "proto/convert.h"

namespace varve::client {
namespace {

// The sidecar may need its bucket to open the branch.
bool delays_a_start(Code code) { return is_absence(code) || code == Code::kTimedOut; }

// A commit has no way to fail, so it also waits out a full disk, or a sidecar that was started in
// the wrong directory or with the wrong settings.
bool may_pass(Code code) {
  return delays_a_start(code) || code == Code::kRefused || code == Code::kUnauthenticated ||
         code == Code::kDenied || code == Code::kExhausted || code == Code::kNotFound ||
         code == Code::kDamaged || code == Code::kInternal;
}

template <typename Response>
std::optional<Lsn> uploaded_in(const Response& response) {
  return response.has_uploaded_lsn() ? std::optional(Lsn{response.uploaded_lsn()}) : std::nullopt;
}

template <typename Response>
Response expect(Stream& stream, WaitPolicy& policy) {
  Response response;
  stream.expect(response, policy);
  return response;
}

void send_wal(WalLink& link, const WalSource& source, Lsn lsn, bool wants_answer,
              WaitPolicy& policy) {
  static_assert(channel::kRingBytes % proto::kChunkBytes == 0);
  for (bool is_last = false; !is_last;) {
    // A segment is a whole number of chunks.
    const Lsn end = std::min(source.to, (lsn + 1).round_up(proto::kChunkBytes));
    is_last = end == source.to;
    link.send({source.next_sequence(), lsn, static_cast<uint32_t>(end - lsn),
               is_last && source.flush, is_last && wants_answer},
              source.read, policy);
    lsn = end;
  }
}

}  // namespace

template <typename Branch>
void Sidecar::name_branch(Branch& message) const {
  proto::set_branch(message, target_.ref, target_.epoch, target_.branch_id);
  message.set_token(target_.token);
  if (target_.take_overs) message.set_take_overs(*target_.take_overs);
}

template <typename Attempt>
auto Sidecar::retry(WaitPolicy& policy, bool (*worth_retrying)(Code), Attempt attempt) {
  return policy.retry(worth_retrying, [&] {
    follow_move();
    return attempt();
  });
}

template <typename Attempt>
auto Sidecar::retry_read(WaitPolicy& policy, bool (*worth_retrying)(Code), Attempt attempt) {
  try {
    return retry(policy, worth_retrying, attempt);
  } catch (const Error& error) {
    if (error.code() != Code::kOutOfRange || !mover_.send_wal_again) throw;
  }
  mover_.send_wal_again();
  return retry(policy, worth_retrying, attempt);
}

void Sidecar::follow_move() {
  auto socket = mover_.new_socket ? mover_.new_socket() : std::nullopt;
  if (!socket) return;
  target_.socket = std::move(*socket);
  page_stream_.reset();
  replica_stream_.reset();
  wal_link_.reset();
}

Sidecar::Sidecar(Target target, Mover mover)
    : target_(std::move(target)), mover_(std::move(mover)) {}
Sidecar::~Sidecar() = default;

std::unique_ptr<Stream> Sidecar::open(std::string_view method) const {
  return std::make_unique<Stream>(target_.socket, method);
}

EpochStart Sidecar::begin_epoch(const ClaimFile& claim, const std::string& server_id,
                                uint32_t pg_minor, WaitPolicy& policy) {
  v1::BeginEpochRequest request;
  request.set_pg_minor(pg_minor);
  proto::set_branch(*request.mutable_branch(), target_.ref);
  request.set_token(claim.token);
  request.set_next_token(claim.next_token);
  request.set_server_id(server_id);
  request.set_last_epoch(static_cast<uint64_t>(claim.epoch));
  request.set_last_branch_id(claim.branch_id);
  const auto response = retry(policy, delays_a_start, [&] {
    const auto stream = open("BeginEpoch");
    stream->send(request, policy, true);
    return expect<v1::BeginEpochResponse>(*stream, policy);
  });
  return {{target_.socket, target_.ref, Epoch{response.epoch()}, response.branch_id(),
           claim.next_token},
          Lsn{response.last_record_lsn()},
          Lsn{response.head_lsn()},
          response.system_identifier(),
          uploaded_in(response),
          response.take_overs()};
}

Progress Sidecar::get_pages(const PageRequest& wanted, WaitPolicy& policy) {
  v1::GetPageRequest request;
  request.set_lsn(wanted.lsn.value);
  request.set_or_later(wanted.or_later);
  request.set_zeros_past_end(wanted.zeros_past_end);
  request.set_ahead(wanted.is_ahead);
  request.set_cache_hits(wanted.cache_hits);
  request.set_cache_misses(wanted.cache_misses);
  request.set_short_circuit_reads(wanted.short_circuit_reads);
  for (const PageKey& key : wanted.keys) proto::set_page(*request.add_pages(), key);

  const auto response = retry_read(policy, is_absence, [&] {
    auto stream = std::move(page_stream_);
    if (!stream) {
      stream = open("GetPage");
      name_branch(*request.mutable_branch());
    }
    stream->send(request, policy);
    auto answer = expect<v1::GetPageResponse>(*stream, policy);
    page_stream_ = std::move(stream);
    return answer;
  });

  ensure(response.pages_size() == std::ssize(wanted.pages), "the sidecar sends every page");
  for (int i = 0; i < response.pages_size(); ++i) {
    ensure(response.pages(i).size() == kPageSize, "the sidecar sends whole pages");
    response.pages(i).copy(wanted.pages[i], kPageSize);
  }
  return {Lsn{response.lsn()},         Lsn{response.head_lsn()},
          uploaded_in(response),       response.awaits_first_upload(),
          response.at_quota(),         response.replica_xmin(),
          response.may_short_circuit()};
}

Locations Sidecar::locate_pages(const PageKey& first, uint32_t count, Lsn least,
                                WaitPolicy& policy) {
  v1::LocatePagesRequest request;
  name_branch(*request.mutable_branch());
  request.set_lsn(least.value);
  proto::set_page(*request.mutable_first(), first);
  request.set_count(count);
  request.set_layer_version(kLayerVersion);
  const auto stream = open("LocatePages");
  stream->send(request, policy, true);
  const auto response = expect<v1::LocatePagesResponse>(*stream, policy);

  Locations found{.alignment = response.alignment()};
  for (const auto& each : response.layers()) {
    found.layers.push_back(
        {each.path(),
         {each.object_high(), each.object_low(), 0, Lsn{each.first_lsn()}, Lsn{each.last_lsn()}},
         Lsn{each.least_lsn()}});
  }
  const int size = response.blocks_size();
  ensure(response.layer_indexes_size() == size && response.offsets_size() == size &&
             response.sizes_size() == size,
         "each page that is located has a whole location");
  for (int i = 0; i < size; ++i) {
    found.pages.push_back(
        {response.blocks(i), response.layer_indexes(i), response.offsets(i), response.sizes(i)});
  }
  return found;
}

std::unique_ptr<Link> Sidecar::open_link(bool shared_memory, bool exact, WaitPolicy& policy) const {
  v1::Branch branch;
  name_branch(branch);
  if (auto channel =
          shared_memory ? open_page_channel(target_.socket, branch, exact, policy) : nullptr) {
    return channel;
  }
  return open_page_stream(target_.socket, branch, exact);
}

std::vector<ForkSize> Sidecar::list_relations(Lsn lsn, WaitPolicy& policy,
                                              const std::function<void()>& meanwhile) {
  v1::ListRelationsRequest request;
  name_branch(*request.mutable_branch());
  request.set_lsn(lsn.value);
  return retry_read(policy, delays_a_start, [&] {
    const auto stream = open("ListRelations");
    stream->send(request, policy, true);
    meanwhile();
    std::vector<ForkSize> sizes;
    for (v1::ListRelationsResponse response; stream->receive(response, policy);) {
      for (const auto& each : response.relations()) {
        sizes.push_back({proto::get_fork(each.file()), each.blocks()});
      }
    }
    return sizes;
  });
}

Lsn Sidecar::append_wal(const WalSource& source, WaitPolicy& policy) {
  // After a failure the tries go by gRPC, which says what is wrong.
  int tries = 0;
  const auto send_from = [&](Lsn lsn) {
    const bool is_fallback =
        source.ring != nullptr && (tries++ > 0 || (!streams_wal() && lsn < source.ring_from));
    auto link = std::move(wal_link_);
    if (link && link->shares_ring() && (is_fallback || source.ring == nullptr)) link.reset();
    if (!link) {
      v1::Branch branch;
      name_branch(branch);
      if (source.ring != nullptr && !is_fallback)
        link = open_wal_channel(target_.socket, branch, *source.ring, policy);
      if (!link) link = open_wal_stream(target_.socket, branch);
    }
    send_wal(*link, source, lsn, true, policy);
    const channel::Appended answer = link->receive(policy);
    if (!is_fallback) wal_link_ = std::move(link);
    return answer;
  };
  for (Lsn from = source.from;; tries = 0) {
    const auto [head, resend] = retry(policy, may_pass, [&] { return send_from(from); });
    if (resend == 0) return head;
    from = std::min(from, head.round_down(kWalPageSize));
  }
}

bool Sidecar::streams_wal() const { return wal_link_ && !wal_link_->shares_ring(); }

bool Sidecar::announce_wal(const WalSource& source, WaitPolicy& policy) {
  if (!wal_link_ || !wal_link_->shares_ring() || source.from < source.ring_from) return false;
  try {
    auto link = std::move(wal_link_);
    send_wal(*link, source, source.from, false, policy);
    wal_link_ = std::move(link);
    return true;
  } catch (const Error& error) {
    if (!is_absence(error.code())) throw;
    return false;
  }
}

void Sidecar::read_wal(Lsn from, const std::function<void(Lsn, std::string_view)>& sink,
                       WaitPolicy& policy) {
  v1::ReadWalRequest request;
  name_branch(*request.mutable_branch());
  request.set_from_lsn(from.value);
  retry(policy, delays_a_start, [&] {
    const auto stream = open("ReadWal");
    stream->send(request, policy, true);
    for (v1::WalChunk chunk; stream->receive(chunk, policy);) {
      sink(Lsn{chunk.lsn()}, chunk.data());
      request.set_from_lsn(chunk.lsn() + chunk.data().size());
    }
  });
}

void Sidecar::put_skeleton(const std::function<SkeletonEnd(const SkeletonCopier::Sink&)>& copy,
                           WaitPolicy& policy) {
  const auto stream = open("PutSkeleton");
  v1::PutSkeletonRequest request;
  name_branch(*request.mutable_branch());
  size_t size = 0;
  const auto [end, wanted] = copy([&](const SkeletonPiece& piece) {
    size += proto::add_piece(request, piece);
    if (size < proto::kChunkBytes) return;
    stream->send(request, policy);
    request.Clear();
    size = 0;
  });
  request.set_end_lsn(end.value);
  request.set_wanted_lsn(wanted.value_or(Lsn{}).value);
  stream->send(request, policy, true);
  expect<v1::PutSkeletonResponse>(*stream, policy);
}

void Sidecar::create_branch(const std::string& name, const Point& point, WaitPolicy& policy) {
  v1::CreateBranchRequest request;
  name_branch(*request.mutable_from());
  proto::set_point(*request.mutable_point(), point);
  request.set_name(name);
  const auto stream = open("CreateBranch");
  stream->send(request, policy, true);
  expect<v1::BranchInfo>(*stream, policy);
}

void Sidecar::require_new_tenant(WaitPolicy& policy) {
  const auto all = retry(policy, is_absence, [&] {
    const auto stream = open("ListTenants");
    stream->send(v1::ListTenantsRequest(), policy, true);
    return expect<v1::ListTenantsResponse>(*stream, policy);
  });
  if (std::ranges::count(all.tenants(), target_.ref.tenant, &v1::TenantInfo::name) == 0) return;
  throw Error(Code::kExists, "tenant \"{}\" already exists", target_.ref.tenant);
}

void Sidecar::release(const std::string& token, bool discard, WaitPolicy& policy) {
  v1::ReleaseRequest request;
  request.set_tenant(target_.ref.tenant);
  request.set_branch(target_.ref.branch);
  request.set_token(token);
  request.set_discard(discard);
  retry(policy, is_absence, [&] {
    const auto stream = open("Release");
    stream->send(request, policy, true);
    expect<v1::Done>(*stream, policy);
  });
}

Lsn Sidecar::replicate(Lsn from, Lsn replayed, uint64_t xmin, std::string& wal,
                       WaitPolicy& policy) {
  v1::ReplicateRequest request;
  request.set_from_lsn(from.value);
  request.set_replayed_lsn(replayed.value);
  request.set_xmin(xmin);
  auto stream = std::move(replica_stream_);
  if (!stream) {
    stream = open("Replicate");
    name_branch(*request.mutable_branch());
  }
  stream->send(request, policy);
  auto response = expect<v1::ReplicateResponse>(*stream, policy);
  replica_stream_ = std::move(stream);
  wal = std::move(*response.mutable_data());
  return {response.head_lsn()};
}

}  // namespace varve::client
