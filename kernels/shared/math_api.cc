// The entry points of the math operators: every check, then one call to the back end.
#include "kernels/shared/backend.h"

using namespace kernels;

namespace {

KernelsStatus reduce(const KernelsContext* context, Extreme extreme, const KernelsTensor* x_in,
                     const KernelsTensor* out_in, const KernelsWorkspace* workspace_in) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument x = checked(x_in, "x"), out = checked(out_in, "out");
    require(x.size > 0, "x is empty, so it has no ", extreme == Extreme::kMin ? "minimum" : "maximum");
    require(out.size == 1, "out has ", out.size, " elements, but must have 1");
    require_dtype_of(x, out);
    const int64_t bytes = backend.reduce_workspace(x.dtype, x.size);
    const Memory workspace = checked(workspace_in, with_slack(bytes));
    require_apart(out, {x});
    require_apart(workspace, {x, out});
    backend.reduce(context->stream, extreme, x.dtype, x.size, x.data, out.data, aligned_start(workspace), bytes);
  });
}

Factor factor_of(const Argument& tensor, bool transposed) {
  return {tensor.data, transposed, tensor.shape[2], tensor.shape[1] * tensor.shape[2]};
}

}  // namespace

KernelsStatus kernels_fill(const KernelsContext* context, const KernelsTensor* out_in, double value) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument out = checked(out_in, "out");
    if (out.size) backend.fill(context->stream, out.dtype, out.size, value, out.data);
  });
}

KernelsStatus kernels_copy_vector(const KernelsContext* context, const KernelsTensor* x_in,
                                  const KernelsTensor* out_in) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument x = checked(x_in, "x"), out = checked(out_in, "out");
    require_elementwise(x, out);
    if (out.size && out.data != x.data) backend.copy(context->stream, x.bytes, x.data, out.data);
  });
}

KernelsStatus kernels_elemwise_max(const KernelsContext* context, const KernelsTensor* a_in, const KernelsTensor* b_in,
                                   const KernelsTensor* out_in) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument a = checked(a_in, "a"), b = checked(b_in, "b"), out = checked(out_in, "out");
    require_dtype_of(a, b);
    require(b.size == a.size, "b has ", b.size, " elements, but a has ", a.size);
    require_elementwise(a, out);
    require_elementwise(b, out);
    if (out.size) backend.elemwise_max(context->stream, a.dtype, a.size, a.data, b.data, out.data);
  });
}

KernelsStatus kernels_reduce_workspace(const KernelsContext* context, const KernelsTensor* x_in, int64_t* bytes) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument x = described(x_in, "x");
    not_null(bytes, "bytes") = x.size ? with_slack(backend.reduce_workspace(x.dtype, x.size)) : 0;
  });
}

KernelsStatus kernels_reduce_min(const KernelsContext* context, const KernelsTensor* x, const KernelsTensor* out,
                                 const KernelsWorkspace* workspace) {
  return reduce(context, Extreme::kMin, x, out, workspace);
}

KernelsStatus kernels_reduce_max(const KernelsContext* context, const KernelsTensor* x, const KernelsTensor* out,
                                 const KernelsWorkspace* workspace) {
  return reduce(context, Extreme::kMax, x, out, workspace);
}

KernelsStatus kernels_add_striped_batch(const KernelsContext* context, const KernelsTensor* x_in,
                                        const KernelsTensor* y_in, int64_t stripe, int64_t batch) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument x = checked(x_in, "x"), y = checked(y_in, "y");
    require_dtype_of(x, y);
    require(stripe >= 0, "stripe is ", stripe, ", but must not be negative");
    require(batch >= 0, "batch is ", batch, ", but must not be negative");
    if (!batch || !y.size) return;
    int64_t last;
    require(!__builtin_mul_overflow(batch - 1, stripe, &last) && last <= x.size - y.size, "x has ", x.size,
            " elements, too few for batch = ", batch, " stripes of y's ", y.size, " that start stripe = ", stripe,
            " apart");
    require_apart(y, {{x.name, x.data, (last + y.size) * size_of(x.dtype)}});
    backend.add_stripes(context->stream, x.dtype, {y.size, stripe, batch}, x.data, y.data);
  });
}

KernelsStatus kernels_gemm_batched(const KernelsContext* context, const KernelsTensor* a_in, const KernelsTensor* b_in,
                                   const KernelsTensor* c_in, int trans_a, int trans_b, double alpha, double beta) {
  return status_of([&] {
    const KernelsBackend& backend = backend_of(context);
    const Argument a = checked(a_in, "a"), b = checked(b_in, "b"), c = checked(c_in, "c");
    require_rank(a, 3, trans_a ? "(batch, k, m)" : "(batch, m, k)");
    require_rank(b, 3, trans_b ? "(batch, n, k)" : "(batch, k, n)");
    require_dtype_of(a, b);
    require_dtype_of(a, c);
    const int64_t batch = a.shape[0], m = a.shape[trans_a ? 2 : 1], k = a.shape[trans_a ? 1 : 2];
    const int64_t n = b.shape[trans_b ? 1 : 2];
    require_shape(b, trans_b ? Shape{3, {batch, n, k}} : Shape{3, {batch, k, n}});
    require_shape(c, {3, {batch, m, n}});
    require_apart(c, {a, b});
    if (!c.size) return;
    if (k && alpha != 0) {
      backend.gemm(context->stream, {a.dtype, a.dtype, m, n, k, factor_of(a, trans_a), factor_of(b, trans_b), c.data, n,
                                     alpha, beta, batch, m * n});
    } else if (beta != 0) {
      backend.scale(context->stream, c.dtype, c.size, beta, c.data);
    } else {
      backend.fill(context->stream, c.dtype, c.size, 0, c.data);
    }
  });
}
