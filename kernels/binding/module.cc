// The Python module `kernels._binding`: the queries, and a short cut to each operator. A call from Python through
// torch.ops takes longer than a whole small operator of torch's, so it is made only where the dispatcher has work to
// do.
#include "kernels/binding/python_values.h"

namespace kernels::binding {
namespace {

template <class Body>
PyObject* raising(Body body) noexcept {
  try {
    return body().release();
  } catch (const PythonError&) {
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const Unsupported& error) {
    PyErr_SetString(PyExc_NotImplementedError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <class Function, class Values>
auto apply_without_gil(Function function, const Values& values) {
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> restore(PyEval_SaveThread(), PyEval_RestoreThread);
  return std::apply(function, values);
}

template <class Result, class... Parameters, class Values>
Object run(Result (*function)(Parameters...), const Values& values) {
  if constexpr (std::is_void_v<Result>) {
    apply_without_gil(function, values);
    return Object(Py_NewRef(Py_None));
  } else {
    return to_python(apply_without_gil(function, values));
  }
}

template <class... Types, size_t... kIndices>
std::tuple<Types...> converted(PyObject* const* arguments, std::index_sequence<kIndices...>) {
  return {from_python(Type<Types>(), arguments[kIndices])...};
}

template <class Result, class... Parameters>
auto values_for(Result (*)(Parameters...), PyObject* const* arguments, Py_ssize_t count) {
  if (count != sizeof...(Parameters)) throw std::invalid_argument("wrong number of arguments");
  return converted<std::decay_t<Parameters>...>(arguments, std::index_sequence_for<Parameters...>());
}

template <auto kFunction>
PyObject* plain_function(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return raising([&] { return run(kFunction, values_for(kFunction, arguments, count)); });
}

bool is_true(const Object& value) { return checked(PyObject_IsTrue(value.get())); }

bool any_is_true(PyObject* functions) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(functions); i < count; ++i) {
    if (is_true(owned(PyObject_CallNoArgs(PyTuple_GetItem(functions, i))))) return true;
  }
  return false;
}

// Whether an argument means just what its converted value says.
template <class T>
bool is_plain(const T&, PyObject*) {
  return true;
}

bool is_plain(const Tensor& tensor, PyObject* object) {
  static PyObject* const kRequiresGrad = PyUnicode_InternFromString("requires_grad");
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  if (type != torch_python.tensor_type && type != torch_python.parameter_type) return false;
  if (aoti_torch_grad_mode_is_enabled() && is_true(owned(PyObject_GetAttr(object, kRequiresGrad)))) return false;
  if (is_true(call(torch_python.is_negated, object))) return false;
  if (!(tensor.is_cpu() || tensor.is_cuda()) || tensor.layout() != torch::headeronly::Layout::Strided) return false;
  // A tensor that stands for zeros has no memory, nor has one that wraps another.
  const void* data;
  return torch_get_const_data_ptr(tensor.get(), &data) == TORCH_SUCCESS && data;
}

// Nothing if the dispatcher must see these arguments. It also has the best words for one of a wrong type.
template <class Function>
auto plain_values_for(Function function, PyObject* const* arguments, Py_ssize_t count) {
  std::optional<decltype(values_for(function, arguments, count))> values;
  try {
    values = values_for(function, arguments, count);
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
    PyErr_Clear();
    return values;
  }
  if (!std::apply([&](const auto&... each) { return (is_plain(each, *arguments++) && ...); }, *values)) values.reset();
  return values;
}

// The first argument is a `ShortCut` of registration.py, and the rest are the operator's.
template <auto kOperator>
PyObject* short_cut(PyObject*, PyObject* const* given, Py_ssize_t count) {
  return raising([&] {
    if (!count-- || PyTuple_Size(given[0]) != 3) throw std::invalid_argument("the first argument is no ShortCut");
    PyObject *op = PyTuple_GetItem(given[0], 0), *hooks = PyTuple_GetItem(given[0], 1);
    PyObject *written = PyTuple_GetItem(given[0], 2), *const *arguments = given + 1;
    if (const auto values = any_is_true(hooks) ? std::nullopt : plain_values_for(kOperator, arguments, count)) {
      Object result = run(kOperator, *values);
      if (written != Py_None) {
        call(torch_python.increment_version, owned(PyTuple_Pack(1, arguments[PyLong_AsLong(written)])).get());
      }
      return result;
    }
    const Object tuple = owned(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, Py_NewRef(arguments[i]));
    return owned(PyObject_CallObject(op, tuple.get()));
  });
}

PyObject* connect(PyObject*, PyObject* arguments) {
  auto& to = torch_python;
  if (!PyArg_ParseTuple(arguments, "OOOOOOp", &to.tensor_type, &to.parameter_type, &to.handle_of_tensor,
                        &to.tensor_of_handle, &to.is_negated, &to.increment_version, &to.frees_handles)) {
    return nullptr;
  }
  Py_INCREF(arguments);
  Py_RETURN_NONE;
}

PyMethodDef method(const char* name, PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)), METH_FASTCALL, nullptr};
}

#define SHORT_CUT(name) method(#name, short_cut<name>),

PyMethodDef methods[] = {KERNELS_FOR_EACH_OPERATOR(SHORT_CUT)  //
                         method("conv2d_algorithms", plain_function<conv2d_algorithms>),
                         method("conv2d_into", plain_function<conv2d_into>),
                         method("conv2d_output_shape", plain_function<conv2d_output_shape>),
                         method("conv2d_plan", plain_function<conv2d_plan>),
                         {"connect", connect, METH_VARARGS, nullptr},
                         {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_binding", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace kernels::binding

PyMODINIT_FUNC PyInit__binding() { return PyModule_Create(&kernels::binding::definition); }
