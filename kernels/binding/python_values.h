// Converts arguments from Python and results to it, through Python's limited API.
#ifndef KERNELS_BINDING_PYTHON_VALUES_H_
#define KERNELS_BINDING_PYTHON_VALUES_H_

#include <Python.h>

#include <memory>

#include "kernels/binding/operators.h"

namespace kernels::binding {

// Thrown when Python's own error is set.
struct PythonError {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

inline Object owned(PyObject* new_reference) {
  if (!new_reference) throw PythonError();
  return Object(new_reference);
}

template <class... Objects>
Object call(PyObject* function, Objects... arguments) {
  return owned(PyObject_CallFunctionObjArgs(function, arguments..., nullptr));
}

// What the stable ABI lacks in torch 2.11, and torch's Python has. `connect` sets them, for the life of the process.
inline struct {
  PyObject *tensor_type, *parameter_type, *handle_of_tensor, *tensor_of_handle, *is_negated, *increment_version;
  int frees_handles;
} torch_python;

template <class T>
struct Type {};

template <class T>
T checked(T value) {
  if (value == -1 && PyErr_Occurred()) throw PythonError();
  return value;
}

inline double from_python(Type<double>, PyObject* value) { return checked(PyFloat_AsDouble(value)); }
inline int64_t from_python(Type<int64_t>, PyObject* value) { return checked(PyLong_AsLongLong(value)); }
inline bool from_python(Type<bool>, PyObject* value) { return from_python(Type<int64_t>(), value); }

inline std::string from_python(Type<std::string>, PyObject* value) {
  const char* text = PyUnicode_AsUTF8AndSize(value, nullptr);
  if (!text) throw PythonError();
  return text;
}

inline Integers from_python(Type<Integers>, PyObject* value) {
  Integers integers(checked(PySequence_Size(value)));
  for (size_t i = 0; i < integers.size(); ++i) {
    integers[i] = from_python(Type<int64_t>(), owned(PySequence_GetItem(value, i)).get());
  }
  return integers;
}

inline Tensor from_python(Type<Tensor>, PyObject* value) {
  const Object capsule = call(torch_python.handle_of_tensor, value);
  return Tensor(static_cast<AtenTensorHandle>(PyCapsule_GetPointer(capsule.get(), nullptr)));
}

template <class T>
std::optional<T> from_python(Type<std::optional<T>>, PyObject* value) {
  return value == Py_None ? std::nullopt : std::optional(from_python(Type<T>(), value));
}

inline Object to_python(int64_t value) { return owned(PyLong_FromLongLong(value)); }
inline Object to_python(const std::string& value) { return owned(PyUnicode_FromString(value.c_str())); }

inline Object to_python(const Tensor& value) {
  AtenTensorHandle handle = value.get();
  if (torch_python.frees_handles) TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(value.get(), &handle));
  return call(torch_python.tensor_of_handle, owned(PyCapsule_New(handle, nullptr, nullptr)).get());
}

template <class T>
Object to_python(const std::vector<T>& values) {
  Object list = owned(PyList_New(0));
  for (const T& value : values) checked(PyList_Append(list.get(), to_python(value).get()));
  return list;
}

template <class First, class Second>
Object to_python(const std::pair<First, Second>& pair) {
  return owned(PyTuple_Pack(2, to_python(pair.first).get(), to_python(pair.second).get()));
}

}  // namespace kernels::binding

#endif  // KERNELS_BINDING_PYTHON_VALUES_H_
