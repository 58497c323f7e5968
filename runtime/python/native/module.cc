// The functions of kiln._native, whose signatures are in _native.pyi.
#include <array>
#include <new>
#include <span>

#include "kiln/custom.h"
#include "runtime/python/native/calls.h"
#include "runtime/python/native/pytorch.h"

namespace kiln::python {
namespace {

using Arguments = std::span<PyObject* const>;

constexpr const char* kCapsuleName = "kiln_runtime";

kiln_runtime* runtime_of(PyObject* capsule) {
  void* const runtime = PyCapsule_GetPointer(capsule, kCapsuleName);
  if (runtime == nullptr) throw Raised();
  return static_cast<kiln_runtime*>(runtime);
}

DLDevice device_of(PyObject* pair) {
  int type = 0;
  int ordinal = 0;
  if (PyArg_ParseTuple(pair, "ii", &type, &ordinal) == 0) throw Raised();
  return {static_cast<DLDeviceType>(type), ordinal};
}

kiln_call read_call(Reader& reader, const char* function, PyObject* arguments) {
  CallOptions options(reader, arguments);
  for_each_argument(arguments, [&](PyObject* key, PyObject* value) {
    if (!options.take(key, value)) reject_argument(function, key);
  });
  return options.get();
}

// It is never destroyed: queued kernels and captured graphs outlive any reference to it.
Reference create_runtime(Arguments arguments) {
  using Options = kiln_runtime_options;
  static const Fields fields = {
      KILN_FIELD(Options, cache_dir, kInput),  KILN_FIELD(Options, log_level, kInput),
      KILN_FIELD(Options, cache_path, kInput), KILN_FIELD(Options, cache_max_bytes, kInput),
      KILN_FIELD(Options, jit, kInput),        KILN_FIELD(Options, record, kInput),
      KILN_FIELD(Options, tuning, kInput),     KILN_FIELD(Options, cache_trust, kInput),
      KILN_FIELD(Options, gemm, kInput),       KILN_FIELD(Options, operator_path, kInput)};
  Reader reader;
  const auto options = read_struct<Options>(reader, "Runtime", fields, arguments[0]);
  kiln_runtime* runtime = nullptr;
  call_unlocked(kiln_runtime_create, &options, &runtime);
  return own(PyCapsule_New(runtime, kCapsuleName, nullptr));
}

Reference call_function(Arguments arguments) {
  call(runtime_of(arguments[0]), arguments[1], arguments[2],
       {.outputs_are_new = arguments[3] == Py_True, .raises_faults = arguments[4] == Py_True});
  return none();
}

Reference choose_route(Arguments arguments) {
  const Route route = route_of(arguments[0], arguments[1], arguments[2], arguments[3] == Py_True);
  return own(PyLong_FromLong(static_cast<long>(route)));
}

Reference query_workspace(Arguments arguments) {
  const WorkspaceBytes bytes =
      workspace_bytes(runtime_of(arguments[0]), arguments[1], arguments[2]);
  return own(Py_BuildValue("nn", bytes.minimum, bytes.preferred));
}

Reference check_faults(Arguments arguments) {
  Reader reader;
  const kiln_call call = read_call(reader, "check_faults", arguments[2]);
  call_unlocked(kiln_check_faults, runtime_of(arguments[0]), device_of(arguments[1]), &call,
                nullptr);
  return none();
}

Reference load(Arguments arguments) {
  Reader reader;
  reader.name = "manifest";
  const char* manifest = nullptr;
  read(reader, arguments[1], manifest);
  call_unlocked(kiln_load, runtime_of(arguments[0]), manifest, device_of(arguments[2]), nullptr);
  const char* notes = nullptr;
  check(kiln_get_tuning_notes(runtime_of(arguments[0]), &notes));
  return own(PyUnicode_DecodeFSDefault(notes));
}

void report_progress(void* callback, std::size_t done, std::size_t total) {
  const PyGILState_STATE state = PyGILState_Ensure();
  auto* const function = static_cast<PyObject*>(callback);
  if (!Reference(PyObject_CallFunction(function, "nn", done, total)))
    PyErr_WriteUnraisable(function);
  PyGILState_Release(state);
}

Reference prewarm(Arguments arguments) {
  using Args = kiln_prewarm_args;
  static const Fields fields = {KILN_FIELD(Args, manifest, kInput), KILN_FIELD(Args, archs, kInput),
                                KILN_FIELD(Args, gpus, kInput), KILN_FIELD(Args, jobs, kInput)};
  Reader reader;
  auto args = read_struct<Args>(reader, "prewarm", fields, arguments[1]);
  if (arguments[2] != Py_None) {
    args.progress = report_progress;
    args.progress_context = arguments[2];
  }
  call_unlocked(kiln_prewarm, runtime_of(arguments[0]), &args);
  return none();
}

Reference register_operator(Arguments arguments) {
  using Source = kiln_operator_source;
  static const Fields fields = {KILN_FIELD(Source, folder, kInput),
                                KILN_FIELD(Source, declaration, kInput),
                                KILN_FIELD(Source, files, kInput)};
  Reader reader;
  const auto source = read_struct<Source>(reader, "register_operator", fields, arguments[1]);
  const char* name = nullptr;
  call_unlocked(kiln_register_operator, runtime_of(arguments[0]), &source, &name);
  return own(PyUnicode_FromString(name));
}

Reference describe_operator(Arguments arguments) {
  Reader reader;
  reader.name = "name";
  const char* name = nullptr;
  read(reader, arguments[1], name);
  const char* description = nullptr;
  check(kiln_describe_operator(runtime_of(arguments[0]), name, &description));
  return own(PyUnicode_FromString(description));
}

Reference wait_for_compiles(Arguments arguments) {
  call_unlocked(kiln_wait_for_compiles, runtime_of(arguments[0]));
  return none();
}

Reference counters(Arguments arguments) {
  kiln_counters counts{};
  counts.struct_size = sizeof counts;
  check(kiln_get_counters(runtime_of(arguments[0]), &counts));
  return own(Py_BuildValue("{sKsKsKsKsKsKsK}", "hits", counts.hits, "misses", counts.misses,
                           "fallbacks", counts.fallbacks, "compiled", counts.compiled, "compile_ns",
                           counts.compile_ns, "disk_hits", counts.disk_hits, "cache_faults",
                           counts.cache_faults));
}

Reference metrics(Arguments arguments) {
  const char* text = nullptr;
  check(kiln_get_metrics(runtime_of(arguments[0]), &text));
  return own(PyUnicode_FromString(text));
}

Reference functions(Arguments /*arguments*/) { return list_functions(); }

Reference version(Arguments /*arguments*/) { return own(PyUnicode_FromString(kiln_version())); }

template <Reference (*kFunction)(Arguments), Py_ssize_t kCount>
PyObject* enter(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) noexcept {
  try {
    if (count != kCount) raise(PyExc_TypeError, "expected %zd arguments, not %zd", kCount, count);
    return kFunction(Arguments(arguments, kCount)).release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <Reference (*kFunction)(Arguments), Py_ssize_t kCount>
PyMethodDef method(const char* name) {
  // The detour through void* is how a table entry of another type is written.
  void* const entry = reinterpret_cast<void*>(enter<kFunction, kCount>);
  return {name, reinterpret_cast<PyCFunction>(entry), METH_FASTCALL, nullptr};
}

}  // namespace
}  // namespace kiln::python

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): Python's name.
PyMODINIT_FUNC PyInit__native() {
  using namespace kiln::python;
  static std::array methods = {method<create_runtime, 1>("create_runtime"),
                               method<call_function, 5>("call"),
                               method<choose_route, 4>("route"),
                               method<query_workspace, 3>("workspace_bytes"),
                               method<check_faults, 3>("check_faults"),
                               method<load, 3>("load"),
                               method<prewarm, 3>("prewarm"),
                               method<register_operator, 2>("register_operator"),
                               method<describe_operator, 2>("describe_operator"),
                               method<wait_for_compiles, 1>("wait_for_compiles"),
                               method<counters, 1>("counters"),
                               method<metrics, 1>("metrics"),
                               method<functions, 0>("functions"),
                               method<version, 0>("version"),
                               PyMethodDef{}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   "kiln._native",
                                   nullptr,
                                   0,
                                   methods.data(),
                                   nullptr,
                                   nullptr,
                                   nullptr,
                                   nullptr};
  return PyModuleDef_Init(&definition);
}
