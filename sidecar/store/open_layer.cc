#include "sidecar/store/open_layer.h"

#include <algorithm>
#include <mutex>

#include "common/error.h"

namespace varve::store {

std::string_view OpenLayer::keep(std::string_view value) {
  if (blocks_.empty() || blocks_.back().capacity() - blocks_.back().size() < value.size()) {
    blocks_.emplace_back().reserve(std::max(kBlockBytes, value.size()));
  }
  std::vector<char>& block = blocks_.back();
  block.insert(block.end(), value.begin(), value.end());
  return {block.data() + block.size() - value.size(), value.size()};
}

void OpenLayer::put(const Key& key, Version version) {
  version.value = keep(version.value);
  const std::lock_guard lock(mutex_);
  const auto [slot, is_new] = chains_.try_emplace(key);
  std::vector<Version>& chain = slot->second;
  ensure(is_new || chain.back().lsn < version.lsn, "a key's versions come in order");
  const size_t old_capacity = chain.capacity();
  chain.push_back(version);
  memory_bytes_ += version.value.size() + (chain.capacity() - old_capacity) * sizeof(Version) +
                   (is_new ? 2 * sizeof *slot : 0);
}

bool OpenLayer::collect(const Key& key, LsnRange lsns, std::vector<Version>& out) const {
  const std::shared_lock lock(mutex_);
  const auto found = chains_.find(key);
  if (found == chains_.end()) return false;
  const std::vector<Version>& chain = found->second;
  auto next = std::ranges::upper_bound(chain, lsns.last, {}, &Version::lsn);
  while (next != chain.begin() && (--next)->lsn >= lsns.first) {
    out.push_back(*next);
    if (next->base) return true;
  }
  return false;
}

std::vector<OpenLayer::Chain> OpenLayer::sorted_chains() const {
  std::vector<Chain> sorted;
  sorted.reserve(chains_.size());
  for (const auto& [key, versions] : chains_) sorted.push_back({key, versions});
  std::ranges::sort(sorted, {}, &Chain::key);
  return sorted;
}

}  // namespace varve::store
