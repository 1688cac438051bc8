#include "sidecar/router/referral.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "sidecar/io/digest.h"

namespace varve::router {
namespace {

constexpr const char* kReferralParameter = "varve.referral";
constexpr uint32_t kAskForTls = 80877103;
constexpr std::chrono::seconds kReferralTimeout{3};

}  // namespace

std::optional<Referral> Referral::take(const group::Group* group, Opening& opening) {
  const auto taken = opening.parameters.extract(kReferralParameter);
  if (!taken) return std::nullopt;
  const std::vector<std::string> parts = absl::StrSplit(taken.mapped(), ' ');
  const std::string secret = group != nullptr ? group->reading().view->group.secret() : "";
  if (parts.size() != 3 || secret.empty() || !io::secrets_match(parts[0], secret))
    throw Error(Code::kDenied, "only a member of the group may set {}", kReferralParameter);
  Referral referral{.binding = io::from_hex(parts[2])};
  referral.client.address_size = io::from_hex(parts[1]).copy(
      reinterpret_cast<char*>(&referral.client.address), sizeof referral.client.address);
  return referral;
}

Wire Referral::send(const group::Group& group, const group::MemberRecord& to,
                    Opening opening) const {
  const std::string address(reinterpret_cast<const char*>(&client.address), client.address_size);
  opening.parameters[kReferralParameter] =
      fmt::format("{} {} {}", group.reading().view->group.secret(), absl::BytesToHexString(address),
                  absl::BytesToHexString(binding));
  try {
    if (to.router().empty()) throw Error(Code::kUnavailable, "it has no router.listen");
    Wire wire{UniqueFd()};
    wire.allow(kReferralTimeout);
    wire.connect(to.router());
    wire.write(big_endian(8) + big_endian(kAskForTls));
    if (wire.read(1) != "S") throw Error(Code::kUnavailable, "it has no TLS");
    wire.connect_tls(to.certificate());
    wire.write(opening.startup_packet());
    return wire;
  } catch (const Error& error) {
    throw Error(Code::kUnavailable,
                "the branch is on member {}, whose router cannot be reached: {}",
                group::name_in(to.id()), error.what());
  }
}

void refer_cancel(const group::Group& group, const std::string& packet) {
  for (const group::MemberRecord& member : group.others_up()) {
    group::Request request = group::request_to(member.id(), group::Request::CANCEL);
    request.set_data(packet);
    try {
      group.peers().call(request, group::kSilence);
    } catch (const Error&) {
      // As in Postgres, whoever cancels learns nothing.
    }
  }
}

}  // namespace varve::router
