#include "sidecar/remote/lease.h"

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/compression.h"
#include "common/posix.h"
#include "sidecar/io/container.h"
#include "sidecar/remote/parts.h"

namespace varve::remote {
namespace {

constexpr io::Format kRootFormat{"VARVEROT", 1, "root"};
constexpr int kMaxContests = 20;

std::string encode_root(const Root& root) {
  std::string packed;
  compress(Codec::kZstd, root.SerializeAsString(), packed);
  std::string bytes(bytes_of(kRootFormat.preamble()));
  append(bytes, crc32c(packed));
  return bytes + packed;
}

Error contested(const std::string& tenant) {
  return {Code::kRefused, "the root of tenant \"{}\" keeps changing in the bucket", tenant};
}

}  // namespace

Root decode_root(std::string_view bytes, const std::string& name) {
  kRootFormat.check(name, bytes);
  ByteReader reader(bytes.substr(sizeof(io::Preamble)), name);
  if (const auto crc = reader.read<uint32_t>(); crc != crc32c(reader.rest())) {
    io::throw_damaged(name, "it fails its checksum");
  }
  std::string scratch;
  const std::string_view message = decompress(reader.rest(), scratch, name);
  Root root;
  if (!root.ParseFromArray(message.data(), static_cast<int>(message.size())))
    io::throw_damaged(name, "it is malformed");
  return root;
}

Lease::Lease(Bucket& bucket, const Keyring& keys, std::string tenant, std::string holder,
             LeaseRecord saved, Saver save)
    : bucket_(bucket),
      keys_(keys),
      tenant_(std::move(tenant)),
      key_(tenant_ + "/root"),
      holder_(std::move(holder)),
      writer_(random_id()),
      record_(std::move(saved)),
      save_(std::move(save)) {}

// Before anything is uploaded.
void Lease::require_key() {
  if (has_right_key_) return;
  keys_.require(record_.key_id(), fmt::format("tenant \"{}\"", tenant_));
  keys_.mark(bucket_);
  has_right_key_ = true;
}

std::optional<Lease::Found> Lease::fetch() const {
  auto object = bucket_.get(key_);
  if (!object) return std::nullopt;
  const std::string name = bucket_.name_of(key_);
  const auto [bytes, key_id] = keys_.open(object->bytes, name);
  if (key_id.empty() && !record_.key_id().empty()) io::throw_damaged(name, "it is not encrypted");
  Found found{decode_root(bytes, name), std::move(object->tag), key_id};
  if (found.root.tenant() != tenant_) io::throw_damaged(name, "it is another tenant's");
  return found;
}

Root Lease::peek() const { return fetch().value_or(Found()).root; }

Root Lease::next_generation(const Root& last) const {
  Root next = last;
  next.clear_term();
  next.clear_mark();
  next.set_tenant(tenant_);
  next.set_generation(last.generation() + 1);
  next.set_claim(random_id());
  next.set_holder(holder_);
  return next;
}

void Lease::adopt(Found found) {
  LeaseRecord next;
  *next.mutable_root() = std::move(found.root);
  next.set_tag(std::move(found.tag));
  next.set_key_id(found.key_id);
  next.set_is_outrun(record_.is_outrun() && !has_written_);
  save_(next);
  record_ = std::move(next);
}

bool Lease::try_to_write(Root next, const std::string& tag) {
  bucket_.check();
  require_key();
  next.set_sequence(next.sequence() + 1);
  next.set_writer(writer_);
  const std::string bytes = keys_.seal(encode_root(next));
  auto new_tag = bucket_.put_if(key_, bytes, tag);
  if (!new_tag) {
    auto there = bucket_.get(key_);
    if (!there || there->bytes != bytes) return false;
    new_tag = std::move(there->tag);
  }
  has_written_ = true;
  adopt({std::move(next), std::move(*new_tag), keys_.id()});
  return true;
}

void Lease::claim() {
  for (int contest = 0; contest < kMaxContests; ++contest) {
    const auto found = fetch();
    // One of ours with no files is what a crash in the middle of an import leaves.
    if (found && found->root.state() != Root::DELETED &&
        (!found->root.files().empty() || found->root.holder() != holder_)) {
      throw Error(Code::kExists, "tenant \"{}\" already exists in {}", tenant_, bucket_.url())
          .with_hint("Choose another name, or use \"varve tenant load\".");
    }
    Root next = next_generation(found ? found->root : Root());
    next.set_state(Root::OWNED);
    if (try_to_write(std::move(next), found ? found->tag : "")) return;
  }
  throw contested(tenant_);
}

void Lease::take(const LoadOptions& options) {
  for (int contest = 0; contest < kMaxContests; ++contest) {
    const auto found = fetch();
    if (!found || found->root.state() == Root::DELETED) {
      throw Error(Code::kNotFound, "{} has no tenant \"{}\"", bucket_.url(), tenant_);
    }
    if (options.term) {
      options.check(found->root);
      Root next = next_generation(found->root);
      *next.mutable_term() = *options.term;
      *next.mutable_mark() = found->root.mark();
      if (try_to_write(std::move(next), found->tag)) return;
      continue;
    }
    if (found->root.files().empty()) {
      throw Error(Code::kRefused,
                  "the sidecar at {} has not finished its first upload of tenant \"{}\"",
                  found->root.holder(), tenant_)
          .with_hint(fmt::format("If it never will, remove \"{}\" to free the name.",
                                 bucket_.name_of(key_)));
    }
    if (keys_.encrypts() && found->key_id.empty() && !options.unencrypted) {
      throw Error(Code::kRefused, "tenant \"{}\" is not encrypted, so the key cannot vouch for it",
                  tenant_)
          .with_hint("If it was uploaded before there was a key, use --unencrypted.");
    }
    const bool is_owned = found->root.state() == Root::OWNED;
    if (is_owned && !options.take_over) {
      throw Error(Code::kRefused,
                  "tenant \"{}\" belongs to the sidecar at {}, which has not unloaded it", tenant_,
                  found->root.holder())
          .with_hint(fmt::format(
              "Run \"varve tenant unload {}\" there. If that sidecar is gone, use --take-over.",
              tenant_));
    }
    Root next = next_generation(found->root);
    next.set_state(Root::UNLOADED);
    if (is_owned) next.set_take_overs(next.take_overs() + 1);
    if (try_to_write(std::move(next), found->tag)) return;
  }
  throw contested(tenant_);
}

void Lease::confirm() {
  if (root().generation() == 0) return claim();
  require_key();
  if (bucket_.tag_of(key_) != record_.tag()) catch_up();
}

void Lease::catch_up() {
  auto found = fetch();
  const bool is_our_claim = found && found->root.claim() == root().claim();
  if (!found || (is_our_claim ? found->root.sequence() < root().sequence()
                              : found->root.generation() <= root().generation())) {
    throw Error(Code::kRefused, "{} lacks what was uploaded of tenant \"{}\"", bucket_.url(),
                tenant_)
        .with_hint("Check remote.url. docs/manual/buckets.md says how to change buckets.");
  }
  const Root& theirs = found->root;
  const bool is_unchanged =
      theirs.sequence() == root().sequence() && theirs.writer() == root().writer();
  // A write whose answer we missed, or that our last run did not live to note. Anything else under
  // our claim comes from a copy of our directory.
  const bool is_our_next =
      theirs.sequence() == root().sequence() + 1 && (theirs.writer() == writer_ || !has_written_);
  if (!is_our_claim || !(is_unchanged || is_our_next)) {
    throw Error(Code::kSuperseded, "the sidecar at {} has taken over tenant \"{}\"",
                theirs.holder(), tenant_);
  }
  adopt(std::move(*found));
}

void Lease::publish(Root contents) {
  for (int contest = 0; contest < kMaxContests; ++contest) {
    if (root().state() == Root::DELETED)
      throw Error(Code::kSuperseded, "tenant \"{}\" has been deleted", tenant_);
    contents.set_tenant(tenant_);
    contents.set_generation(root().generation());
    contents.set_claim(root().claim());
    contents.set_holder(holder_);
    contents.set_take_overs(root().take_overs());
    contents.set_sequence(root().sequence());
    if (contents.state() == Root::UNLOADED) {
      record_.set_is_unloading(true);
      save_(record_);
    }
    if (try_to_write(contents, record_.tag())) return;
    catch_up();
  }
  throw contested(tenant_);
}

std::vector<StoredTenant> tenants_in(Bucket& bucket, const Keyring& keys) {
  std::vector<StoredTenant> tenants;
  for (const std::string& name : bucket.list_folders()) {
    const std::string key = name + "/root";
    const auto object = bucket.get(key);
    if (!object) continue;
    const auto [bytes, key_id] = keys.open(object->bytes, bucket.name_of(key));
    const Root root = decode_root(bytes, bucket.name_of(key));
    if (root.state() == Root::DELETED) continue;
    tenants.push_back({name, keys.encrypts() && key_id == keys.id() &&
                                 std::ranges::all_of(root.files(), is_encrypted)});
  }
  std::ranges::sort(tenants, {}, &StoredTenant::name);
  return tenants;
}

}  // namespace varve::remote
