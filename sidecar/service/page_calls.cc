// The calls that read pages, and relations' sizes.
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
                const Cancelled& is_cancelled, v1::GetPageResponse& response) {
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

}  // namespace varve::service
