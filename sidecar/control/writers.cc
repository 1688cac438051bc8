// The operations that hand a branch from one writer to the next.
#include "proto/convert.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

// A compute's own WAL is of no use to a new sidecar that lacks the branch, or gives it to an
// earlier writer.
void await_upload(const Target& branch) {
  remote::Mirror* mirror = branch.tenant().mirror();
  if (mirror == nullptr) return;
  const tenant::Catalog catalog = branch.tenant().catalog();
  if (const auto* record = catalog.with_id(branch->id()); record != nullptr && !record->temporary())
    mirror->await_round();
}

// What was written here would be missing there.
void require_no_successor(const Target& branch) {
  const std::string successor = branch.tenant().record_of(branch->id()).successor();
  if (successor.empty()) return;
  throw Error(Code::kRefused, "{} has been upgraded to tenant {}", branch->name(), successor)
      .with_hint(fmt::format("Use that. {0}@now can still be read, and \"varve upgrade {0} "
                             "--undo\" lets it be written again.",
                             branch->name()));
}

}  // namespace

void claim(const Caller& caller, const v1::ClaimRequest& request) {
  const Target branch(caller, request.branch());
  require_no_successor(branch);
  caller.parts().followers.refresh_settings(branch.tenant().name());
  branch.tenant().note_guest(*branch, caller.guest_id());
  branch->acceptor().claim(request.token(), request.take_over());
  await_upload(branch);
}

v1::BeginEpochResponse begin_epoch(const Caller& caller, const v1::BeginEpochRequest& request) {
  v1::BeginEpochResponse response;
  caller.tenant_of(request.branch(), !request.last_branch_id().empty());
  const Target branch(caller, request.branch());
  require_no_successor(branch);
  branch.tenant().redo().notice_upgrade();
  if (request.last_branch_id() == branch->id())
    branch->acceptor().resume(Epoch{request.last_epoch()}, request.token());
  branch.tenant().note_guest(*branch, caller.guest_id());
  if (branch->awaits_first_upload()) await_upload(branch);
  const auto [epoch, head] =
      branch->acceptor().begin_epoch(request.token(), request.next_token(), request.server_id());
  branch.tenant().note_minor(*branch, request.pg_minor());
  response.set_epoch(static_cast<uint64_t>(epoch));
  response.set_last_record_lsn(head.last_record.value);
  response.set_head_lsn(head.end.value);
  response.set_branch_id(branch->id());
  response.set_take_overs(branch.tenant().take_overs());
  if (const auto from = branch->unuploaded_from()) response.set_uploaded_lsn(from->value);
  response.set_system_identifier(branch.tenant().cluster().system_identifier);
  return response;
}

void release(const Caller& caller, const v1::ReleaseRequest& request) {
  caller.require_admin();
  // A server that gave up on its import cannot know whether that will yet finish.
  caller.parts().imports.wait_for_end(request.token());
  try {
    const auto tenant = caller.registry().find(request.tenant());
    const auto branch = tenant->branch(request.branch());
    if (!request.discard()) {
      branch->acceptor().release(request.token());
    } else if (branch->acceptor().is_held_by(request.token()) && !branch->skeletons().has_grown()) {
      // After an upload the attach did commit, and the caller is a copy of its directory.
      caller.registry().remove(request.tenant(), false, [](bool) {});
      if (group::Group* group = caller.parts().group) group->prepare_to_retire(request.tenant())();
    }
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
}

}  // namespace varve::control
