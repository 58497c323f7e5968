#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/python/native/dlpack_abi.h"
#include "runtime/python/native/interpreter.h"

namespace kiln::python {

// The Python arrays of one call, as DLPack views that are valid while this lives.
//
// A library that offers DLPack's table of C functions, as PyTorch does, is read without running any
// Python. If the first array is from one, it also supplies the stream and the workspace.
class Arrays {
 public:
  // Must come before the first view.
  void set_stream(void* stream) { stream_ = stream; }
  void* stream() const { return stream_.value_or(nullptr); }

  DLTensor view(const char* name, PyObject* array, bool written);

  // That of the first array.
  DLDevice device() const { return device_.value_or(DLDevice{}); }

  bool can_allocate() const { return home_ != nullptr; }

  // Memory beside the first array. Its library reuses it in stream order once this is gone.
  void* allocate(std::size_t bytes);

 private:
  struct Free {
    void operator()(VersionedTensor* tensor) const { tensor->release(tensor); }
  };

  DLTensor view_through_capsule(const char* name, PyObject* array, bool written);
  Reference export_capsule(PyObject* array) const;

  std::optional<DLDevice> device_;
  std::optional<void*> stream_;
  const Exchange* home_ = nullptr;
  std::vector<Reference> capsules_;
  std::unique_ptr<VersionedTensor, Free> scratch_;
};

// Whether `object` claims to support DLPack.
bool is_array(PyObject* object);

}  // namespace kiln::python
