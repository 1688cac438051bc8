// The operations that read pages, and relations' sizes.
#include "proto/convert.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

constexpr int kRelationsPerMessage = 4096;

// A primary reports its reads about this often.
constexpr std::chrono::milliseconds kReportInterval{120};

// A token may be revoked, and reaches less than a layer holds. Under a disk_limit, a layer that is
// read unseen would be evicted as unused.
bool may_know_layers(const Target& branch) {
  const remote::Mirror* mirror = branch.tenant().mirror();
  return !branch.caller().has_token() && !branch.caller().is_forwarded() &&
         (mirror == nullptr || mirror->tier().evictor.limit_bytes() == 0);
}

// Returns whether the primary may go on with short-circuit reads.
bool take_report(const Target& branch, const v1::GetPageRequest& request) {
  tenant::ServerStats& stats = branch.tenant().server_stats();
  stats.cache_hits += request.cache_hits();
  stats.cache_misses += request.cache_misses();
  if (!may_know_layers(branch)) return false;
  stats.short_circuit_reads += request.short_circuit_reads();
  io::Share& share = *branch.tenant().share();
  if (request.short_circuit_reads() > 0) {
    share.note_unscheduled_work();
    io::Background::note_foreground(kReportInterval);
  }
  return share.has_device_to_itself();
}

// Only an image layer's extents go out as they are, since a delta's may hold records, which tell of
// other pages too.
v1::GetPageResponse complete_pages(const Target& branch, branch::PageBatch& batch,
                                   bool takes_stored) {
  v1::GetPageResponse response;
  store::Lookup& lookup = batch.lookup();
  lookup.finish_plans();
  std::vector<char*> pages(batch.size());
  for (size_t i = 0; i < pages.size(); ++i) {
    std::string& page = *response.add_pages();
    const auto stored = takes_stored ? lookup.last_location(i) : std::nullopt;
    if (stored && stored->layer->bounds().kind == store::LayerKind::kImage) {
      page.reserve(sizeof(ExtentName) + stored->extent.size);
      append(page, store::extent_name(stored->key, stored->layer->bounds().lsns));
    } else {
      page.resize(kPageSize);
      pages[i] = page.data();
    }
    if (takes_stored) response.add_are_stored(pages[i] == nullptr);
    response.add_layers_read(lookup.cost(i).layers);
  }
  branch->reader().complete(batch, pages);
  for (int i = 0; i < response.pages_size(); ++i) {
    if (pages[i] == nullptr) response.mutable_pages(i)->append(lookup.last_extent(i));
  }
  branch.tenant().note_read(*branch, batch);
  return response;
}

v1::GetPageResponse read_pages(const Target& branch, const v1::GetPageRequest& request) {
  v1::GetPageResponse response;
  if (request.pages_size() > proto::kMaxPagesPerRequest) {
    throw Error(Code::kInvalid, "a request may name {} pages, not {}", proto::kMaxPagesPerRequest,
                request.pages_size());
  }
  std::vector<PageKey> keys;
  for (const v1::PageId& id : request.pages()) keys.push_back(proto::get_page(id));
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
        branch::PageBatch batch = branch->reader().plan(keys, at, past_end, timer);
        response = complete_pages(branch, batch, request.layer_version() == kLayerVersion);
      });
  response.set_lsn(lsn.value);
  response.set_head_lsn(branch->head().value);
  if (!keys.empty()) return response;
  if (branch.epoch() != Epoch{}) response.set_may_short_circuit(take_report(branch, request));
  response.set_at_quota(branch.tenant().quota().is_reached());
  response.set_replica_xmin(branch->replicas().least_xmin());
  response.set_awaits_first_upload(branch->awaits_first_upload());
  if (const auto from = branch->unuploaded_from()) response.set_uploaded_lsn(from->value);
  return response;
}

v1::LocatePagesResponse describe_locations(const branch::PageBatch& batch) {
  v1::LocatePagesResponse response;
  std::map<std::tuple<const store::Layer*, store::ObjectId, Lsn>, uint32_t> indexes;
  for (size_t i = 0; i < batch.size(); ++i) {
    const auto found = batch.lookup().last_location(i);
    if (!found) continue;
    const auto& [layer, key, extent, least] = *found;
    const auto [known, is_new] = indexes.try_emplace({layer, key.object, least}, indexes.size());
    if (is_new) {
      v1::LocatePagesResponse::Layer& added = *response.add_layers();
      added.set_path(layer->path());
      added.set_object_high(key.object.high);
      added.set_object_low(key.object.low);
      added.set_first_lsn(layer->bounds().lsns.first.value);
      added.set_last_lsn(layer->bounds().lsns.last.value);
      added.set_least_lsn(least.value);
    }
    response.add_blocks(key.block);
    response.add_layer_indexes(known->second);
    response.add_offsets(extent.offset);
    response.add_sizes(extent.size);
  }
  return response;
}

}  // namespace

v1::LocatePagesResponse locate_pages(const Caller& caller, const v1::LocatePagesRequest& request) {
  const Target branch(caller, request.branch());
  const PageKey first = proto::get_page(request.first());
  const uint32_t most = std::min(proto::kMaxPagesToLocate, UINT32_MAX - first.block);
  if (request.count() > most)
    throw Error(Code::kInvalid, "a request may name {} pages, not {}", most, request.count());
  v1::LocatePagesResponse response;
  if (!may_know_layers(branch) || request.layer_version() != kLayerVersion) return response;

  std::vector<PageKey> keys(request.count(), first);
  for (uint32_t i = 0; i < keys.size(); ++i) keys[i].block += i;
  branch->read_at(Lsn{request.lsn()}, true, caller.cancelled(), [&](Lsn at) {
    branch.check_epoch();
    branch::PageBatch batch = branch->reader().plan(keys, at, branch::PastEnd::kZeros);
    batch.lookup().finish_plans();
    response = describe_locations(batch);
  });
  const io::LocalDisk& disk = caller.parts().disk;
  response.set_alignment(disk.uses_direct_io() ? disk.alignment() : 0);
  return response;
}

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
    if (response.relations_size() == kRelationsPerMessage) {
      send(response);
      response.Clear();
    }
    v1::RelationSize& relation = *response.add_relations();
    proto::set_fork(*relation.mutable_file(), file);
    relation.set_blocks(blocks);
  }
  send(response);
}

}  // namespace varve::control
