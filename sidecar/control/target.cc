#include "sidecar/control/target.h"

#include "sidecar/compute/confinement.h"

namespace varve::control {

void check_bindir(const std::string& bindir) {
  if (!io::Path(bindir).is_absolute())
    throw Error(Code::kInvalid, "pg_bindir must be an absolute path");
}

void require_confinement_of_guests(const Target& branch) {
  if (branch.caller().guest_id().empty() || compute::confinement_problem().empty()) return;
  throw Error(Code::kRefused,
              "the sidecar runs no servers for guests, since it cannot confine them")
      .with_hint("\"varve doctor\" on its host says why.");
}

// Only a running server names an id.
Target::Target(const Caller& caller, const v1::Branch& named)
    : caller_(caller),
      tenant_(caller.tenant_of(named, !named.id().empty())),
      branch_(tenant_->branch(branch_name(named))),
      epoch_{named.epoch()} {
  if (epoch_ == Epoch{} && !named.id().empty() && named.id() != branch_->id()) {
    throw Error(Code::kSuperseded, "{} has been reset or restored", branch_->name())
        .with_hint("Start the replica again.");
  }
  if (named.has_take_overs() && named.take_overs() != tenant_->take_overs()) {
    throw Error(Code::kSuperseded, "another sidecar has taken {} over, and may lack its last WAL",
                branch_->name())
        .with_hint("Start the replica again.");
  }
  if (epoch_ == Epoch{}) return;
  if (named.id() != branch_->id()) throw branch_->acceptor().superseded();
  branch_->acceptor().resume(epoch_, named.token());
  if (branch_->acceptor().writer() == WRITER_FOLLOWER) throw branch_->acceptor().superseded();
  connection_ = branch_->acceptor().connect(epoch_, named.token());
  tenant_->note_guest(*branch_, caller.guest_id());
}

void Target::check_epoch() const {
  tenant_->gate().require_open();
  if (epoch_ != Epoch{}) branch_->acceptor().check(epoch_);
  caller_.require_unrevoked();
}

}  // namespace varve::control
