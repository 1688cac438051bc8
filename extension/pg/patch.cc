#include "extension/pg/patch.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace varve::pg {
namespace {

template <typename T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Region {
  std::span<void*> words;
  int protection;
  bool shares_last_page = true;  // With writable data, so that page is not protected.
};

class Executable {
 public:
  Executable() {
    // The first object is the program itself.
    ::dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* self) {
          static_cast<Executable*>(self)->base_ = info->dlpi_addr;
          static_cast<Executable*>(self)->segments_ = {info->dlpi_phdr, info->dlpi_phnum};
          return 1;
        },
        this);
  }

  template <typename T>
  std::span<T> segment(uint32_t type) const {
    for (const auto& each : segments_) {
      if (each.p_type == type)
        return {at_address<T>(base_ + each.p_vaddr), each.p_memsz / sizeof(T)};
    }
    return {};
  }

  // Constants that hold addresses lie in the first if the program can be relocated. Otherwise they
  // lie in one of the others.
  std::vector<Region> read_only_regions() const {
    std::vector<Region> regions{{segment<void*>(PT_GNU_RELRO), PROT_READ}};
    for (const auto& each : segments_) {
      if (each.p_type != PT_LOAD || (each.p_flags & (PF_R | PF_W)) != PF_R) continue;
      const uintptr_t skipped = -each.p_vaddr % sizeof(void*);
      regions.push_back({{at_address<void*>(base_ + each.p_vaddr + skipped),
                          (each.p_memsz - skipped) / sizeof(void*)},
                         PROT_READ | ((each.p_flags & PF_X) != 0 ? PROT_EXEC : 0),
                         false});
    }
    return regions;
  }

  uintptr_t dynamic_value(int64_t tag) const {
    for (const auto& entry : segment<const ElfW(Dyn)>(PT_DYNAMIC)) {
      if (entry.d_tag == tag) return entry.d_un.d_val;
    }
    return 0;
  }

  // The loader relocates these on most platforms, but not on all.
  template <typename T>
  const T* dynamic_table(int64_t tag) const {
    const uintptr_t address = dynamic_value(tag);
    return at_address<const T>(address < base_ ? base_ + address : address);
  }

  void** slot(const ElfW(Rela) & relocation) const {
    return at_address<void*>(base_ + relocation.r_offset);
  }

 private:
  uintptr_t base_ = 0;
  std::span<const ElfW(Phdr)> segments_;
};

void protect(uintptr_t begin, uintptr_t end, int protection) {
  if (begin < end && ::mprotect(at_address<void>(begin), end - begin, protection) != 0) {
    throw cannot_hook(Error::system("its memory cannot be made writable").what());
  }
}

}  // namespace

Error cannot_hook(std::string_view reason) {
  return Error(Code::kRefused, "this PostgreSQL cannot be hooked: {}", reason)
      .with_hint("Use one of the builds that varve's README lists, and build varve against it.");
}

void** find_table(std::span<void* const> entries, std::string_view name) {
  std::vector<void**> found;
  for (const Region& region : Executable().read_only_regions()) {
    const auto end = region.words.end();
    for (auto at = region.words.begin();
         (at = std::search(at, end, entries.begin(), entries.end())) != end; ++at)
      found.push_back(&*at);
  }
  if (found.size() == 1) return found[0];
  throw cannot_hook(
      found.empty()
          ? fmt::format("its compiler has left no table of {}, as Clang can, and calls them "
                        "directly",
                        name)
          : fmt::format("it has more than one table of {}", name));
}

void overwrite(void** at, std::span<void* const> entries) {
  const uintptr_t page = ::sysconf(_SC_PAGESIZE);
  const auto page_of = [&](void** word) { return reinterpret_cast<uintptr_t>(word) / page * page; };
  const uintptr_t begin = page_of(at);
  uintptr_t end = begin;
  int protection = PROT_READ;
  for (const Region& region : Executable().read_only_regions()) {
    void** const limit = region.words.data() + region.words.size();
    if (at < region.words.data() || at >= limit) continue;
    end = page_of(at + entries.size() - 1) + page;
    if (region.shares_last_page) end = std::min(end, page_of(limit));
    protection = region.protection;
  }
  protect(begin, end, protection | PROT_WRITE);
  std::copy(entries.begin(), entries.end(), at);
  protect(begin, end, protection);
}

void* replace_import(const char* name, void* replacement) {
  const Executable executable;
  const auto* symbols = executable.dynamic_table<ElfW(Sym)>(DT_SYMTAB);
  const auto* names = executable.dynamic_table<char>(DT_STRTAB);
  Dl_info ours{};
  ::dladdr(replacement, &ours);

  const std::string plain_name = name;
  const std::string large_file_name = plain_name + "64";
  void* previous = nullptr;
  for (const auto& [table, size] :
       {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const std::span relocations(executable.dynamic_table<ElfW(Rela)>(table),
                                executable.dynamic_value(size) / sizeof(ElfW(Rela)));
    for (const auto& relocation : relocations) {
      // Meson's builds ask for 64-bit offsets, and so get the same function by another name.
      const char* imported = names + symbols[ELF64_R_SYM(relocation.r_info)].st_name;
      if (imported != plain_name && imported != large_file_name) continue;
      void** slot = executable.slot(relocation);
      if (*slot == replacement) continue;
      // With lazy binding the slot leads to the resolver, which would overwrite ours.
      Dl_info owner{};
      const bool is_ours = ::dladdr(*slot, &owner) != 0 && owner.dli_fbase == ours.dli_fbase;
      previous = is_ours ? *slot : ::dlsym(RTLD_DEFAULT, imported);
      overwrite(slot, {&replacement, 1});
    }
  }
  if (previous == nullptr) throw cannot_hook(fmt::format("it does not import {}()", name));
  return previous;
}

}  // namespace varve::pg
