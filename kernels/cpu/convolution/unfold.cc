// im2col and its way back. A tap reads the same runs of pixels in every channel, so they are worked out once.
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/gemm/products.h"
#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/vectors.h"
#include "kernels/cpu/threads.h"

namespace kernels::cpu {
namespace {

// Neighbouring columns of a panel whose pixels are `step` apart.
struct Run {
  int64_t column, offset, length;
};

// How one tap fills a row of a panel from a channel: copy the runs, then zero the gaps, which may lie inside them.
struct Recipe {
  int64_t step;
  std::vector<Run> runs;
  std::vector<Range> gaps;

  void add(Run run) {
    // Where the padding keeps the width, lines lie in the panel as they do in the image, and one run covers them all.
    Run* last = runs.empty() ? nullptr : &runs.back();
    if (last && step == 1 && run.offset - last->offset == run.column - last->column) {
      last->length = run.column + run.length - last->column;
    } else {
      runs.push_back(run);
    }
  }

  void write(const Window& window, Range columns, int64_t tap_h, int64_t tap_w) {
    runs.clear(), gaps.clear();
    const Range inside = window.w.positions_inside(tap_w);
    Position at = window.position(columns.begin);
    int64_t covered = 0;
    for (int64_t column = 0; column < columns.size();) {
      const int64_t end_of_line = std::min(window.w.positions, at.w + columns.size() - column);
      const int64_t begin = std::max(at.w, inside.begin), length = std::min(end_of_line, inside.end) - begin;
      if (length > 0 && window.h.inside(at.h, tap_h)) {
        const int64_t first = column + begin - at.w;
        add({first, window.offset({at.image, at.h, begin}, 0, tap_h, tap_w), length});
        if (first > covered) gaps.push_back({covered, first});
        covered = first + length;
      }
      column += end_of_line - at.w;
      at = at.h + 1 < window.h.positions ? Position{at.image, at.h + 1, 0} : Position{at.image + 1, 0, 0};
    }
    if (covered < columns.size()) gaps.push_back({covered, columns.size()});
  }
};

// Most runs are short: a few moves of a fixed size, of which the last overlaps, beat a loop with a remainder.
template <int kBytes = 64, class T, class Move>
void in_moves(T* to, int64_t length, Move move) {
  constexpr int64_t kWidth = kBytes / sizeof(T);
  if (length >= kWidth) {
    for (int64_t i = 0; i + kWidth < length; i += kWidth) {
      move(to + i, i, kBytes);
      asm("");  // Keeps the compiler from turning the loop into a call.
    }
    move(to + length - kWidth, length - kWidth, kBytes);
  } else if constexpr (kWidth > 1) {
    in_moves<kBytes / 2>(to, length, move);
  }
}

template <class T>
void copy_run(const T* from, int64_t length, T* to) {
  in_moves(to, length, [from](T* at, int64_t i, int bytes) { std::memcpy(at, from + i, bytes); });
}

template <class T>
void gather(const Recipe& recipe, const T* pixels, T* __restrict__ row) {
  const int64_t step = recipe.step;
  for (const Run run : recipe.runs) {
    const T* from = pixels + run.offset;
    if (step == 1) {
      copy_run(from, run.length, row + run.column);
    } else if (step == 2) {  // With a constant step, the compiler uses vectors.
      for (int64_t i = 0; i < run.length; ++i) row[run.column + i] = from[2 * i];
    } else {
      for (int64_t i = 0; i < run.length; ++i) row[run.column + i] = from[step * i];
    }
  }
  for (const Range gap : recipe.gaps) {
    in_moves(row + gap.begin, gap.size(), [](T* at, int64_t, int bytes) { std::memset(at, 0, bytes); });
  }
}

template <class T>
void spread(const Recipe& recipe, const T* row, T* __restrict__ pixels) {
  const int64_t step = recipe.step;
  for (const Run run : recipe.runs) {
    if (step == 1) {
      copy_run(row + run.column, run.length, pixels + run.offset);
    } else {
      for (int64_t i = 0; i < run.length; ++i) pixels[run.offset + step * i] = row[run.column + i];
    }
  }
}

// Calls visit(recipe, a channel's offset, a row's offset in the panel, length, buffer) for pieces of every row.
template <class T, class Visit>
void for_each_row(const Window& window, Range columns, Visit visit) {
  constexpr int64_t kPiece = 2048;
  const int64_t grain = ceil_div(kGrainBytes / sizeof(T), window.rows());
  parallel_for(columns.size(), std::max<int64_t>(grain, 64), [&](Range mine) {
    Recipe recipe{window.w.step, {}, {}};
    alignas(64) T buffer[kPiece];
    for (int64_t begin = mine.begin; begin < mine.end; begin += kPiece) {
      const Range piece{columns.begin + begin, columns.begin + std::min(mine.end, begin + kPiece)};
      for (int64_t tap_h = 0; tap_h < window.h.taps; ++tap_h) {
        for (int64_t tap_w = 0; tap_w < window.w.taps; ++tap_w) {
          recipe.write(window, piece, tap_h, tap_w);
          vectorized([=, &recipe, &buffer] {
            for (int64_t channel = 0; channel < window.channels; ++channel) {
              visit(recipe, channel * window.h.size * window.w.size,
                    window.row(channel, tap_h, tap_w) * columns.size() + begin, piece.size(), buffer);
            }
          });
        }
      }
    }
  });
}

}  // namespace

void Backend::unfold(Stream, Dtype dtype, const Window& window, const void* tensor, Range columns, void* panel) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    const bool widens = sizeof(T) == 2 && factor_dtype(dtype) != dtype;
    for_each_row<T>(window, columns,
                    [=](const Recipe& recipe, int64_t channel, int64_t row, int64_t length, T* buffer) {
                      T* to = widens ? buffer : static_cast<T*>(panel) + row;
                      gather(recipe, static_cast<const T*>(tensor) + channel, to);
                      if (widens) convert(buffer, length, static_cast<Accumulator<T>*>(panel) + row);
                    });
  });
}

void Backend::scatter(Stream, Dtype dtype, const Window& window, const void* panel, Range columns, void* tensor) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    for_each_row<T>(window, columns,
                    [=](const Recipe& recipe, int64_t channel, int64_t row, int64_t length, T* buffer) {
                      const auto* wide = static_cast<const Accumulator<T>*>(panel) + row;
                      if constexpr (sizeof(T) == 2) {
                        convert(wide, length, buffer);
                        spread<T>(recipe, buffer, static_cast<T*>(tensor) + channel);
                      } else {
                        spread(recipe, wide, static_cast<T*>(tensor) + channel);
                      }
                    });
  });
}

}  // namespace kernels::cpu
