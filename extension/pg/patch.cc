#include "extension/pg/patch.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace varve::pg {
namespace {

template <typename T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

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
      .with_hint(
          "Use a build made by GCC, such as the distribution's, and build varve against it.");
}

void** find_table(std::span<void* const> entries, std::string_view name) {
  const std::span<void*> data = Executable().segment<void*>(PT_GNU_RELRO);
  const auto first = std::search(data.begin(), data.end(), entries.begin(), entries.end());
  if (first == data.end()) throw cannot_hook(fmt::format("it has no table of {}", name));
  if (std::search(first + 1, data.end(), entries.begin(), entries.end()) != data.end()) {
    throw cannot_hook(fmt::format("it has more than one table of {}", name));
  }
  return &*first;
}

void overwrite(void** at, std::span<void* const> entries) {
  // The loader protects just the whole pages of the segment. The rest is writable already.
  const uintptr_t page = ::sysconf(_SC_PAGESIZE);
  const std::span<char> data = Executable().segment<char>(PT_GNU_RELRO);
  const uintptr_t begin = reinterpret_cast<uintptr_t>(data.data()) / page * page;
  const uintptr_t end = reinterpret_cast<uintptr_t>(data.data() + data.size()) / page * page;
  protect(begin, end, PROT_READ | PROT_WRITE);
  std::copy(entries.begin(), entries.end(), at);
  protect(begin, end, PROT_READ);
}

void* replace_import(const char* name, void* replacement) {
  const Executable executable;
  const auto* symbols = executable.dynamic_table<ElfW(Sym)>(DT_SYMTAB);
  const auto* names = executable.dynamic_table<char>(DT_STRTAB);
  Dl_info ours{};
  ::dladdr(replacement, &ours);

  void* previous = nullptr;
  for (const auto& [table, size] :
       {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const std::span relocations(executable.dynamic_table<ElfW(Rela)>(table),
                                executable.dynamic_value(size) / sizeof(ElfW(Rela)));
    for (const auto& relocation : relocations) {
      if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, name) != 0) continue;
      void** slot = executable.slot(relocation);
      if (*slot == replacement) continue;
      // With lazy binding the slot leads to the resolver, which would overwrite ours.
      Dl_info owner{};
      const bool is_ours = ::dladdr(*slot, &owner) != 0 && owner.dli_fbase == ours.dli_fbase;
      previous = is_ours ? *slot : ::dlsym(RTLD_DEFAULT, name);
      overwrite(slot, {&replacement, 1});
    }
  }
  if (previous == nullptr) throw cannot_hook(fmt::format("it does not import {}()", name));
  return previous;
}

}  // namespace varve::pg
