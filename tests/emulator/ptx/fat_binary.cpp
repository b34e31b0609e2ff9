#include "ptx/fat_binary.h"

#include <elf.h>
#include <fatbinary_section.h>

#include <cstring>

#include "fault.h"

namespace takt::emulator::ptx {
namespace {

struct FileHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t payload_bytes;
};

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes;
  uint32_t options_offset;
  uint32_t isa_version;
  uint32_t architecture;
};

// One record of a cubin's .nv.info section. Records of the sized format go on for `size` bytes.
struct InfoRecord {
  uint8_t format;
  uint8_t attribute;
  uint16_t size;
};

constexpr uint32_t kFileMagic = 0xBA55ED50;
constexpr uint16_t kPtxEntry = 1;
constexpr uint16_t kCubinEntry = 2;
constexpr uint8_t kSizedFormat = 4;
constexpr uint8_t kRegisterCountAttribute = 0x2F;  // holds a symbol index, then the count

template <class T>
T read(std::string_view bytes, size_t offset) {
  if (offset + sizeof(T) > bytes.size()) fail(cudaErrorInvalidKernelImage, "truncated fat binary");
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

std::string_view string_at(std::string_view table, size_t offset) {
  return table.substr(offset, table.find('\0', offset) - offset);
}

std::string_view find_section(std::string_view elf, std::string_view name) {
  const auto header = read<Elf64_Ehdr>(elf, 0);
  const auto section = [&](size_t index) {
    return read<Elf64_Shdr>(elf, header.e_shoff + (index * header.e_shentsize));
  };
  const std::string_view names = elf.substr(section(header.e_shstrndx).sh_offset);
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr found = section(index);
    if (string_at(names, found.sh_name) == name) return elf.substr(found.sh_offset, found.sh_size);
  }
  return {};
}

}  // namespace

Images select_images(const void* wrapper, int capability) {
  const auto* start =
      reinterpret_cast<const char*>(static_cast<const __fatBinC_Wrapper_t*>(wrapper)->data);
  const auto file = read<FileHeader>({start, sizeof(FileHeader)}, 0);
  if (file.magic != kFileMagic) fail(cudaErrorInvalidKernelImage, "not a fat binary");
  Images images;
  for (std::string_view rest(start + file.header_bytes, file.payload_bytes); !rest.empty();) {
    const auto entry = read<EntryHeader>(rest, 0);
    const std::string_view payload = rest.substr(entry.header_bytes, entry.payload_bytes);
    rest = rest.substr(entry.header_bytes + entry.payload_bytes);
    const auto architecture = static_cast<int>(entry.architecture);
    if (entry.compressed_bytes != 0 || architecture > capability) continue;
    if (entry.kind == kCubinEntry && architecture == capability) images.cubin = payload;
    if (entry.kind == kPtxEntry && architecture > images.architecture) {
      images.architecture = architecture;
      images.ptx = string_at(payload, 0);
    }
  }
  if (images.ptx.empty()) {
    fail(cudaErrorNoKernelImageForDevice, "the program holds no uncompressed PTX for compute_",
         capability, ": build it with --no-compress and a compute_ target");
  }
  return images;
}

uint32_t register_count(std::string_view cubin, std::string_view kernel) {
  if (cubin.empty()) return 0;
  const std::string_view info = find_section(cubin, ".nv.info");
  const std::string_view symbols = find_section(cubin, ".symtab");
  const std::string_view names = find_section(cubin, ".strtab");
  for (size_t offset = 0; offset < info.size();) {
    const auto record = read<InfoRecord>(info, offset);
    offset += sizeof(InfoRecord);
    if (record.format != kSizedFormat) continue;
    if (record.attribute == kRegisterCountAttribute) {
      const auto symbol =
          read<Elf64_Sym>(symbols, read<uint32_t>(info, offset) * sizeof(Elf64_Sym));
      if (string_at(names, symbol.st_name) == kernel) return read<uint32_t>(info, offset + 4);
    }
    offset += record.size;
  }
  return 0;
}

}  // namespace takt::emulator::ptx
