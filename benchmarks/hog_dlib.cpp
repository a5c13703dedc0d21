// The HOG pyramid by dlib, in its quickest form: 8-bit images, its own resizing, features in planes
// that are kept from call to call, and the ten chains of halvings spread over the threads.
#include <dlib/image_transforms/fhog.h>
#include <dlib/image_transforms/interpolation.h>

#include <cmath>
#include <cstring>

namespace {
constexpr int INTERVAL = 10, OCTAVES = 3, CELL = 8;
using Image = dlib::array2d<dlib::rgb_pixel>;
dlib::array<dlib::array2d<float>> levels[(OCTAVES + 1) * INTERVAL];

void shrink(const Image &from, double scale, Image &to) {
  to.set_size(std::lround(from.nr() * scale), std::lround(from.nc() * scale));
  dlib::resize_image(from, to);
}
} // namespace

extern "C" void pyramid(const unsigned char *pixels, int height, int width, int threads) {
  Image original(height, width);
  std::memcpy(static_cast<void *>(&original[0][0]), pixels, 3 * height * width);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int step = 0; step < INTERVAL; step++) {
    Image scaled[OCTAVES];
    if (step) shrink(original, std::pow(2.0, -double(step) / INTERVAL), scaled[0]);
    const Image *image = step ? &scaled[0] : &original;
    dlib::extract_fhog_features(*image, levels[step], CELL / 2);
    for (int octave = 0; octave < OCTAVES; octave++) {
      if (octave) {
        shrink(*image, 0.5, scaled[octave]);
        image = &scaled[octave];
      }
      dlib::extract_fhog_features(*image, levels[(octave + 1) * INTERVAL + step], CELL);
    }
  }
}

// One feature of one level of the last pyramid, with its rows and columns.
extern "C" const float *plane(int level, int feature, long *shape) {
  const auto &found = levels[level][feature];
  shape[0] = found.nr();
  shape[1] = found.nc();
  return &found[0][0];
}
