// Loads code objects. They are never unloaded, so the interpreter may remember what an address holds.
#include <elf.h>

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "layer.h"

namespace {
struct Symbol {
  std::string name;
  uint64_t address, size;
};
using Executable = std::vector<Symbol>;

auto& names = *new std::map<uint64_t, std::string>;

Executable& executable_of(hsa_executable_t handle) { return *reinterpret_cast<Executable*>(handle.handle); }

template <class T> std::span<const T> entries(const char* file, const Elf64_Shdr& section) {
  return {reinterpret_cast<const T*>(file + section.sh_offset), section.sh_size / sizeof(T)};
}

char* load_segments(const char* file, const Elf64_Ehdr& header) {
  std::span segments(reinterpret_cast<const Elf64_Phdr*>(file + header.e_phoff), header.e_phnum);
  uint64_t size = 0;
  for (auto& segment : segments) size = std::max(size, segment.p_vaddr + segment.p_memsz);
  char* image = allocate(size);
  for (auto& segment : segments)
    if (segment.p_type == PT_LOAD) std::memcpy(image + segment.p_vaddr, file + segment.p_offset, segment.p_filesz);
  return image;
}
}  // namespace

const char* kernel_name(uint64_t descriptor) { return names.at(descriptor).c_str(); }

extern "C" {

hsa_status_t hsa_code_object_reader_create_from_memory(const void* file, size_t, hsa_code_object_reader_t* out) {
  return answer(out, file);
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t, const char*, hsa_executable_t* out) {
  return answer(out, new Executable);
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t) { return OK; }
hsa_status_t hsa_executable_freeze(hsa_executable_t, const char*) { return OK; }
hsa_status_t hsa_executable_destroy(hsa_executable_t) { return OK; }

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t, hsa_code_object_reader_t reader,
                                                   const char*, hsa_loaded_code_object_t*) {
  auto* file = reinterpret_cast<const char*>(reader.handle);
  auto& header = *reinterpret_cast<const Elf64_Ehdr*>(file);
  std::span sections(reinterpret_cast<const Elf64_Shdr*>(file + header.e_shoff), header.e_shnum);
  char* image = load_segments(file, header);
  auto base = reinterpret_cast<uint64_t>(image);
  for (auto& section : sections) {
    auto& linked = sections[section.sh_link];
    if (section.sh_type == SHT_RELA)
      for (auto& fix : entries<Elf64_Rela>(file, section))
        answer<uint64_t>(image + fix.r_offset,
                         base + entries<Elf64_Sym>(file, linked)[ELF64_R_SYM(fix.r_info)].st_value + fix.r_addend);
    if (section.sh_type == SHT_DYNSYM)
      for (auto& symbol : entries<Elf64_Sym>(file, section))
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT) {
          auto& name = names[base + symbol.st_value] = file + linked.sh_offset + symbol.st_name;
          executable_of(executable).push_back({name, base + symbol.st_value, symbol.st_size});
        }
  }
  return OK;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char* name, const hsa_agent_t*,
                                               hsa_executable_symbol_t* out) {
  for (auto& symbol : executable_of(executable))
    if (symbol.name == name) return answer(out, &symbol);
  return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t executable,
                                            hsa_status_t (*visit)(hsa_executable_t, hsa_executable_symbol_t, void*),
                                            void* data) {
  for (auto& symbol : executable_of(executable)) visit(executable, {reinterpret_cast<uint64_t>(&symbol)}, data);
  return OK;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle, hsa_executable_symbol_info_t what, void* out) {
  auto& symbol = *reinterpret_cast<Symbol*>(handle.handle);
  switch (what) {
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS: return answer(out, symbol.address);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE: return answer<uint32_t>(out, symbol.size);
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
      return answer(out, symbol.name.ends_with(".kd") ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    default: return answer(out, false);
  }
}
}
