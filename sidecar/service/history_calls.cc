// The calls that search a branch's history.
#include "proto/convert.h"
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"
#include "sidecar/tenant/commits.h"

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

}  // namespace varve::service
