// The calls that search a branch's history, show how it is stored, and keep it small.
#include "proto/convert.h"
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"
#include "sidecar/tenant/commits.h"
#include "sidecar/tenant/maintenance.h"
#include "sidecar/tenant/verification.h"

namespace varve::service {
namespace {

constexpr int kItemsPerMessage = 256;

void set_commit(v1::Commit& message, const tenant::Commit& commit) {
  message.set_time_us(to_us(commit.time));
  message.set_lsn(commit.lsn.value);
  message.set_xid(commit.xid);
  message.set_database(commit.database);
  message.set_partial(commit.partial);
  for (const tenant::TableChange& change : commit.tables) {
    v1::TableChange& table = *message.add_tables();
    table.set_schema(change.schema);
    table.set_name(change.name);
    table.set_inserted(change.inserted);
    table.set_updated(change.updated);
    table.set_deleted(change.deleted);
    table.set_truncated(change.truncated);
    table.set_dropped(change.dropped);
    table.set_rewritten(change.rewritten);
  }
}

void set_row(v1::RowChange::Row& message, const tenant::RowPlace& place) {
  message.set_relation(place.relation);
  message.set_block(place.row.block);
  message.set_offset(place.row.offset);
}

std::string key_text(const store::Key& key) {
  const auto [high, low] = key.object;
  return fmt::format("{:08X}/{:08X}/{:08X}/{:X}/{:08X}", high >> 32, high & UINT32_MAX, low >> 32,
                     low & UINT32_MAX, key.block);
}

v1::LayerInfo describe(const store::Layer& layer) {
  constexpr std::array kKinds{"flushed", "delta", "image"};
  const store::LayerBounds& bounds = layer.bounds();
  v1::LayerInfo info;
  info.set_name(layer.name());
  info.set_kind(kKinds.at(static_cast<size_t>(bounds.kind)));
  info.set_first_key(key_text(bounds.first_key));
  info.set_last_key(key_text(bounds.last_key));
  info.set_first_lsn(bounds.lsns.first.value);
  info.set_last_lsn(bounds.lsns.last.value);
  info.set_keys(layer.keys());
  info.set_bytes(layer.size_bytes());
  return info;
}

}  // namespace

grpc::Status Service::ResolvePoint(Context* context, const v1::ResolvePointRequest* request,
                                   v1::ResolvePointResponse* response) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    response->set_lsn(tenant::History(*branch, cancelled(context))
                          .resolve(proto::get_point(request->point()))
                          .end.value);
  });
}

grpc::Status Service::ListCommits(Context* context, const v1::ListCommitsRequest* request,
                                  grpc::ServerWriter<v1::ListCommitsResponse>* writer) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    const tenant::History history(*branch, cancelled(context));
    Point point = proto::get_point(request->since());
    // "Since an hour ago" is no mistake on a branch that is younger than that.
    if (const auto* time = std::get_if<Time>(&point);
        !request->has_since() || (time != nullptr && *time < branch->horizon().time)) {
      point = history.horizon();
    }
    v1::ListCommitsResponse response;
    uint64_t count = 0;
    tenant::list_commits(history, history.resolve(point).end, [&](const tenant::Commit& commit) {
      if (response.commits_size() == kItemsPerMessage) send(writer, std::exchange(response, {}));
      set_commit(*response.add_commits(), commit);
      return ++count != request->limit();
    });
    send(writer, response);
  });
}

grpc::Status Service::ListRowChanges(Context* context, const v1::ListRowChangesRequest* request,
                                     grpc::ServerWriter<v1::ListRowChangesResponse>* writer) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    v1::ListRowChangesResponse response;
    tenant::list_row_changes(tenant::History(*branch, cancelled(context)), request->xid(),
                             {request->relations().begin(), request->relations().end()},
                             [&](tenant::RowPlace before, std::optional<tenant::RowPlace> after) {
                               if (response.changes_size() == kItemsPerMessage)
                                 send(writer, std::exchange(response, {}));
                               v1::RowChange& change = *response.add_changes();
                               set_row(*change.mutable_before(), before);
                               if (after) set_row(*change.mutable_after(), *after);
                             });
    send(writer, response);
  });
}

grpc::Status Service::ListLayers(Context* context, const v1::ListLayersRequest* request,
                                 grpc::ServerWriter<v1::LayerInfo>* writer) {
  return answer(context, [&](const Caller& caller) {
    store::Layers layers = Target(caller, request->branch())->store().layers();
    std::ranges::sort(layers, {}, [](const auto& layer) {
      return std::tuple(layer->bounds().lsns.last, layer->bounds().kind, layer->bounds().first_key);
    });
    for (const auto& layer : layers) send(writer, describe(*layer));
  });
}

grpc::Status Service::Compact(Context* context, const v1::CompactRequest* request, v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    const Target branch(caller, request->branch());
    if (request->flush_only()) return branch->ingester().flush_now(cancelled(context));
    tenant::compact_fully(branch.tenant(), *branch, cancelled(context));
  });
}

grpc::Status Service::CollectGarbage(Context* context, const v1::CollectGarbageRequest* request,
                                     v1::Done* response) {
  return answer(context, [&](const Caller& caller) {
    const auto tenant = caller.whole_tenant(request->tenant());
    // WAL stays until the bucket has it, and objects until a root that drops them is there.
    const auto sync = [&](bool sweep) {
      try {
        if (tenant->mirror() != nullptr) parts_.custody.sync(*tenant, sweep, cancelled(context));
      } catch (const Error& error) {
        if (error.code() == Code::kSuperseded) throw;
        response->set_warning(fmt::format("Nothing was freed in the bucket: {}", error.what()));
      }
    };
    sync(false);
    tenant::collect_garbage(*tenant, true, stopping_.get_token());
    tenant->tidy();
    if (response->warning().empty()) sync(true);
  });
}

grpc::Status Service::Verify(Context* context, const v1::VerifyRequest* request,
                             v1::VerifyResponse* response) {
  return answer(context, [&](const Caller& caller) {
    const auto tenant = caller.whole_tenant(request->tenant());
    const tenant::Verdict verdict =
        tenant::verify(*tenant, !request->dry_run(), cancelled(context));
    response->set_files(verdict.files);
    response->set_pages(verdict.pages);
    for (const tenant::Finding& each : verdict.findings) {
      v1::VerifyResponse::Finding& finding = *response->add_findings();
      finding.set_problem(each.problem);
      finding.mutable_branches()->Assign(each.branches.begin(), each.branches.end());
      finding.set_from_lsn(each.from.value);
      finding.set_from_us(to_us(each.from_time));
      finding.set_mended(each.is_mended);
      finding.set_remedy(each.remedy);
    }
  });
}

}  // namespace varve::service
