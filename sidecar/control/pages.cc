// The operations that read pages, and relations' sizes.
#include "proto/convert.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

constexpr int kRelationsPerMessage = 4096;

v1::GetPageResponse read_pages(const Target& branch, const v1::GetPageRequest& request) {
  v1::GetPageResponse response;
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
      request.zeros_past_end() ? branch::PastEnd::kZeros : branch::PastEnd::kError;
  branch.check_epoch();
  const io::Background urgency(request.ahead() ? io::Urgency::kAhead : io::Urgency::kNow);
  branch::ReadTimer timer;
  const Lsn lsn = branch->read_at(
      Lsn{request.lsn()}, request.or_later(), branch.caller().cancelled(), [&](Lsn at) {
        // Again now that the LSN is chosen, so that a superseded primary never sees its successor's
        // pages.
        branch.check_epoch();
        if (keys.empty()) return;
        timer.end(branch::ReadTimer::kQueue);
        const auto batch = branch->reader().read(keys, at, past_end, pages, timer);
        branch.tenant().note_read(*branch, batch);
        response.clear_layers_read();
        for (size_t i = 0; i < keys.size(); ++i)
          response.add_layers_read(batch.lookup().cost(i).layers);
      });
  response.set_lsn(lsn.value);
  response.set_head_lsn(branch->head().value);
  if (!keys.empty()) return response;
  if (branch.epoch() != Epoch{}) {
    branch.tenant().server_stats().cache_hits += request.cache_hits();
    branch.tenant().server_stats().cache_misses += request.cache_misses();
  }
  response.set_at_quota(branch.tenant().quota().is_reached());
  response.set_replica_xmin(branch->replicas().least_xmin());
  response.set_awaits_first_upload(branch->awaits_first_upload());
  if (const auto from = branch->unuploaded_from()) response.set_uploaded_lsn(from->value);
  return response;
}

}  // namespace

void get_page(const Caller& caller, const Source<v1::GetPageRequest>& receive,
              const Sink<v1::GetPageResponse>& send) {
  v1::GetPageRequest request;
  if (!receive(request)) return;
  const Target branch(caller, request.branch());
  do {
    send(read_pages(branch, request));
  } while (receive(request));
}

void list_relations(const Caller& caller, const v1::ListRelationsRequest& request,
                    const Sink<v1::ListRelationsResponse>& send) {
  const Target branch(caller, request.branch());
  std::vector<ForkSize> sizes;
  branch->read_at(Lsn{request.lsn()}, false, caller.cancelled(),
                  [&](Lsn at) { sizes = branch->reader().sizes(at); });
  v1::ListRelationsResponse response;
  for (const auto& [file, blocks] : sizes) {
    if (response.relations_size() == kRelationsPerMessage) send(std::exchange(response, {}));
    v1::RelationSize& relation = *response.add_relations();
    proto::set_fork(*relation.mutable_file(), file);
    relation.set_blocks(blocks);
  }
  send(response);
}

}  // namespace varve::control
