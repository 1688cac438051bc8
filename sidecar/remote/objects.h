#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace varve::remote {

// Names a tenant's objects, and knows which of them are still wanted.
class Objects : public std::enable_shared_from_this<Objects> {
 public:
  // Its object becomes garbage when the last copy of it goes.
  using Hold = std::shared_ptr<const std::string>;

  explicit Objects(const std::string& tenant) : folder_(tenant + "/objects/") {}

  const std::string& folder() const { return folder_; }
  // 0 unless we know that we own the tenant. Nothing is uploaded or evicted then.
  uint64_t generation() const { return generation_; }
  void set_generation(uint64_t generation) { generation_ = generation; }

  Hold hold(const std::string& key);
  Hold hold_new(const std::string& file_name);
  // Whether it is of our generation or an earlier one. The rest are a later owner's.
  bool may_delete(const std::string& key) const;

  // Of these keys, those that nobody holds become garbage.
  void note_orphans(const std::vector<std::string>& keys);
  bool has_garbage() const;
  // They may be deleted only if the root was published just now: an earlier write of it that got no
  // answer may name them. Any that are not are left for the next sweep.
  std::vector<std::string> take_garbage(size_t most);

 private:
  std::string folder_;
  std::atomic<uint64_t> generation_ = 0;
  mutable std::mutex mutex_;
  std::map<std::string, Hold::weak_type> held_;
  std::set<std::string> garbage_;
};

}  // namespace varve::remote
