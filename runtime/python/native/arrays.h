#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/python/native/dlpack_abi.h"
#include "runtime/python/native/interpreter.h"

namespace kiln::python {

// The Python arrays of one call, as DLPack views that are valid while this lives.
//
// A library that offers DLPack's table of C functions, as PyTorch does, is read through that.
// If the first array is from one, it also supplies the stream and the workspace.
class Arrays {
 public:
  // These two come before the first view. Outputs that were made for the call need no checks.
  void set_stream(void* stream) { stream_ = stream; }
  void set_outputs_are_new(bool are_new) { outputs_are_new_ = are_new; }

  DLTensor view(const char* name, PyObject* array, bool written);

  void* stream() const { return stream_.value_or(nullptr); }

  // The streams that the arrays' libraries are using, where the call has yet to be ordered with
  // them.
  const std::vector<void*>& other_streams() const { return other_streams_; }

  // Tells the libraries that keep track that the outputs have changed.
  void note_writes() const;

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
  bool is_plain(PyObject* tensor, const DLTensor& view);
  void find_stream(const Exchange& exchange, DLDevice device, bool is_first);

  std::optional<DLDevice> device_;
  std::optional<void*> stream_;
  const Exchange* home_ = nullptr;
  bool outputs_are_new_ = false;
  std::vector<void*> other_streams_;
  std::array<PyObject*, 8> plain_{};  // The latest tensors that were found to be just memory.
  std::size_t plain_count_ = 0;
  std::vector<PyObject*> overwritten_;
  std::vector<Reference> kept_;  // Capsules, and copies of arrays.
  std::unique_ptr<VersionedTensor, Free> scratch_;
};

// Whether `object` claims to support DLPack.
bool is_array(PyObject* object);

}  // namespace kiln::python
