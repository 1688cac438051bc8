#include "sidecar/cli/past_server.h"

#include "proto/convert.h"
#include "sidecar/cli/commands.h"

namespace varve::cli {

PastServer::PastServer(const Client& client, const BranchRef& ref, const Point& point)
    : hold_(client.stub().HoldTemporaryBranch(&context_)) {
  v1::CreateBranchRequest request;
  proto::set_branch(*request.mutable_from(), ref);
  proto::set_point(*request.mutable_point(), point);
  v1::BranchInfo made;
  if (!hold_->Write(request) || !hold_->Read(&made)) client.check(hold_->Finish());

  const BranchRef temporary{ref.tenant, made.name()};
  start(temporary, {.settings = {"default_transaction_read_only=on", "autovacuum=off", "fsync=off",
                                 "shared_buffers=32MB", "listen_addresses="}});
  server_ = require_server(temporary);
}

PastServer::~PastServer() {
  hold_->WritesDone();
  hold_->Finish();
}

}  // namespace varve::cli
