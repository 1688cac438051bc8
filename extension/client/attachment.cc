#include "extension/client/attachment.h"

#include <sys/un.h>

#include "extension/pg/shared_memory.h"

namespace varve::client {
namespace {

struct Attachment {
  using Text = std::array<char, sizeof(sockaddr_un::sun_path)>;

  std::atomic<Mode> mode = Mode::kPlain;
  std::atomic<uint64_t> number = 0;
  std::array<LWLockPadded, 1> lock;
  Text socket{};
  Text tenant{};
  Text branch{};
  Text branch_id{};
  Epoch epoch{};
};

pg::Shared<Attachment> attachment;

// Not destroyed at exit: its callbacks may still need it.
Sidecar* own_link = nullptr;
uint64_t own_number = 0;

Target shared_target() {
  const pg::LockGuard lock(attachment->lock[0], LW_SHARED);
  return {attachment->socket.data(),
          {attachment->tenant.data(), attachment->branch.data()},
          attachment->epoch,
          attachment->branch_id.data()};
}

}  // namespace

void reset_attachment() {
  attachment.reset();
  pg::name_locks(attachment->lock, "VarveTarget");
  delete std::exchange(own_link, nullptr);
}

Mode mode() { return attachment->mode; }

void set_mode(Mode mode) { attachment->mode = mode; }

void set_target(const Target& target) {
  const auto put = [](Attachment::Text& into, const std::string& text) {
    strlcpy(into.data(), text.c_str(), into.size());
  };
  const pg::LockGuard lock(attachment->lock[0], LW_EXCLUSIVE);
  put(attachment->socket, target.socket);
  put(attachment->tenant, target.ref.tenant);
  put(attachment->branch, target.ref.branch);
  put(attachment->branch_id, target.branch_id);
  attachment->epoch = target.epoch;
  ++attachment->number;
}

uint64_t target_number() { return attachment->number; }

std::string target_socket() { return shared_target().socket; }

Sidecar& sidecar() {
  if (const uint64_t number = target_number(); own_link == nullptr || own_number != number) {
    delete std::exchange(own_link, new Sidecar(shared_target()));
    own_number = number;
  }
  return *own_link;
}

}  // namespace varve::client
