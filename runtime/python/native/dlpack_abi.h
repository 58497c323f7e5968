// The layouts that DLPack 1.x adds for Python. Distributions still ship headers without them.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

namespace kiln::python {

struct DlpackVersion {
  std::uint32_t major;
  std::uint32_t minor;
};

inline constexpr std::uint32_t kDlpackMajor = 1;

// What a "dltensor_versioned" capsule holds.
struct VersionedTensor {
  static constexpr std::uint64_t kReadOnly = 1;

  DlpackVersion version;
  void* owner;
  void (*release)(VersionedTensor* self);
  std::uint64_t flags;
  DLTensor tensor;
};

// What an array type's __dlpack_c_exchange_api__ holds. The functions return 0 on success.
struct Exchange {
  using Complain = void (*)(void* context, const char* kind, const char* message);

  DlpackVersion version;
  const Exchange* older;
  int (*allocate)(DLTensor* like, VersionedTensor** result, void* context, Complain complain);
  void* export_owned;
  void* import_owned;
  int (*view)(void* array, DLTensor* result);  // May be null.
  int (*current_stream)(DLDeviceType type, std::int32_t ordinal, void** result);
};

}  // namespace kiln::python
